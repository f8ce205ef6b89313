// Package secret keeps the values of Secrets out of everything that is shown.
package secret

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/internal/wire/serverset"
)

// Placeholders are not base64, so the server refuses a Secret that is written back with them.
const (
	Hidden    = decrypted.Hidden
	hiddenOld = decrypted.HiddenOld
	hiddenNew = decrypted.HiddenNew
)

// Normalize returns the Secret with stringData moved into data, where the
// server tracks who owns each key. Its errors name keys and never values.
func Normalize(object map[string]any) (map[string]any, error) {
	data := map[string]any{}
	for _, field := range []string{"data", "stringData"} {
		values, ok := object[field].(map[string]any)
		if !ok && object[field] != nil {
			return nil, fmt.Errorf("%s must be a map of strings", field)
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			text, ok := values[key].(string)
			if !ok && values[key] != nil {
				return nil, fmt.Errorf("%s[%s] must be a string: put the value in quotes", field, key)
			}
			if field == "stringData" {
				text = base64.StdEncoding.EncodeToString([]byte(text))
			} else if _, err := base64.StdEncoding.DecodeString(text); err != nil {
				return nil, fmt.Errorf("data[%s] is not base64: encode it, or move it to stringData", key)
			}
			data[key] = text
		}
	}
	// The values of the data are always hidden. Without the note, the Secret is the same as the one that Flux or kubectl would write.
	if !slices.ContainsFunc(decrypted.Fields(object).UnsortedList(), func(field string) bool { return field == "data" || strings.HasPrefix(field, "metadata.") }) {
		object = decrypted.WithoutNote(object)
	}
	out := maps.Clone(object)
	delete(out, "stringData")
	delete(out, "data")
	if len(data) > 0 {
		out["data"] = data
	}
	return out, nil
}

func public(field string) bool {
	return field == "apiVersion" || field == "kind" || field == "metadata" || field == "type" || field == "immutable"
}

// Redact returns copies of two states of a Secret, either of which may be nil,
// with placeholders that differ exactly where the values do.
func Redact(before, after map[string]any) (redactedBefore, redactedAfter map[string]any) {
	values := slices.Concat(longValues(before), longValues(after))
	return redact(before, after, hiddenOld, values), redact(after, before, hiddenNew, values)
}

func redact(object, other map[string]any, changed string, values []string) map[string]any {
	if object == nil {
		return nil
	}
	out := maps.Clone(object)
	for field, value := range object {
		// A misspelt field may hold values too.
		if !public(field) {
			out[field] = mask(value, other[field], changed)
		}
	}
	for key, value := range nested.Map(object, "metadata") {
		if !serverset.Field(key, nil) && !slices.Contains([]string{"name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences"}, key) {
			out = fields.At("metadata", key).With(out, mask(value, nil, changed))
		}
	}
	// Tools keep copies of the manifest in annotations, with values that may be long gone.
	signs := append([]string{`data"`, "data:", "stringData"}, values...)
	for key, value := range nested.Map(object, "metadata", "annotations") {
		// Values that were indented too far land here, as a map.
		if text, isText := value.(string); !isText || slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(text, sign) }) {
			out = fields.At("metadata", "annotations", key).With(out, Hidden)
		}
	}
	return out
}

func mask(value, other any, changed string) any {
	if values, ok := value.(map[string]any); ok {
		others, _ := other.(map[string]any)
		out := make(map[string]any, len(values))
		for key := range values {
			out[key] = mask(values[key], others[key], changed)
		}
		return out
	}
	if other == nil || reflect.DeepEqual(value, other) {
		return Hidden
	}
	return changed
}

// longValues returns the values, plain and encoded, that are too long to be a word of an annotation by chance.
func longValues(object map[string]any) (values []string) {
	for _, value := range nested.Map(object, "data") {
		encoded, _ := value.(string)
		if plain, _ := base64.StdEncoding.DecodeString(encoded); len(bytes.TrimSpace(plain)) >= 12 {
			values = append(values, encoded, string(bytes.TrimSpace(plain)))
		}
	}
	return values
}
