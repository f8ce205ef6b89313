package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// Read returns the input, or all that is wrong with it.
func Read(ctx context.Context, c *conn.Conn, objects []manifest.Object, settings Settings) (_ *Input, err error) {
	r := reader{Input: &Input{Settings: settings, ByID: map[object.ID]*Object{}, DigestKey: object.DigestKey(settings.Manager)}, conn: c, hookKeys: map[string]bool{}}
	if r.Set != nil {
		r.SetID = r.Set.ID()
	}
	if err := r.loadKinds(ctx, objects); err != nil {
		return nil, err
	}
	if r.OwnerReference, err = ownerReference(r.Owner); err != nil {
		return nil, err
	}
	var faults Faults
	for _, given := range objects {
		o := &Object{Source: given.Source, Manifest: given.Object}
		err := r.add(o, given.Unstructured)
		faults = append(faults, o.Fail(err))
	}
	faults = append(faults, parallel.Map(runtime.GOMAXPROCS(0), slices.Concat(r.Objects, r.Hooks), func(o *Object) error { return o.Fail(r.normalize(o)) })...)
	named := map[object.ID]bool{}
	for _, d := range r.Delete {
		err := r.addDeletion(&d, named)
		faults = append(faults, object.Fail(d.ID, d.Source, err))
	}
	if err := faults.orNil(); err != nil {
		return nil, err
	}
	r.implyNamespace()
	r.markAutoscaled()
	if err := r.order(); err != nil || r.Set == nil {
		return r.Input, err
	}
	return r.Input, r.identify()
}

type reader struct {
	*Input
	conn    *conn.Conn
	catalog *discovery.Catalog
	// defined holds the versions that the input's CRDs serve, and served remembers what the catalog said.
	defined map[schema.GroupVersionKind]*crd.Version
	served  map[schema.GroupVersionKind]*discovery.Kind

	hookKeys map[string]bool
}

func (r *reader) loadKinds(ctx context.Context, objects []manifest.Object) (err error) {
	r.defined, r.served = map[schema.GroupVersionKind]*crd.Version{}, map[schema.GroupVersionKind]*discovery.Kind{}
	kinds := sets.New[schema.GroupVersionKind]()
	for i, o := range objects {
		if o.Unstructured == nil {
			return fmt.Errorf("object %d of the input is nil", i+1)
		}
		gvk := o.GroupVersionKind()
		if kinds.Insert(gvk); gvk.GroupKind() == builtin.CRD {
			for _, version := range crd.Served(o.Object) {
				r.defined[version.Kind.GroupVersionKind()] = &version
			}
			r.Defined = append(r.Defined, crd.Defines(o.Object))
		}
		needed, _ := Dependencies(nested.Text(o.Object, "metadata", "annotations", DependsOnAnnotation)) // Ordering reports the error.
		for _, id := range needed {
			kinds.Insert(id.GroupKind().WithVersion(""))
		}
	}
	for _, d := range r.Delete {
		kinds.Insert(d.ID.GroupKind().WithVersion(""))
	}
	r.catalog, err = CatalogWith(ctx, r.conn, kinds.UnsortedList())
	return err
}

// CatalogWith returns the server's kinds, reloading them once if any of those given is missing.
func CatalogWith(ctx context.Context, c *conn.Conn, kinds []schema.GroupVersionKind) (last *discovery.Catalog, err error) {
	missing := errors.New("missing")
	_, err = c.Kinds().Find(ctx, func(catalog *discovery.Catalog) (discovery.Kind, error) {
		last = catalog
		for _, gvk := range kinds {
			if _, err := catalog.ByGVK(gvk); err != nil {
				return discovery.Kind{}, missing
			}
		}
		return discovery.Kind{}, nil
	})
	if errors.Is(err, missing) {
		err = nil
	}
	return last, err
}

func (r *reader) add(o *Object, given *unstructured.Unstructured) (err error) {
	gvk := given.GroupVersionKind()
	o.ID = object.IDOf(gvk.GroupKind(), given.GetNamespace(), given.GetName())
	switch o.Hook, err = r.HookOf(given.Object); {
	case err != nil:
		return err
	case gvk.Kind == "" || gvk.Version == "":
		return errors.New("apiVersion and kind must both be set")
	case o.ID.Name != "":
	case given.GetGenerateName() == "":
		return errors.New("metadata.name is not set")
	case o.Hook != nil:
	default:
		return errors.New("metadata.generateName cannot be applied, since no later run could find the object: set metadata.name, and mark it " +
			RecreateAnnotation + ": always to get a new one in each run")
	}
	if err := r.findKind(o, gvk); errors.Is(err, thole.ErrUnknownKind) && o.Hook != nil {
		o.Hook.Unknown, o.Kind = err, discovery.Kind{Group: gvk.Group, Version: gvk.Version, Kind: gvk.Kind, Namespaced: true}
	} else if err != nil {
		return err
	}
	if err := r.place(&o.Address); err != nil {
		return err
	}
	if r.Set != nil && o.ID == r.Set.Record() {
		return errors.New("this is the set's own record, which cannot be one of its members")
	}
	if o.Hook != nil {
		r.addHook(o, given)
		return r.conn.Permit(o.Request(conn.Apply))
	}
	if o.Kept = r.Keep != nil && r.Keep(o.ID); r.ByID[o.ID] != nil {
		first := r.ByID[o.ID]
		return fmt.Errorf("%w: it is also at %s", ErrDuplicate, cmp.Or(first.Source.String(), "an earlier place in the input"))
	}
	r.ByID[o.ID], r.Objects = o, append(r.Objects, o)
	return r.conn.Permit(o.Request(conn.Apply))
}

