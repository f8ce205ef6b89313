package api

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// Writer writes as one field manager.
type Writer struct {
	Client  *Client
	Manager string
	// DryRun makes the server answer as usual, and store nothing.
	DryRun bool
	// Foreground makes a deleted object stay until its dependants are gone.
	Foreground bool
}

// Dry returns the writer for dry runs.
func (w Writer) Dry() Writer { return Writer{Client: w.Client, Manager: w.Manager, DryRun: true} }

// Apply sends a server-side apply.
func (w Writer) Apply(ctx context.Context, at object.Address, body map[string]any, force bool) (*object.Stored, error) {
	req := at.Request(conn.Apply)
	if force {
		req.Query = url.Values{"force": {"true"}}
	}
	return w.write(ctx, req, body, body)
}

// Create sends a plain create.
func (w Writer) Create(ctx context.Context, at object.Address, body map[string]any) (*object.Stored, error) {
	return w.write(ctx, at.Request(conn.Create), body, body)
}

type patchStep struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// Overwrite replaces the live object with another that has its resource version.
// It sends a patch, since whoever may apply may patch.
func (w Writer) Overwrite(ctx context.Context, at object.Address, live, next map[string]any) (*object.Stored, error) {
	escape := strings.NewReplacer("~", "~0", "/", "~1").Replace
	var steps []patchStep
	for key := range live {
		if next[key] == nil {
			steps = append(steps, patchStep{Op: "remove", Path: "/" + escape(key)})
		}
	}
	for key, value := range next {
		if value != nil {
			steps = append(steps, patchStep{Op: "add", Path: "/" + escape(key), Value: value})
		}
	}
	return w.patch(ctx, at, steps, next)
}

// SetOwners replaces the managed fields of the object, if it still has the resource version.
func (w Writer) SetOwners(ctx context.Context, at object.Address, version string, entries []metav1.ManagedFieldsEntry) (*object.Stored, error) {
	return w.patch(ctx, at, []patchStep{
		{Op: "add", Path: "/metadata/managedFields", Value: entries},
		{Op: "replace", Path: "/metadata/resourceVersion", Value: version},
	}, nil)
}

// SetTTL sets ttlSecondsAfterFinished on the Job with that UID.
func (w Writer) SetTTL(ctx context.Context, at object.Address, uid types.UID, seconds any) error {
	_, err := w.patch(ctx, at, []patchStep{{Op: "test", Path: "/metadata/uid", Value: uid}, {Op: "add", Path: "/spec/ttlSecondsAfterFinished", Value: seconds}}, nil)
	return err
}

