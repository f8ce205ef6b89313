package object

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/internal/wire/serverset"
)

const (
	// HookRunAnnotation says for which run and phase a hook's object was created.
	HookRunAnnotation = "thole.dev/hook-run"
	// HistoryLabel has the set's ID, on the Secrets that hold its revisions.
	HistoryLabel = "thole.dev/history-of"
)

// Stored is an object as the server has it. It may be only the metadata.
type Stored struct {
	Meta *metav1.ObjectMeta
	// JSON is nil if only the metadata was read, or if the object was computed here.
	JSON []byte

	fields map[string]any
}

// Computed stands in for a reply that the server cannot give yet.
func Computed(fields map[string]any) *Stored { return &Stored{fields: fields} }

// UnmarshalJSON decodes the metadata, and keeps the rest for [Stored.Fields].
func (s *Stored) UnmarshalJSON(data []byte) error {
	var head struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	s.Meta, s.JSON = &head.Metadata, slices.Clone(data)
	return kjson.Unmarshal(data, &head)
}

// Fields returns the whole object, or nil if it is absent or was not read. The first call decodes it.
func (s *Stored) Fields() map[string]any {
	if s == nil {
		return nil
	}
	if s.fields == nil && s.JSON != nil {
		_ = kjson.Unmarshal(s.JSON, &s.fields) // UnmarshalJSON has parsed it before.
	}
	return s.fields
}

// Compact returns the object without its decoded form, which is several times the size of the JSON.
func (s *Stored) Compact() *Stored { return &Stored{Meta: s.Meta, JSON: s.JSON} }

// UID is empty for an absent object.
func (s *Stored) UID() types.UID {
	if s == nil || s.Meta == nil {
		return ""
	}
	return s.Meta.UID
}

// WithoutAnnotations returns the object without the annotations that drop picks. The object is not changed.
func WithoutAnnotations(object map[string]any, drop func(key string) bool) map[string]any {
	for key := range nested.Map(object, "metadata", "annotations") {
		if drop(key) {
			object = fields.At("metadata", "annotations", key).Without(object)
		}
	}
	return object
}

// WithoutBookkeeping drops what the server and thole write into metadata. The
// result has a metadata map of its own, and shares the rest.
func WithoutBookkeeping(object map[string]any) map[string]any {
	object = WithoutAnnotations(object, func(key string) bool {
		return IsDigestKey(key) || key == marked.MemberAnnotation || key == HookRunAnnotation || key == serverset.LastApplied
	})
	object = fields.At("metadata", "labels", marked.MemberLabel).Without(object)
	metadata := map[string]any{}
	maps.Copy(metadata, nested.Map(object, "metadata"))
	maps.DeleteFunc(metadata, serverset.Field)
	return fields.At("metadata").With(object, metadata)
}

// HasStatus reports whether the kind's status is written apart from the rest.
func HasStatus(kind discovery.Kind) bool { return slices.Contains(kind.Subresources, "status") }

// Content returns the part of an object that its author decides, and that a diff shows.
func Content(kind discovery.Kind, object map[string]any) map[string]any {
	if object == nil {
		return nil
	}
	object = WithoutBookkeeping(WithoutAnnotations(object, func(key string) bool { return serverset.Annotation(key, nil) }))
	if HasStatus(kind) {
		delete(object, "status")
	}
	return object
}

// SameContent reports whether two states of an object have the same [Content].
func SameContent(kind discovery.Kind, a, b *Stored) bool {
	return reflect.DeepEqual(Content(kind, a.Fields()), Content(kind, b.Fields()))
}