func (r *reader) findKind(o *Object, gvk schema.GroupVersionKind) error {
	if o.CRD, o.Served = r.defined[gvk], r.served[gvk]; o.Served == nil {
		kind, err := r.catalog.ByGVK(gvk)
		if err != nil && o.CRD == nil {
			return err
		}
		if err != nil {
			kind, err = r.catalog.ByGVK(gvk.GroupKind().WithVersion(""))
		}
		if err == nil && kind.Kind != gvk.Kind {
			return fmt.Errorf("%w %q: did you mean %q?", thole.ErrUnknownKind, gvk.Kind, kind.Kind)
		}
		if err == nil {
			o.Served, r.served[gvk] = &kind, &kind
		}
	}
	if o.CRD != nil {
		o.Kind = o.CRD.Kind
	} else {
		o.Kind = *o.Served
	}
	return nil
}

// place settles the namespace.
func (r *reader) place(at *object.Address) error {
	switch {
	case !at.Kind.Namespaced:
		at.ID.Namespace = ""
	case at.ID.Namespace == "":
		at.ID.Namespace = r.Namespace
	case at.ID.Namespace != r.Namespace && r.OnlyNamespace:
		return fmt.Errorf("%w: it is not %q", ErrOtherNamespace, r.Namespace)
	}
	return nil
}

func (r *reader) implyNamespace() {
	id, kind := object.Namespace(r.Namespace), builtin.V1(builtin.Namespace)
	if !r.CreateNamespace || r.ByID[id] != nil {
		return
	}
	body := map[string]any{"apiVersion": "v1", "kind": kind.Kind, "metadata": map[string]any{"name": id.Name}}
	r.ByID[id] = &Object{Address: object.Address{ID: id, Kind: kind}, Served: &kind, Manifest: body, Implied: true}
	r.Objects = slices.Insert(r.Objects, 0, r.ByID[id])
}

func (r *reader) addDeletion(d *Deletion, named map[object.ID]bool) (err error) {
	if d.ID.Kind == "" || d.ID.Name == "" {
		return errors.New("deleting takes a kind and a name")
	}
	if d.Kind, err = r.catalog.ByGVK(d.ID.GroupKind().WithVersion("")); err == nil {
		d.ID.Kind = d.Kind.Kind
		err = r.checkDeletion(d)
	} else if errors.Is(err, thole.ErrUnknownKind) && r.wasCustom(d.ID.GroupKind()) {
		err = nil
	}
	if o := r.ByID[d.ID]; o != nil {
		o.RecreateAlways = o.RecreateAlways || !d.Member
	} else if !named[d.ID] {
		named[d.ID], r.Deletions = true, append(r.Deletions, *d)
	}
	return err
}

func (r *reader) checkDeletion(d *Deletion) error {
	if err := r.place(&d.Address); err != nil {
		return err
	}
	if r.Set != nil && d.ID == r.Set.Record() || r.HoldsRecord(d.ID) {
		return errors.New("the set's record would be deleted with it")
	}
	if inside := r.FirstIn(d.ID); inside != nil && r.ByID[d.ID] == nil {
		return fmt.Errorf("deleting it would delete %s, which is to be applied", inside.ID)
	}
	return r.conn.Permit(d.Request(conn.Delete))
}

// FirstIn returns an object of the input that the Namespace or CRD would take with it, or nil.
func (in *Input) FirstIn(container object.ID) *Object {
	if builtin.StageOf(container.GroupKind()) == builtin.StageContainers {
		for _, o := range in.Objects {
			if slices.Contains(o.Containers(), container) {
				return o
			}
		}
	}
	return nil
}

// wasCustom tells a kind whose CRD is gone, and its objects with it, from a misspelt one.
func (r *reader) wasCustom(kind schema.GroupKind) bool {
	return slices.Contains(r.Defined, kind) ||
		strings.Contains(kind.Group, ".") && !slices.ContainsFunc(r.catalog.Kinds, func(k discovery.Kind) bool { return k.Group == kind.Group })
}
