package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	goruntime "runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/thole-dev/thole/internal/wire/stored"
)

func (c *viewCache) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	s, err := c.subjectOf(out)
	if err != nil {
		return err
	}
	split, err := c.scopes.of(s.gvk).splitFor(s.gvk, c.options.Mapper)
	if err != nil {
		return err
	}
	namespace, covered := split.holding(key.Namespace)
	if !covered {
		return fmt.Errorf("unable to get: %v because of unknown namespace for the cache", key)
	}
	i, err := c.readable(ctx, s, namespace)
	if err != nil {
		return err
	}
	if !i.kind.Namespaced {
		key.Namespace = ""
	}
	e := i.contents.get(key.Namespace, key.Name)
	if e == nil {
		return apierrors.NewNotFound(schema.GroupResource{Group: s.gvk.Group, Resource: s.gvk.Kind}, key.Name)
	}
	var share *bool
	if len(opts) > 0 {
		share = new(client.GetOptions).ApplyOptions(opts).UnsafeDisableDeepCopy
	}
	return i.readInto(reflect.ValueOf(out), e, share)
}

// readInto replaces the object that target points to. If share or the informer's options say so, it makes no copy.
func (i *informer) readInto(target reflect.Value, e *stored.Entry, share *bool) error {
	shared := *i.config.UnsafeDisableDeepCopy || share != nil && *share
	if !shared && target.Type() == i.subject.goType && !e.Data.Empty() {
		target.Elem().SetZero()
		i.codec.decodeInto(target, e)
	} else {
		object, err := i.object(e, shared)
		if err != nil {
			return err
		}
		if reflect.TypeOf(object) != target.Type() {
			return fmt.Errorf("cache had type %T, but %s was asked for", object, target.Type())
		}
		target.Elem().Set(reflect.ValueOf(object).Elem())
	}
	if !shared {
		target.Interface().(runtime.Object).GetObjectKind().SetGroupVersionKind(i.subject.gvk)
	}
	return nil
}

// object returns a copy of an object or, if shared, one that other readers get too.
func (i *informer) object(e *stored.Entry, shared bool) (runtime.Object, error) {
	decode := i.codec.decode
	if shared {
		decode = i.shared.decode
	}
	value, err := decode(e)
	object, ok := value.(runtime.Object)
	switch {
	case err != nil:
		return nil, err
	case !ok:
		return nil, fmt.Errorf("cache contained %T, which is not an Object", value)
	case !shared && e.Data.Empty():
		return object.DeepCopyObject(), nil
	}
	return object, nil
}

// found is an entry, and the informer that can decode it.
type found struct {
	informer *informer
	entry    *stored.Entry
}

func (c *viewCache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	listKind, err := apiutil.GVKForObject(out, c.options.Scheme)
	if err != nil {
		return err
	}
	s, err := c.itemsOf(out, listKind)
	if err != nil {
		return err
	}
	split, err := c.scopes.of(s.gvk).splitFor(listKind, c.options.Mapper)
	if err != nil {
		return err
	}
	options := new(client.ListOptions).ApplyOptions(opts)
	if options.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
	var namespaces []string
	if options.Namespace == cache.AllNamespaces {
		namespaces = split.all()
	} else if namespace, covered := split.holding(options.Namespace); covered {
		namespaces = []string{namespace}
	} else {
		return fmt.Errorf("unable to list: %v because of unknown namespace for the cache", options.Namespace)
	}

	var items []found
	full := func() bool { return options.Limit > 0 && int64(len(items)) == options.Limit }
	for _, namespace := range namespaces {
		i, err := c.readable(ctx, s, namespace)
		if err != nil {
			return err
		}
		if options.FieldSelector != nil && !onlyEqualities(options.FieldSelector) {
			return errors.New("non-exact field matches are not supported by the cache")
		}
		entries, err := i.contents.selected(options)
		if err != nil {
			return err
		}
		for e := range entries {
			if items = append(items, found{i, e}); full() {
				break
			}
		}
		if full() {
			break
		}
	}
	if err := setItems(out, s, items, options.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	out.SetContinue("continue-not-supported")
	return nil
}

func (c *viewCache) itemsOf(list client.ObjectList, gvk schema.GroupVersionKind) (subject, error) {
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	if s := subjectOf(gvk, list); s.form != asTyped {
		return s, nil
	}
	if goType, known := c.options.Scheme.AllKnownTypes()[gvk]; known {
		return subject{gvk, asTyped, reflect.PointerTo(goType)}, nil
	}
	_, err := c.options.Scheme.New(gvk)
	return subject{}, err
}

func onlyEqualities(selector fields.Selector) bool {
	requirements := selector.Requirements()
	return len(requirements) > 0 && !slices.ContainsFunc(requirements, func(r fields.Requirement) bool {
		return r.Operator != selection.Equals && r.Operator != selection.DoubleEquals
	})
}

// setItems replaces the items of a list, or on an error leaves them as they are.
func setItems(list client.ObjectList, s subject, items []found, share *bool) error {
	pointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return err
	}
	field := reflect.ValueOf(pointer).Elem()
	if field.Type().Elem() == s.goType.Elem() {
		// The usual list, whose items are decoded where they belong.
		slice := reflect.MakeSlice(field.Type(), len(items), len(items))
		err := readEach(items, share, func(n int) reflect.Value { return slice.Index(n).Addr() })
		if err == nil {
			field.Set(slice)
		}
		return err
	}
	objects := make([]runtime.Object, len(items))
	err = readEach(items, share, func(n int) reflect.Value {
		object := reflect.New(s.goType.Elem())
		objects[n] = object.Interface().(runtime.Object)
		return object
	})
	if err != nil {
		return err
	}
	return meta.SetList(list, objects)
}

// readEach reads every item into its target, on all cores if there are many.
func readEach(items []found, share *bool, target func(n int) reflect.Value) error {
	read := func(from, to int) error {
		for n := from; n < min(to, len(items)); n++ {
			if err := items[n].informer.readInto(target(n), items[n].entry, share); err != nil {
				return err
			}
		}
		return nil
	}
	const worthAGoroutine = 256
	if len(items) <= worthAGoroutine {
		return read(0, len(items))
	}
	var readers errgroup.Group
	part := max(worthAGoroutine, len(items)/goruntime.GOMAXPROCS(0)+1)
	for from := 0; from < len(items); from += part {
		readers.Go(func() error { return read(from, from+part) })
	}
	return readers.Wait()
}