// Unmark takes a set's marks and the manager's digest off the object with that UID, if it still exists.
func (w Writer) Unmark(ctx context.Context, at object.Address, uid types.UID) error {
	req := at.Request(conn.Patch)
	req.ContentType, req.Repeatable = string(types.MergePatchType), true
	_, err := w.write(ctx, req, map[string]any{"metadata": map[string]any{
		"uid": uid, "labels": map[string]any{marked.MemberLabel: nil},
		"annotations": map[string]any{marked.MemberAnnotation: nil, object.HookRunAnnotation: nil, object.DigestKey(w.Manager): nil},
	}}, nil)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Annotate sets one annotation of the object with that UID.
func (w Writer) Annotate(ctx context.Context, at object.Address, uid types.UID, key, value string) error {
	req := at.Request(conn.Patch)
	req.ContentType, req.Repeatable = string(types.MergePatchType), true
	_, err := w.write(ctx, req, map[string]any{"metadata": map[string]any{"uid": uid, "annotations": map[string]any{key: value}}}, nil)
	return err
}

// SetMarks replaces the labels, annotations and managed fields of the object, if it still has the resource version.
func (w Writer) SetMarks(ctx context.Context, at object.Address, meta *metav1.ObjectMeta) (*object.Stored, error) {
	return w.patch(ctx, at, []patchStep{
		{Op: "add", Path: "/metadata/labels", Value: meta.Labels},
		{Op: "add", Path: "/metadata/annotations", Value: meta.Annotations},
		{Op: "add", Path: "/metadata/managedFields", Value: meta.ManagedFields},
		{Op: "replace", Path: "/metadata/resourceVersion", Value: meta.ResourceVersion},
	}, nil)
}

// patch sends steps that include a precondition, so that a repeat does no harm.
func (w Writer) patch(ctx context.Context, at object.Address, steps []patchStep, result map[string]any) (*object.Stored, error) {
	req := at.Request(conn.Patch)
	req.ContentType, req.Repeatable = string(types.JSONPatchType), true
	return w.write(ctx, req, steps, result)
}

// Delete deletes one object with its dependants, and reports if it is known to be gone.
func (w Writer) Delete(ctx context.Context, at object.Address, only metav1.Preconditions) (gone bool, err error) {
	options := metav1.DeleteOptions{Preconditions: &only, PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if w.Foreground {
		options.PropagationPolicy = new(metav1.DeletePropagationForeground)
	}
	req := at.Request(conn.Delete)
	if req.Repeatable = true; w.DryRun {
		options.DryRun, req.Query = []string{metav1.DryRunAll}, url.Values{"dryRun": {metav1.DryRunAll}}
	}
	if req.Body, err = json.Marshal(options); err != nil {
		return false, err
	}
	resp, err := w.send(ctx, req, nil)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	_, gone = codec.DecodeStatus(resp.ContentType, resp.Body)
	return gone, nil
}

func (w Writer) write(ctx context.Context, req conn.Request, body any, result map[string]any) (*object.Stored, error) {
	req, err := w.encode(req, body)
	if err != nil {
		return nil, err
	}
	return decode(w.send(ctx, req, result))
}

func (w Writer) encode(req conn.Request, body any) (_ conn.Request, err error) {
	query := url.Values{"fieldManager": {w.Manager}, "fieldValidation": {metav1.FieldValidationStrict}}
	if maps.Copy(query, req.Query); w.DryRun {
		query.Set("dryRun", metav1.DryRunAll)
	}
	req.Query = query
	req.Body, err = json.Marshal(body)
	return req, err
}

// send makes a request that is meant to store the result, if that is known. What the server says about a
// Secret may quote its values. So it is asked again about a blank one, and that answer is the one shown.
func (w Writer) send(ctx context.Context, req conn.Request, result map[string]any) (*conn.Response, error) {
	if req.Kind.GroupKind() != builtin.Secret {
		if values, plain := decrypted.Values(result), req; values != nil {
			req.Warn = func(text string) { w.Client.Conn.WarnAbout(plain, decrypted.NewSearch(values).Hide(text)) }
		}
		return w.Client.do(ctx, req)
	}
	var warnings, blankWarnings []string
	req.Warn = func(text string) { warnings = append(warnings, text) }
	resp, err := w.Client.do(ctx, req)
	refused := refusal.Of(err).Code != 0 && !errors.Is(err, conn.ErrUnauthorized)
	var blankErr error
	if result != nil && (refused && !apierrors.IsConflict(err) || len(warnings) > 0) {
		again := conn.Request{Verb: conn.Create, Kind: req.Kind, Namespace: req.Namespace, Name: req.Name}
		again.Warn = func(text string) { blankWarnings = append(blankWarnings, text) }
		if again, blankErr = w.Dry().encode(again, secret.Blank(object.WithoutBookkeeping(result))); blankErr == nil {
			_, blankErr = w.Client.do(ctx, again)
		}
	}
	for i, text := range warnings {
		w.Client.Conn.WarnAbout(req, secret.Warning(text, blankWarnings, i))
	}
	if refused {
		return nil, req.Failed(secret.Refusal(err, blankErr))
	}
	return resp, err
}
