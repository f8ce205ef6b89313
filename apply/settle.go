package apply

import (
	"context"
	"encoding/json"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/record"
	"github.com/thole-dev/thole/internal/wire/codec"
)

// settle finds the outcome of each item that needs no write.
func (r *run) settle(ctx context.Context) {
	ctx, span := r.span(ctx, "apply.plan")
	defer span.End()
	each(r.opts.Concurrency, r.items, func(it *item) {
		if it != r.home {
			it.outcome = r.foresee(ctx, it)
		}
	})
}

func (r *run) foresee(ctx context.Context, it *item) *Change {
	ignore := r.opts.Ignore
	switch {
	case ignore != nil && (ignore(it.id, &unstructured.Unstructured{Object: it.manifest}) || it.live != nil && ignore(it.id, it.live)):
		return it.change(Ignored, "")
	// The input's own roles and bindings may grant what is missing.
	case apierrors.IsForbidden(it.unobserved) && !r.grantsRights():
		return it.failure(it.unobserved)
	case it.unobserved != nil || it.recreate == RecreateAlways:
		return nil
	case r.ranBefore(ctx, it):
		it.live = nil
		return it.change(Unchanged, "it has run, and deleted itself")
	case it.live == nil:
		return nil
	}
	w := &write{run: r, item: it, dry: true}
	w.see(it.live, nil)
	if err := w.claim(); err != nil {
		return it.failure(err)
	}
	verdict := w.prove(ctx)
	if verdict == fields.Held && (r.opts.Verify || r.opts.VerifyIf != nil && r.opts.VerifyIf(it.id, it.live)) {
		verdict = fields.Doubt
	}
	switch {
	case verdict == fields.Held:
		return it.change(Unchanged, "")
	// A dry run of the whole is about to ask the same.
	case verdict == fields.Doubt && !r.dry():
		if outcome, err := w.attempt(ctx, true); err == nil && outcome.Action == Unchanged {
			outcome.stored = seal(w.live.raw)
			return outcome
		}
	}
	return nil
}

func (r *run) grantsRights() bool {
	for _, it := range r.items {
		if it.id.Group == rbacGroup && it.unobserved == nil {
			return true
		}
	}
	return false
}

// prove judges from metadata alone whether applying the item would change it.
func (w *write) prove(ctx context.Context) fields.Verdict {
	set := w.run.set
	if w.meta.Annotations[w.run.digestKey] != w.item.digest || w.meta.DeletionTimestamp != nil || len(w.owners.Absorbed()) > 0 ||
		set != nil && (w.meta.Labels[record.MemberLabel] != w.run.setID || w.meta.Annotations[record.MemberAnnotation] != set.String()) {
		return fields.Lost
	}
	exact, err := w.compose(ctx)
	if err != nil {
		return fields.Lost
	}
	verdict := fields.Prove(w.body, w.applied(), !hasStatus(w.item.kind), func(l fields.Location) bool { return w.whole(ctx, l) })
	// The server copies stringData into data after it has settled who owns what.
	if !exact || verdict == fields.Held && w.item.id.GroupKind() == secretKind && len(w.owners.Holders("stringData")) > 0 {
		return fields.Doubt
	}
	return verdict
}

// whole reports whether a leaf in our entry stands for all of the value there.
func (w *write) whole(ctx context.Context, l fields.Location) bool {
	it := w.item
	if gvk := it.kind.GroupVersionKind(); codec.BuiltIn(gvk) {
		return fields.Declared(scheme.Scheme.AllKnownTypes()[gvk], l)
	}
	if !custom(it.kind) {
		return true
	}
	value, _ := l.Get(w.body)
	return l[0].Key != "metadata" && w.run.schemaOf(ctx, it).Whole(l, value)
}

// schemaOf returns the schema of a custom kind, or nil if it cannot be had.
func (r *run) schemaOf(ctx context.Context, it *item) fields.Schema {
	if it.definition != nil {
		return it.definition.schema
	}
	gv := it.kind.GroupVersionKind().GroupVersion()
	return r.schemas.get(gv, func() map[string]fields.Schema {
		schemas, err := r.fetchSchemas(ctx, gv)
		if err != nil {
			r.api.conn.Logger().DebugContext(ctx, "no schema, so the server is asked about each object", "api", gv, "error", err)
		}
		return schemas
	})[it.kind.Kind]
}

func (r *run) fetchSchemas(ctx context.Context, gv schema.GroupVersion) (map[string]fields.Schema, error) {
	data, err := r.client.OpenAPIV3(ctx, gv)
	if err != nil {
		return nil, err
	}
	var document struct {
		Components struct {
			Schemas map[string]fields.Schema `json:"schemas"`
		} `json:"components"`
	}
	if err := json.Unmarshal(data, &document); err != nil {
		return nil, errors.Join(errors.New("the OpenAPI document cannot be read"), err)
	}
	byKind := map[string]fields.Schema{}
	for _, s := range document.Components.Schemas {
		for _, gvk := range listAt(s, "x-kubernetes-group-version-kind") {
			if gvk["group"] == gv.Group && gvk["version"] == gv.Version {
				byKind[textAt(gvk, "kind")] = s
			}
		}
	}
	return byKind, nil
}
