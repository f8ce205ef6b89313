// Package decrypted notes on an object which of its fields hold decrypted values, and hides those.
//
// The note is an annotation, so it follows the object into plans, the history and the cluster. A field is named by its
// keys alone, as SOPS names it: the items of a list can change places, so the note covers that field in all of them.
package decrypted

import (
	"bytes"
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/internal/wire/serverset"
)

// Annotation lists the fields, as in "data.password,spec.env.value". An entry such as "spec.*" covers all beneath it,
// and one that names a map covers its keys too.
const Annotation = "thole.dev/decrypted"

// These stand in for values in all that is shown. They are not base64, so the server refuses a Secret that holds them.
const (
	Hidden    = "(hidden)"
	HiddenOld = "(hidden: old value)"
	HiddenNew = "(hidden: new value)"
)

// StandIn starts the text that takes the place of a value for which there was no key.
const StandIn = "undecrypted0"

// HasStandIn reports whether a noted field of the object holds one, as it is or in base64.
func HasStandIn(object map[string]any) bool {
	return slices.ContainsFunc(Values(object), func(value string) bool {
		decoded, _ := base64.StdEncoding.DecodeString(value)
		return strings.Contains(value, StandIn) || bytes.Contains(decoded, []byte(StandIn))
	})
}

// Field returns the name of the field at these keys.
func Field(keys []string) string { return strings.ReplaceAll(strings.Join(keys, "."), ",", "_") }

// identity has the fields that are never hidden, since every message names the object by them.
var identity = []string{"apiVersion", "kind", "metadata.name", "metadata.generateName", "metadata.namespace", "metadata.annotations." + Annotation}

// Fields returns the fields that any of the objects notes.
func Fields(objects ...map[string]any) sets.Set[string] {
	var fields sets.Set[string]
	for _, object := range objects {
		if note := nested.Text(object, "metadata", "annotations", Annotation); note != "" {
			fields = fields.Union(sets.New(strings.Split(note, ",")...))
		}
	}
	return fields
}

// Covers reports whether the field at these keys is among the fields.
func Covers(fields sets.Set[string], keys []string) bool {
	field := Field(keys)
	if fields.Has(field) {
		return true
	}
	for i := range len(field) {
		if field[i] == '.' && fields.HasAny(field[:i]+".*", field[:i]) {
			return !slices.Contains(identity, field)
		}
	}
	return false
}

// maxNote bounds the note, since all the annotations of an object may have only 256 KiB.
const maxNote = 8 << 10

// noteOf lists the fields. If they are too many, it lists fields around them instead.
func noteOf(fields sets.Set[string]) string {
	note := strings.Join(sets.List(fields), ",")
	for depth := 8; len(note) > maxNote && depth > 0; depth /= 2 {
		wider := sets.New[string]()
		for field := range fields {
			if keys := strings.Split(field, "."); len(keys) > depth {
				field = strings.Join(keys[:depth], ".") + ".*"
			}
			wider.Insert(field)
		}
		note = strings.Join(sets.List(wider), ",")
	}
	return note
}

// Note adds fields to the object's note, in place.
func Note(object map[string]any, fields ...string) {
	if len(fields) == 0 {
		return
	}
	all := sets.New(fields...).Union(Fields(object)).Delete(identity...)
	metadata := nested.Map(object, "metadata")
	if all.Len() == 0 || metadata == nil {
		return
	}
	if metadata["annotations"] == nil {
		metadata["annotations"] = map[string]any{}
	}
	if annotations, ok := metadata["annotations"].(map[string]any); ok {
		annotations[Annotation] = noteOf(all)
	}
}

// WithoutNote returns the object without its note. The two share their values.
func WithoutNote(object map[string]any) map[string]any {
	annotations := nested.Map(object, "metadata", "annotations")
	if _, noted := annotations[Annotation]; !noted {
		return object
	}
	object, annotations = maps.Clone(object), maps.Clone(annotations)
	metadata := maps.Clone(nested.Map(object, "metadata"))
	object["metadata"], metadata["annotations"] = metadata, annotations
	if delete(annotations, Annotation); len(annotations) == 0 {
		delete(metadata, "annotations")
	}
	return object
}

// Walk calls visit with each string, number and boolean, and the keys that lead to it. It reuses that slice.
func Walk(value any, keys []string, visit func(keys []string, value any)) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, item := range value {
			Walk(item, append(keys, key), visit)
		}
	case []any:
		for _, item := range value {
			Walk(item, keys, visit)
		}
	default:
		visit(keys, value)
	}
}

// Values returns the text of the values in the noted fields of an object.
func Values(object map[string]any) (values []string) {
	if fields := Fields(object); fields != nil {
		Walk(object, nil, func(keys []string, value any) {
			if Covers(fields, keys) {
				values = append(values, Text(value))
			}
			for i := 1; i < len(keys); i++ {
				if fields.Has(Field(keys[:i])) && len(keys[i]) >= shortestInKey {
					values = append(values, keys[i])
				}
			}
		})
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// Redact returns two states of an object, either of which may be nil, with the fields hidden that either notes.
// The placeholders differ where the values do.
func Redact(before, after map[string]any) (redactedBefore, redactedAfter map[string]any) {
	fields := Fields(before, after)
	if fields == nil {
		return before, after
	}
	// kubectl keeps a copy of the whole manifest there.
	fields.Insert("metadata.annotations." + serverset.LastApplied)
	if before != nil {
		redactedBefore, _ = redaction{fields, HiddenOld}.of(before, after, nil).(map[string]any)
	}
	if after != nil {
		redactedAfter, _ = redaction{fields, HiddenNew}.of(after, before, nil).(map[string]any)
	}
	return redactedBefore, redactedAfter
}

type redaction struct {
	fields  sets.Set[string]
	changed string
}

func (r redaction) of(value, other any, keys []string) any {
	switch value := value.(type) {
	case map[string]any:
		if r.fields.Has(Field(keys)) {
			break
		}
		others, _ := other.(map[string]any)
		out := make(map[string]any, len(value))
		for key, item := range value {
			out[key] = r.of(item, others[key], append(keys, key))
		}
		return out
	case []any:
		others, _ := other.([]any)
		out := make([]any, len(value))
		for i, item := range value {
			out[i] = r.of(item, counterpart(item, i, others), keys)
		}
		return out
	}
	switch {
	case value == nil || !Covers(r.fields, keys):
		return value
	case other == nil || reflect.DeepEqual(value, other):
		return Hidden
	}
	return r.changed
}

// counterpart finds a list's item in another state of the list: by its name if it has one, and else by its place.
func counterpart(item any, index int, others []any) any {
	if name := nameOf(item); name != "" {
		if i := slices.IndexFunc(others, func(other any) bool { return reflect.DeepEqual(item, other) }); i >= 0 {
			return others[i]
		}
		if i := slices.IndexFunc(others, func(other any) bool { return nameOf(other) == name }); i >= 0 {
			return others[i]
		}
	}
	if index < len(others) {
		return others[index]
	}
	return nil
}

func nameOf(item any) string {
	fields, _ := item.(map[string]any)
	return nested.Text(fields, "name")
}
