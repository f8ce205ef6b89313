package controllerruntime

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

const namespaceField = "metadata.namespace"

// scope says which objects of a kind are cached, and how. Every setting in it is filled in, but for the transform.
type scope struct {
	// whole is for a kind that has no namespaces, and for any kind if no namespaces are named.
	whole cache.Config
	// namespaces each have an informer of their own. The empty name stands for all the others.
	namespaces map[string]cache.Config
}

// scopes holds the scope of each kind in the option ByObject, and under the zero kind that of the rest.
type scopes map[schema.GroupVersionKind]scope

func (s scopes) of(gvk schema.GroupVersionKind) scope {
	if own, ok := s[gvk]; ok {
		return own
	}
	return s[schema.GroupVersionKind{}]
}

// split is the namespaces that each have an informer of one kind. It is nil if the kind has one for everything.
type split map[string]cache.Config

// splitFor takes the kind of the objects, or of their list.
func (s scope) splitFor(gvk schema.GroupVersionKind, mapper meta.RESTMapper) (split, error) {
	if len(s.namespaces) == 0 {
		return nil, nil
	}
	if namespaced, err := apiutil.IsGVKNamespaced(gvk, mapper); err != nil || !namespaced {
		return nil, err
	}
	return s.namespaces, nil
}

// all returns the namespace of every informer.
func (s split) all() []string {
	if s == nil {
		return []string{cache.AllNamespaces}
	}
	return slices.Sorted(maps.Keys(s))
}

// holding returns the namespace of the informer that has a namespace's objects, if one has.
func (s split) holding(namespace string) (string, bool) {
	if _, named := s[namespace]; named {
		return namespace, true
	}
	_, others := s[cache.AllNamespaces]
	return cache.AllNamespaces, others || s == nil
}

func scopesOf(options cache.Options) (scopes, error) {
	rest, err := scopeOf(options, cache.ByObject{Namespaces: options.DefaultNamespaces})
	if err != nil {
		return nil, err
	}
	all := scopes{{}: rest}
	for object, own := range options.ByObject {
		namespaced, err := apiutil.IsObjectNamespaced(object, options.Scheme, options.Mapper)
		switch {
		case err != nil:
			return nil, fmt.Errorf("failed to determine if %T is namespaced: %w", object, err)
		case !namespaced && own.Namespaces != nil:
			return nil, fmt.Errorf("type %T is not namespaced, but its ByObject.Namespaces setting is not nil", object)
		case namespaced && own.Namespaces == nil:
			own.Namespaces = options.DefaultNamespaces
		}
		gvk, err := apiutil.GVKForObject(object, options.Scheme)
		if err == nil {
			all[gvk], err = scopeOf(options, own)
		}
		if err != nil {
			return nil, fmt.Errorf("the cache's options for %T: %w", object, err)
		}
	}
	return all, nil
}

// scopeOf settles one kind's options, in controller-runtime's order of precedence.
func scopeOf(options cache.Options, own cache.ByObject) (s scope, err error) {
	ofKind := cache.Config{
		LabelSelector: own.Label, FieldSelector: own.Field, Transform: own.Transform, SyncPeriod: own.SyncPeriod,
		UnsafeDisableDeepCopy: own.UnsafeDisableDeepCopy, EnableWatchBookmarks: own.EnableWatchBookmarks,
	}
	ofCache := cache.Config{
		LabelSelector: options.DefaultLabelSelector, FieldSelector: options.DefaultFieldSelector,
		Transform: options.DefaultTransform, SyncPeriod: options.SyncPeriod,
		UnsafeDisableDeepCopy: options.DefaultUnsafeDisableDeepCopy, EnableWatchBookmarks: options.DefaultEnableWatchBookmarks,
	}
	if s.whole, err = settle(ofKind, ofCache); err != nil {
		return s, err
	}
	s.namespaces = map[string]cache.Config{}
	for namespace, ofNamespace := range own.Namespaces {
		if s.namespaces[namespace], err = settle(ofNamespace, ofKind, options.DefaultNamespaces[namespace], ofCache); err != nil {
			return s, fmt.Errorf("namespace %q: %w", namespace, err)
		}
	}
	if others, ok := s.namespaces[cache.AllNamespaces]; ok {
		var terms []fields.Selector
		for _, named := range slices.Sorted(maps.Keys(s.namespaces))[1:] {
			terms = append(terms, fields.OneTermNotEqualSelector(namespaceField, named))
		}
		if !others.FieldSelector.Empty() {
			terms = append(terms, others.FieldSelector)
		}
		others.FieldSelector = fields.AndSelectors(terms...)
		s.namespaces[cache.AllNamespaces] = others
	}
	return s, nil
}

// settle takes each setting from the first of the configurations that has it, or else gives it its default.
func settle(configs ...cache.Config) (c cache.Config, err error) {
	defaults := cache.Config{
		LabelSelector: labels.Everything(), FieldSelector: fields.Everything(),
		SyncPeriod: new(10 * time.Hour), UnsafeDisableDeepCopy: new(false), EnableWatchBookmarks: new(true),
	}
	for _, next := range append(configs, defaults) {
		c.LabelSelector = cmp.Or(c.LabelSelector, next.LabelSelector)
		c.FieldSelector = cmp.Or(c.FieldSelector, next.FieldSelector)
		c.SyncPeriod = cmp.Or(c.SyncPeriod, next.SyncPeriod)
		c.UnsafeDisableDeepCopy = cmp.Or(c.UnsafeDisableDeepCopy, next.UnsafeDisableDeepCopy)
		c.EnableWatchBookmarks = cmp.Or(c.EnableWatchBookmarks, next.EnableWatchBookmarks)
		if c.Transform == nil {
			c.Transform = next.Transform
		}
	}
	// The server sees only a selector's text, and replies to writes must be judged as it would judge them.
	labelText, fieldText := c.LabelSelector.String(), c.FieldSelector.String()
	if c.LabelSelector, err = labels.Parse(labelText); err != nil {
		return c, fmt.Errorf("the label selector %q: %w", labelText, err)
	}
	if c.FieldSelector, err = fields.ParseSelector(fieldText); err != nil {
		return c, fmt.Errorf("the field selector %q: %w", fieldText, err)
	}
	return c, nil
}
