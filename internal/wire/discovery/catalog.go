package discovery

import (
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Catalog is what a server served at one time. It is never changed once made.
type Catalog struct {
	// Kinds is in the server's order of preference, by group and then by version.
	Kinds []Kind `json:"kinds"`
	// Broken lists the API versions that are registered but not answering.
	Broken []schema.GroupVersion `json:"broken,omitempty"`
}

// Preferred returns each kind once, in the best version that serves it.
func (c *Catalog) Preferred() []Kind {
	seen := map[schema.GroupResource]bool{}
	var kinds []Kind
	for _, k := range c.Kinds {
		if !seen[k.GroupResource()] {
			seen[k.GroupResource()] = true
			kinds = append(kinds, k)
		}
	}
	return kinds
}

// Err names the groups whose kinds are missing from the catalog, if any.
func (c *Catalog) Err() error {
	var errs []error
	for _, gv := range c.Broken {
		errs = append(errs, unavailable(gv))
	}
	return errors.Join(errs...)
}

// ByGVK finds a kind by apiVersion and kind. An empty version means the
// preferred one. The exact spelling wins over another letter case.
func (c *Catalog) ByGVK(gvk schema.GroupVersionKind) (Kind, error) {
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		if k, ok := c.first(func(k *Kind) bool {
			return same(k.Kind, gvk.Kind) && same(k.Group, gvk.Group) && (gvk.Version == "" || same(k.Version, gvk.Version))
		}); ok {
			return k, nil
		}
	}
	for _, gv := range c.Broken {
		if gv.Group == gvk.Group && (gvk.Version == "" || gv.Version == gvk.Version) {
			return Kind{}, unavailable(gv)
		}
	}
	return Kind{}, c.unknownGVK(gvk)
}

// ByResource finds a kind by the parts of a URL.
func (c *Catalog) ByResource(gvr schema.GroupVersionResource) (Kind, error) {
	if k, ok := c.first(func(k *Kind) bool { return k.GroupVersionResource() == gvr }); ok {
		return k, nil
	}
	return Kind{}, &unknownError{name: gvr.GroupResource().String()}
}

// ByName finds a kind as kubectl does: NAME, NAME.GROUP or NAME.VERSION.GROUP,
// where NAME is a plural, singular, kind or short name, and GROUP may be cut short.
func (c *Catalog) ByName(text string) (Kind, error) {
	full, short := schema.ParseResourceArg(strings.ToLower(text))
	if full != nil {
		if k, ok := c.match(*full); ok {
			return k, nil
		}
	}
	if k, ok := c.match(short.WithVersion("")); ok {
		return k, nil
	}
	for _, gv := range c.Broken {
		if gv.Group == short.Group || full != nil && gv == full.GroupVersion() {
			return Kind{}, unavailable(gv)
		}
	}
	return Kind{}, c.unknownName(text, short.Resource)
}

// match prefers full names to short ones, and whole groups to their beginnings.
func (c *Catalog) match(want schema.GroupVersionResource) (Kind, bool) {
	byFullName := func(k *Kind) bool {
		return k.Plural == want.Resource || k.Singular == want.Resource || strings.EqualFold(k.Kind, want.Resource)
	}
	byShortName := func(k *Kind) bool { return slices.Contains(k.ShortNames, want.Resource) }
	wholeGroup := func(k *Kind) bool { return want.Group == "" || k.Group == want.Group }
	cutGroup := func(k *Kind) bool { return strings.HasPrefix(k.Group, want.Group) }
	for _, inGroup := range []func(*Kind) bool{wholeGroup, cutGroup} {
		for _, named := range []func(*Kind) bool{byFullName, byShortName} {
			if k, ok := c.first(func(k *Kind) bool {
				return named(k) && inGroup(k) && (want.Version == "" || k.Version == want.Version)
			}); ok {
				return k, true
			}
		}
	}
	return Kind{}, false
}

func (c *Catalog) first(matches func(*Kind) bool) (Kind, bool) {
	for i := range c.Kinds {
		if matches(&c.Kinds[i]) {
			return c.Kinds[i], true
		}
	}
	return Kind{}, false
}
