package conn

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/scan"
)

// Overhear returns a transport for another client of the same server. It sends every request
// through next as it is, and tells this connection's observers of each write before that returns.
// A URL does not spell its kind: kindOf does, or returns "" for a resource that no observer follows.
func (c *Conn) Overhear(next http.RoundTripper, kindOf func(schema.GroupResource) string) http.RoundTripper {
	return &overheard{c, next, kindOf}
}

type overheard struct {
	conn   *Conn
	next   http.RoundTripper
	kindOf func(schema.GroupResource) string
}

func (o *overheard) WrappedRoundTripper() http.RoundTripper { return o.next }

func (o *overheard) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := o.next.RoundTrip(req)
	r, ok := o.conn.parse(req)
	if !ok || !r.Verb.Writes() || r.DryRun() {
		return resp, err
	}
	// This is asked only now: whoever begins to follow the kind later lists what was written.
	if r.Kind.Kind = o.kindOf(r.Kind.GroupResource()); r.Kind.Kind == "" {
		return resp, err
	}
	outcome := o.outcomeOf(req, r, resp, err)
	if r.Verb == Delete || r.Verb == DeleteCollection {
		// Client-go puts a delete's options in its body, and the reply to a dry run looks like a deletion.
		if options, unreadable := deleteOptions(req); unreadable != nil {
			outcome = Outcome{Request: r, Err: unreadable, Unknown: true}
		} else if len(options.DryRun) > 0 {
			return resp, err
		}
	}
	if outcome.Unknown && r.Verb == Create && r.Name == "" {
		// Without a name, observers have to ask about the whole namespace.
		body, _ := sentBody(req)
		sent, _ := scan.ParseObject(body)
		outcome.Request.Name = sent.Name
	}
	ctx, stop := withGrace(req.Context())
	defer stop()
	o.conn.tellObservers(ctx, outcome)
	return resp, err
}

// withGrace returns a context that ends a second after ctx does. That lets observers ask
// what became of a write that its caller gave up, which costs far less than listing the kind again.
func withGrace(ctx context.Context) (_ context.Context, stop func()) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, cancel) })
	return longer, func() { forget(); cancel() }
}

// outcomeOf reads the reply where it holds the object, and leaves it to be read again.
func (o *overheard) outcomeOf(req *http.Request, r Request, resp *http.Response, err error) Outcome {
	switch {
	case err != nil:
		err = o.conn.linkFailed(req.Context(), err)
	case resp.StatusCode < 200 || resp.StatusCode > 299:
		err = apierrors.NewGenericServerResponse(resp.StatusCode, req.Method, r.Kind.GroupResource(), r.Name, "", 0, false)
	case r.Verb == DeleteCollection || r.Subresource != "" && r.Subresource != "status":
		return Outcome{Request: r, Response: &Response{Code: resp.StatusCode}}
	default:
		var body []byte
		body, err = readReply(resp)
		_ = resp.Body.Close()
		if resp.Body = io.NopCloser(&replay{bytes.NewReader(body), err}); err == nil {
			return Outcome{Request: r, Response: &Response{Code: resp.StatusCode, ContentType: resp.Header.Get("Content-Type"), Body: body}}
		}
	}
	return Outcome{Request: r, Err: err, Unknown: mayHaveHappened(err)}
}

// replay gives what was read of a body, and then the error that ended it, if there was one.
type replay struct {
	read *bytes.Reader
	err  error
}

func (r *replay) Read(p []byte) (int, error) {
	if r.read.Len() == 0 && r.err != nil {
		return 0, r.err
	}
	return r.read.Read(p)
}

func sentBody(req *http.Request) ([]byte, error) {
	switch {
	case req.Body == nil || req.Body == http.NoBody:
		return nil, nil
	case req.GetBody == nil:
		return nil, errors.New("the request's body cannot be read again")
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func deleteOptions(req *http.Request) (options metav1.DeleteOptions, err error) {
	body, err := sentBody(req)
	switch {
	case err != nil || len(body) == 0:
	case bytes.HasPrefix(body, []byte(scan.Magic)):
		if _, _, body, err = scan.OpenEnvelope(body); err == nil {
			err = options.Unmarshal(body)
		}
	default:
		err = json.Unmarshal(body, &options)
	}
	return options, err
}
