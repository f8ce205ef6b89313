// Package secret keeps the values of Secrets out of everything that is shown.
package secret

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Placeholders are not base64, so the server refuses a Secret that is written back with them.
const (
	Hidden    = "(hidden)"
	hiddenOld = "(hidden: old value)"
	hiddenNew = "(hidden: new value)"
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
	s := Scrubber(before, after)
	return s.redact(before, after, hiddenOld), s.redact(after, before, hiddenNew)
}

func (s Values) redact(object, other map[string]any, changed string) map[string]any {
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
	metadata, _ := object["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	if len(annotations) == 0 {
		return out
	}
	metadata, annotations = maps.Clone(metadata), maps.Clone(annotations)
	for key, value := range annotations {
		// Tools keep copies of the manifest in annotations, with values that may be long gone.
		text, _ := value.(string)
		if strings.Contains(text, `data"`) || strings.Contains(text, "data:") || strings.Contains(text, "stringData") {
			annotations[key] = Hidden
		} else if text != "" {
			annotations[key] = s.Text(text)
		}
	}
	metadata["annotations"], out["metadata"] = annotations, metadata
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

// Values lists every spelling of some Secrets' values, longest first.
type Values []string

// Scrubber collects the values of the Secrets.
func Scrubber(objects ...map[string]any) Values {
	spellings := map[string]bool{}
	var collect func(any)
	collect = func(value any) {
		switch value := value.(type) {
		case nil:
		case map[string]any:
			for _, child := range value {
				collect(child)
			}
		case []any:
			for _, child := range value {
				collect(child)
			}
		default:
			text := fmt.Sprint(value)
			spell(spellings, text)
			if plain, err := base64.StdEncoding.DecodeString(text); err == nil {
				spell(spellings, string(plain))
				spellings[base64.StdEncoding.EncodeToString(plain)] = true
				spellings[strings.Trim(fmt.Sprintf("%d", plain), "[]")] = true
			}
		}
	}
	for _, object := range objects {
		for field, value := range object {
			if !public(field) {
				collect(value)
			}
		}
		metadata, _ := object["metadata"].(map[string]any)
		annotations, _ := metadata["annotations"].(map[string]any)
		for key, value := range annotations {
			if strings.HasPrefix(key, "thole.dev/digest") {
				spellings[fmt.Sprint(value)] = true
			}
		}
	}
	delete(spellings, "")
	return slices.SortedFunc(maps.Keys(spellings), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b))
	})
}

func spell(spellings map[string]bool, text string) {
	quoted := strconv.Quote(text)
	encoded, _ := json.Marshal(text) // a string always encodes
	spellings[text], spellings[strings.TrimSpace(text)] = true, true
	spellings[quoted[1:len(quoted)-1]], spellings[string(encoded[1:len(encoded)-1])] = true, true
}

// shortValue is the length below which a value is hidden only as a word of its
// own: hiding every "a" would garble the message and give the value away.
const shortValue = 6

// Text returns the text with every value replaced.
func (s Values) Text(text string) string {
	var b strings.Builder
	for i := 0; i < len(text); {
		n := s.valueAt(text, i)
		if n == 0 {
			b.WriteByte(text[i])
			i++
			continue
		}
		b.WriteString(Hidden)
		i += n
	}
	return b.String()
}

func (s Values) valueAt(text string, i int) int {
	for _, value := range s {
		if !strings.HasPrefix(text[i:], value) {
			continue
		}
		before, _ := utf8.DecodeLastRuneInString(text[:i])
		after, _ := utf8.DecodeRuneInString(text[i+len(value):])
		if len(value) >= shortValue || !inWord(before) && !inWord(after) {
			return len(value)
		}
	}
	return 0
}

func inWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// Error returns the error without the values. Only the server's messages can
// quote them; one that does is replaced by an equal error that does not.
func (s Values) Error(err error) error {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return err
	}
	status := refusal.Status()
	clean := status.DeepCopy()
	clean.Message = s.Text(clean.Message)
	if clean.Details != nil {
		for i := range clean.Details.Causes {
			clean.Details.Causes[i].Message = s.Text(clean.Details.Causes[i].Message)
		}
	}
	if reflect.DeepEqual(*clean, status) {
		return err
	}
	return &apierrors.StatusError{ErrStatus: *clean}
}
