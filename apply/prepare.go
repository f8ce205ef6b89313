package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/manifest"
)

const (
	yieldAnnotation    = "thole.dev/yield"
	recreateAnnotation = "thole.dev/recreate"
	pruneAnnotation    = "thole.dev/prune"
)

// item is an object of the input on its way through a run.
type item struct {
	address
	source manifest.Source
	// manifest is what to apply, before marks and yielding. It shares values with the caller's object.
	manifest map[string]any
	digest   string
	yields   []fields.Path
	recreate Recreate
	// definition is set if a CRD of the input defines the kind.
	definition *definition
	// served is the version in which the object can be read now, if there is one.
	served *thole.Kind
	needs  []need
	rank   int

	// live is the metadata that was observed, or nil if the object is absent.
	live *metav1.ObjectMeta
	// unobserved is why neither could be learned.
	unobserved error
	// outcome is set as soon as it is known, and final once done is closed.
	outcome *Change
	done    chan struct{}
	// replaced is set before done, as what the object contained must be applied again.
	replaced atomic.Bool
}

func (it *item) change(action Action, note string) *Change {
	c := &Change{ID: it.id, APIVersion: it.kind.APIVersion(), Source: it.source, Action: action, Note: note}
	if it.live != nil {
		c.UID, c.metadata = it.live.UID, it.live
	}
	return c
}

func (it *item) blame(err error) error {
	return &ObjectError{ID: it.id, Source: it.source, Err: bare(err)}
}

func (it *item) failure(err error) *Change {
	c := it.change(Failed, "")
	c.Err, c.metadata = it.blame(err), nil
	return c
}

// prepare turns the input into items in the order of applying, or finds all that is wrong with it.
func (r *run) prepare(ctx context.Context, objects []manifest.Object) error {
	catalog, err := r.catalogFor(ctx, objects)
	if err != nil {
		return err
	}
	owner, err := r.ownerReference()
	if err != nil {
		return err
	}
	var faults []error
	var sources []*unstructured.Unstructured
	served := map[schema.GroupVersionKind]*thole.Kind{}
	for _, object := range objects {
		it := &item{source: object.Source, done: make(chan struct{})}
		if err := r.identify(it, object, catalog, served); err != nil {
			faults = append(faults, it.blame(err))
			continue
		}
		if first := r.byID[it.id]; first != nil {
			faults = append(faults, it.blame(fmt.Errorf("%w: it is also at %s", ErrDuplicate, cmp.Or(first.source.String(), "an earlier place in the input"))))
			continue
		}
		r.byID[it.id] = it
		r.items, sources = append(r.items, it), append(sources, object.Unstructured)
	}
	indexes, errs := make([]int, len(r.items)), make([]error, len(r.items))
	for i := range indexes {
		indexes[i] = i
	}
	each(runtime.GOMAXPROCS(0), indexes, func(i int) {
		if err := r.normalize(r.items[i], sources[i], owner); err != nil {
			errs[i] = r.items[i].blame(err)
		}
	})
	if err := errors.Join(slices.Concat(faults, errs, []error{r.prepareDeletions(catalog)})...); err != nil {
		return err
	}
	if err := r.link(catalog); err != nil {
		return err
	}
	r.items, err = order(r.items)
	return err
}

// catalogFor notes the input's own definitions, and returns the server's.
func (r *run) catalogFor(ctx context.Context, objects []manifest.Object) (*discovery.Catalog, error) {
	kinds := map[schema.GroupVersionKind]bool{}
	for i, object := range objects {
		if object.Unstructured == nil {
			return nil, fmt.Errorf("object %d of the input is nil", i+1)
		}
		gvk := object.GroupVersionKind()
		kinds[gvk] = true
		if gvk.GroupKind() == definitionKind {
			for _, d := range definitionsIn(object.Object) {
				r.definitions[d.kind.GroupVersionKind()] = d
			}
		}
		external, _ := dependencies(textAt(object.Object, "metadata", "annotations", dependsOnAnnotation)) // link reports the error
		for _, id := range external {
			kinds[id.GroupKind().WithVersion("")] = true
		}
	}
	for _, id := range r.opts.Delete {
		kinds[id.GroupKind().WithVersion("")] = true
	}
	return r.catalogWith(ctx, slices.Collect(maps.Keys(kinds)))
}

func (r *run) identify(it *item, object manifest.Object, catalog *discovery.Catalog, served map[schema.GroupVersionKind]*thole.Kind) error {
	gvk := object.GroupVersionKind()
	it.id = idOf(gvk.GroupKind(), object.GetNamespace(), object.GetName())
	switch {
	case gvk.Kind == "" || gvk.Version == "":
		return errors.New("apiVersion and kind must both be set")
	case it.id.Name == "" && object.GetGenerateName() != "":
		return errors.New("metadata.generateName cannot be applied, since no later run could find the object: set metadata.name, and mark it " +
			recreateAnnotation + ": always to get a new one in each run")
	case it.id.Name == "":
		return errors.New("metadata.name is not set")
	}
	it.definition = r.definitions[gvk]
	if it.served = served[gvk]; it.served == nil {
		kind, err := catalog.ByGVK(gvk)
		if err != nil && it.definition == nil {
			return err
		}
		if err != nil {
			kind, err = catalog.ByGVK(gvk.GroupKind().WithVersion(""))
		}
		if err == nil && kind.Kind != gvk.Kind {
			return fmt.Errorf("%w %q: did you mean %q?", thole.ErrUnknownKind, gvk.Kind, kind.Kind)
		}
		if err == nil {
			it.served, served[gvk] = &kind, &kind
		}
	}
	if it.definition != nil {
		it.kind = it.definition.kind
	} else {
		it.kind = *it.served
	}
	if err := r.place(&it.address); err != nil {
		return err
	}
	if r.set != nil && it.id == r.recordID() {
		return errors.New("this is the set's own record, which cannot be one of its members")
	}
	return r.api.conn.Permit(it.request(conn.Apply))
}

