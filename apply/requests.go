package apply

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/scan"
)

// api makes one run's requests, within its bound on concurrency.
type api struct {
	conn    *conn.Conn
	limiter *limiter
	manager string
}

// address is an object and the version in which to reach it.
type address struct {
	id   ID
	kind thole.Kind
}

func (a address) request(verb conn.Verb) conn.Request {
	return conn.Request{Verb: verb, Kind: a.kind, Namespace: a.id.Namespace, Name: a.id.Name}
}

func (a *api) do(ctx context.Context, req conn.Request) (*conn.Response, error) {
	if err := a.limiter.acquire(ctx); err != nil {
		return nil, err
	}
	throttled := false
	req.Throttled = func() {
		throttled = true
		a.limiter.throttled()
	}
	resp, err := a.conn.Do(ctx, req)
	a.limiter.release(throttled)
	return resp, err
}

// bare drops the request from an error that will be reported under its object's name.
func bare(err error) error {
	if wrapped, ok := err.(*conn.Error); ok { //nolint:errorlint // Only the outermost layer may go.
		return wrapped.Err
	}
	return err
}

// refusalOf returns what the server said, if the error is its answer.
func refusalOf(err error) (metav1.Status, []metav1.StatusCause) {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return metav1.Status{}, nil
	}
	status := refusal.Status()
	if status.Details == nil {
		return status, nil
	}
	return status, status.Details.Causes
}

// stored is a whole object from the server.
type stored struct {
	raw  []byte
	meta *metav1.ObjectMeta
	// decoded is filled on first use, which a creation never makes.
	decoded map[string]any
}

func storedFrom(resp *conn.Response, err error) (*stored, error) {
	if err != nil {
		return nil, err
	}
	var head struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	if err := kjson.Unmarshal(resp.Body, &head); err != nil {
		return nil, err
	}
	return &stored{raw: resp.Body, meta: &head.Metadata}, nil
}

func (s *stored) object() map[string]any {
	if s == nil {
		return nil
	}
	if s.decoded == nil {
		_ = kjson.Unmarshal(s.raw, &s.decoded) // storedFrom has parsed it before
	}
	return s.decoded
}

// get returns nil for an object that does not exist.
func (a *api) get(ctx context.Context, at address) (*stored, error) {
	s, err := storedFrom(a.do(ctx, at.request(conn.Get)))
	if apierrors.IsNotFound(err) {
		return nil, nil //nolint:nilnil // Absence is an answer.
	}
	return s, err
}

// getMetadata returns nil for an object that does not exist.
func (a *api) getMetadata(ctx context.Context, at address) (*metav1.ObjectMeta, error) {
	req := at.request(conn.Get)
	req.Accept = codec.Accept[metav1.PartialObjectMetadata](false)
	resp, err := a.do(ctx, req)
	if apierrors.IsNotFound(err) {
		return nil, nil //nolint:nilnil // Absence is an answer.
	}
	if err != nil {
		return nil, err
	}
	object, err := codec.Decode[metav1.PartialObjectMetadata](resp.ContentType, resp.Body, at.kind.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	return &object.ObjectMeta, nil
}

// listing asks for objects of one kind. An empty namespace means all.
type listing struct {
	kind      thole.Kind
	namespace string
	selectors url.Values
	// most stops the listing after one page of this size.
	most int
}

const pageSize = 5000

// list reports whether it got to the end. A kind that is no longer served has no objects.
func list[T any](ctx context.Context, a *api, l listing) (items []*T, complete bool, err error) {
	req := conn.Request{Verb: conn.List, Kind: l.kind, Namespace: l.namespace, Accept: codec.Accept[T](true), Query: url.Values{}}
	maps.Copy(req.Query, l.selectors)
	req.Query.Set("limit", strconv.Itoa(pageSize))
	if l.most > 0 {
		req.Query.Set("limit", strconv.Itoa(l.most))
	}
	for {
		resp, err := a.do(ctx, req)
		if apierrors.IsNotFound(err) {
			return nil, true, nil
		}
		if err != nil {
			return nil, false, err
		}
		meta, err := scan.ParseList(resp.Body)
		if err != nil {
			return nil, false, req.Failed(err)
		}
		for _, data := range meta.Items {
			item, err := codec.DecodeItem[T](data.Protobuf, data.Data, l.kind.GroupVersionKind())
			if err != nil {
				return nil, false, req.Failed(err)
			}
			items = append(items, item)
		}
		if meta.Continue == "" || l.most > 0 {
			return items, meta.Continue == "", nil
		}
		req.Query = maps.Clone(req.Query)
		req.Query.Set("continue", meta.Continue)
	}
}

func (a *api) listMetadata(ctx context.Context, l listing) ([]*metav1.PartialObjectMetadata, bool, error) {
	return list[metav1.PartialObjectMetadata](ctx, a, l)
}

func (a *api) write(ctx context.Context, req conn.Request, body any, dry bool) (*stored, error) {
	var err error
	if req.Body, err = json.Marshal(body); err != nil {
		return nil, err
	}
	if req.Query == nil {
		req.Query = url.Values{}
	}
	if req.Kind.GroupKind() == secretKind {
		req.Censor = secret.Scrubber(objectIn(body)).Text
	}
	req.Query.Set("fieldManager", a.manager)
	req.Query.Set("fieldValidation", metav1.FieldValidationStrict)
	if dry {
		req.Query.Set("dryRun", metav1.DryRunAll)
	}
	return storedFrom(a.do(ctx, req))
}

// objectIn returns the fields that a body sets.
func objectIn(body any) map[string]any {
	steps, isPatch := body.([]patchStep)
	if !isPatch {
		object, _ := body.(map[string]any)
		return object
	}
	object := map[string]any{}
	for _, step := range steps {
		if field := strings.TrimPrefix(step.Path, "/"); !strings.Contains(field, "/") {
			object[field] = step.Value
		}
	}
	return object
}

func (a *api) apply(ctx context.Context, at address, object map[string]any, force, dry bool) (*stored, error) {
	req := at.request(conn.Apply)
	if force {
		req.Query = url.Values{"force": {"true"}}
	}
	return a.write(ctx, req, object, dry)
}

func (a *api) tryCreate(ctx context.Context, at address, object map[string]any) (*stored, error) {
	return a.write(ctx, at.request(conn.Create), object, true)
}

type patchStep struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// patch sends steps that include the resource version, so that a repeat does no harm.
func (a *api) patch(ctx context.Context, at address, steps []patchStep, dry bool) (*stored, error) {
	req := at.request(conn.Patch)
	req.ContentType, req.Repeatable = string(types.JSONPatchType), true
	return a.write(ctx, req, steps, dry)
}

// remove deletes one object with its dependants, and reports if it is known to be gone.
func (a *api) remove(ctx context.Context, at address, only metav1.Preconditions, dry bool) (gone bool, err error) {
	options := metav1.DeleteOptions{Preconditions: &only, PropagationPolicy: new(metav1.DeletePropagationBackground)}
	req := at.request(conn.Delete)
	if dry {
		options.DryRun, req.Query = []string{metav1.DryRunAll}, url.Values{"dryRun": {metav1.DryRunAll}}
	}
	req.Repeatable = true
	if req.Body, err = json.Marshal(options); err != nil {
		return false, err
	}
	resp, err := a.do(ctx, req)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	_, gone = codec.DecodeStatus(resp.ContentType, resp.Body)
	return gone, nil
}
