package conn

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/internal/wire/codec"
)

// The classes of failure; package thole documents them.
var (
	ErrUnreachable  = errors.New("the server cannot be reached")
	ErrTLS          = errors.New("no trusted connection to the server")
	ErrUnauthorized = errors.New("the credentials were not accepted")
	ErrNotAllowed   = errors.New("outside the namespace allow-list")
)

// Error is a failed request and what it was for.
type Error struct {
	Verb, Kind, Namespace, Name, Subresource string
	Err                                      error
}

func (e *Error) Error() string {
	text := e.Verb + " " + e.Kind
	switch {
	case e.Namespace != "" && e.Name != "":
		text += " " + e.Namespace + "/" + e.Name
	case e.Name != "":
		text += " " + e.Name
	case e.Namespace != "":
		text += " in " + e.Namespace
	}
	if e.Subresource != "" {
		text += " (" + e.Subresource + ")"
	}
	return text + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Failed wraps a cause in an Error for this request.
func (r Request) Failed(cause error) error {
	r = r.scoped()
	return &Error{
		Verb: string(r.Verb), Kind: cmp.Or(r.Kind.Kind, r.Kind.Plural),
		Namespace: r.Namespace, Name: r.Name, Subresource: r.Subresource, Err: cause,
	}
}

// linkError is a failure to talk to the server, as opposed to its answer.
type linkError struct {
	class error
	text  string
	cause error
	sent  bool // whether the server may have acted on the request
}

func (e *linkError) Error() string   { return e.text }
func (e *linkError) Unwrap() []error { return []error{e.class, e.cause} }

func (c *Conn) linkFailed(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); errors.Is(cause, errNoReply) {
		return &linkError{ErrUnreachable, fmt.Sprintf("%s sent %v", c.Server(), cause), cause, true}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	op, _ := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case untrusted || notTLS || op != nil && op.Op == "remote error":
		return &linkError{ErrTLS, fmt.Sprintf("no trusted connection to %s: %v", c.Server(), err), err, false}
	// client-go's credential plugins flatten their errors into text.
	case strings.HasPrefix(err.Error(), "getting credentials:") || c.settings.REST.AuthProvider != nil && strings.Contains(err.Error(), "token"):
		return &linkError{ErrUnauthorized, fmt.Sprintf("no credentials for %s: %v", c.Server(), err), err, false}
	case op != nil && (op.Op == "dial" || op.Op == "proxyconnect"):
		return &linkError{ErrUnreachable, fmt.Sprintf("cannot reach %s: %v", c.Server(), op.Err), err, false}
	default:
		return &linkError{ErrUnreachable, fmt.Sprintf("the connection to %s broke: %v", c.Server(), err), err, true}
	}
}

// ReadRefusal turns a reply that is no success into a status error. If its body
// is not a Status, as a proxy's is not, describe makes an error of the body's text.
func ReadRefusal(resp *http.Response, describe func(text string) *apierrors.StatusError) *apierrors.StatusError {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 8<<20)) // The status code is enough without it.
	err := describe(strings.TrimSpace(string(body[:min(len(body), 512)])))
	if status, ok := codec.DecodeStatus(resp.Header.Get("Content-Type"), body); ok {
		status.Code = cmp.Or(status.Code, int32(resp.StatusCode))
		err = &apierrors.StatusError{ErrStatus: *status}
	}
	if seconds, fault := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32); fault == nil {
		err.ErrStatus.Details = cmp.Or(err.ErrStatus.Details, &metav1.StatusDetails{})
		err.ErrStatus.Details.RetryAfterSeconds = int32(seconds)
	}
	return err
}

func (c *Conn) refused(r Request, resp *http.Response) error {
	err := ReadRefusal(resp, func(text string) *apierrors.StatusError {
		return apierrors.NewGenericServerResponse(resp.StatusCode, r.Verb.method(), r.Kind.GroupResource(), r.Name, text, 0, true)
	})
	hideSecretValues(r, &err.ErrStatus)
	switch {
	case resp.StatusCode == http.StatusUnauthorized:
		return &linkError{ErrUnauthorized, c.Server() + " did not accept the credentials: they are wrong or have expired; log in again", err, false}
	case resp.StatusCode == http.StatusForbidden && strings.Contains(err.Error(), `User "system:anonymous"`):
		return &linkError{ErrUnauthorized, c.Server() + " needs credentials, and got none that it knows; log in first", err, false}
	}
	return err
}

// noticeVanishedKind drops the catalog when a 404 is about the path itself and not about an object.
func (c *Conn) noticeVanishedKind(r Request, err error) {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Code != http.StatusNotFound || r.Subresource != "" {
		return
	}
	if details := status.ErrStatus.Details; details == nil || details.Name == "" || apierrors.IsUnexpectedServerError(err) {
		c.kinds.Forget()
	}
}