// place settles the namespace.
func (r *run) place(at *address) error {
	switch {
	case !at.kind.Namespaced:
		at.id.Namespace = ""
	case at.id.Namespace == "":
		at.id.Namespace = r.namespace
	case at.id.Namespace != r.namespace && r.opts.Namespace != "" && r.set == nil:
		return fmt.Errorf("its namespace is not %q, which was asked for; leave out -n to use each object's own", r.namespace)
	}
	return nil
}

func (r *run) normalize(it *item, object *unstructured.Unstructured, owner *metav1.OwnerReference) (err error) {
	for _, key := range []string{"labels", "annotations"} {
		if value := valueAt(object.Object, "metadata", key); value != nil && mapAt(object.Object, "metadata", key) == nil {
			return fmt.Errorf("metadata.%s must be a map of strings", key)
		}
	}
	it.manifest = withoutBookkeeping(object.Object)
	metadata := mapAt(it.manifest, "metadata")
	if metadata["namespace"] = it.id.Namespace; it.id.Namespace == "" {
		delete(metadata, "namespace")
	}
	if owner != nil {
		if err := r.own(it, metadata, owner); err != nil {
			return err
		}
	}
	if it.id.GroupKind() == secretKind {
		if it.manifest, err = secret.Normalize(it.manifest); err != nil {
			return err
		}
	}
	if err := r.readMarks(it, object); err != nil {
		return err
	}
	it.digest, err = digestOf(it.id, it.manifest)
	return err
}

func (r *run) readMarks(it *item, object *unstructured.Unstructured) (err error) {
	annotations := mapAt(it.manifest, "metadata", "annotations")
	if it.yields, err = fields.ParsePaths(textAt(annotations, yieldAnnotation)); err != nil {
		return fmt.Errorf("annotation %s: %w", yieldAnnotation, err)
	}
	if r.opts.Yield != nil {
		for _, text := range r.opts.Yield(object) {
			path, err := fields.ParsePath(text)
			if err != nil {
				return err
			}
			it.yields = append(it.yields, path)
		}
	}
	it.yieldToControllers()
	it.recreate = r.opts.Recreate
	if r.opts.RecreateIf != nil {
		it.recreate = max(it.recreate, r.opts.RecreateIf(object))
	}
	switch mark := textAt(annotations, recreateAnnotation); mark {
	case "":
	case "on-change":
		it.recreate = max(it.recreate, RecreateOnChange)
	case "always":
		it.recreate = RecreateAlways
	default:
		return fmt.Errorf("annotation %s is %q, and must be on-change or always", recreateAnnotation, mark)
	}
	// A misspelt mark would protect nothing.
	if mark := textAt(annotations, pruneAnnotation); mark != "" && mark != "disabled" {
		return fmt.Errorf("annotation %s is %q, and can only be disabled", pruneAnnotation, mark)
	}
	return nil
}

func (r *run) ownerReference() (*metav1.OwnerReference, error) {
	owner := r.opts.Owner
	if owner == nil {
		return nil, nil //nolint:nilnil // An owner is optional.
	}
	gvk, _ := codec.KindOf(owner)
	if typed, ok := owner.(interface{ GetObjectKind() schema.ObjectKind }); ok && gvk.Empty() {
		gvk = typed.GetObjectKind().GroupVersionKind()
	}
	if gvk.Kind == "" || gvk.Version == "" || owner.GetUID() == "" {
		return nil, fmt.Errorf("the owner %q needs an apiVersion, a kind and a UID: pass it as it was read from the server", owner.GetName())
	}
	return &metav1.OwnerReference{
		APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true),
	}, nil
}

// mayOwn is the garbage collector's rule: it deletes an object whose owner is in another namespace.
func (r *run) mayOwn(namespace string) bool {
	return r.opts.Owner.GetNamespace() == "" || r.opts.Owner.GetNamespace() == namespace
}

func (r *run) own(it *item, metadata map[string]any, owner *metav1.OwnerReference) error {
	if !r.mayOwn(it.id.Namespace) {
		return fmt.Errorf("its owner %s/%s is in the namespace %q, and can own only objects there",
			strings.ToLower(owner.Kind), owner.Name, r.opts.Owner.GetNamespace())
	}
	reference, err := kruntime.DefaultUnstructuredConverter.ToUnstructured(owner)
	if err != nil {
		return err
	}
	var references []any
	for _, other := range listAt(metadata, "ownerReferences") {
		if other["uid"] != reference["uid"] {
			references = append(references, other)
		}
	}
	metadata["ownerReferences"] = append(references, reference)
	return nil
}
