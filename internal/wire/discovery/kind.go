// Package discovery learns which kinds a server serves and finds them by the
// names that people use.
package discovery

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kind is one version of one kind, as a server serves it.
type Kind struct {
	Group        string   `json:"group"`
	Version      string   `json:"version"`
	Kind         string   `json:"kind"`
	Plural       string   `json:"plural"`
	Singular     string   `json:"singular"`
	Namespaced   bool     `json:"namespaced"`
	ShortNames   []string `json:"shortNames,omitempty"`
	Categories   []string `json:"categories,omitempty"`
	Verbs        []string `json:"verbs,omitempty"`
	Subresources []string `json:"subresources,omitempty"`
}

// GroupVersionKind returns the kind as objects spell it.
func (k Kind) GroupVersionKind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: k.Group, Version: k.Version, Kind: k.Kind}
}

// GroupKind returns the kind without its version.
func (k Kind) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: k.Group, Kind: k.Kind}
}

// GroupVersionResource returns the kind as URLs spell it.
func (k Kind) GroupVersionResource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: k.Group, Version: k.Version, Resource: k.Plural}
}

// GroupResource returns the kind as RBAC rules spell it.
func (k Kind) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.Group, Resource: k.Plural}
}

// APIVersion returns the value of an object's apiVersion field.
func (k Kind) APIVersion() string {
	return k.GroupVersionKind().GroupVersion().String()
}

// Supports reports whether the server offers the verb, such as "list", for the kind.
func (k Kind) Supports(verb string) bool { return slices.Contains(k.Verbs, verb) }

// String returns the kind with its group, as in "Deployment.apps".
func (k Kind) String() string { return k.GroupKind().String() }
