package decrypted

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// shortest is the length from which a value is looked for inside other text. A shorter one is there by chance too often.
const shortest = 4

// Search finds decrypted values that a template or a patch has put into objects, or that a message quotes.
type Search struct {
	whole sets.Set[string]
	// parts has each value as it is, quoted and encoded, and its lines, which a template may indent. The longest are first.
	parts []string
}

// NewSearch returns a search for the values.
func NewSearch(values []string) Search {
	s := Search{whole: sets.New(values...).Delete("", "true", "false")}
	parts := sets.New[string]()
	for value := range s.whole {
		if len(value) < shortest {
			continue
		}
		// A template prints a large number with an exponent.
		if number, err := strconv.ParseFloat(value, 64); err == nil && len(fmt.Sprint(number)) >= shortest {
			parts.Insert(fmt.Sprint(number))
		}
		asJSON, _ := json.Marshal(value) // A string always can be.
		asGo := strconv.Quote(value)
		parts.Insert(value, string(asJSON[1:len(asJSON)-1]), asGo[1:len(asGo)-1], strings.ReplaceAll(value, "'", "''"),
			base64.StdEncoding.EncodeToString([]byte(value)))
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= shortest {
				parts.Insert(line)
			}
		}
	}
	s.parts = slices.SortedFunc(slices.Values(parts.UnsortedList()), func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	return s
}

// Note notes the fields of an object that hold one of the values. It notes all of a Secret's data, since that is
// where a template puts what it has computed from them.
func (s Search) Note(object map[string]any) {
	if s.whole.Len() == 0 {
		return
	}
	secret := object["kind"] == "Secret" && object["apiVersion"] == "v1"
	var fields []string
	Walk(object, nil, func(keys []string, value any) {
		if secret && (keys[0] == "data" || keys[0] == "stringData") || s.finds(value) {
			fields = append(fields, Field(keys))
		}
	})
	Note(object, fields...)
}

func (s Search) finds(value any) bool {
	text, isText := value.(string)
	if !isText {
		text = Text(value)
		return len(text) >= shortest && s.whole.Has(text)
	}
	if s.whole.Has(text) || s.inside(text) {
		return true
	}
	decoded, err := base64.StdEncoding.DecodeString(text)
	return err == nil && (s.whole.Has(string(decoded)) || s.inside(string(decoded)))
}

func (s Search) inside(text string) bool {
	return slices.ContainsFunc(s.parts, func(part string) bool { return strings.Contains(text, part) })
}

// Hide returns a message without the values. A short value is hidden only where it stands as a word.
func (s Search) Hide(message string) string {
	var pairs []string
	for _, part := range s.parts {
		pairs = append(pairs, part, Hidden)
	}
	message = strings.NewReplacer(pairs...).Replace(message)
	for _, value := range sets.List(s.whole) {
		if len(value) < shortest && strings.Contains(message, value) {
			if word, err := regexp.Compile(`(^|[\s"'])` + regexp.QuoteMeta(value) + `($|[\s"':,])`); err == nil {
				message = word.ReplaceAllString(message, "${1}"+Hidden+"${2}")
			}
		}
	}
	return message
}

// Within returns those of the values that a tree still holds, as text or as a number.
func Within(tree map[string]any, values []string) []string {
	held := sets.New[string]()
	Walk(tree, nil, func(_ []string, value any) { held.Insert(Text(value)) })
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !held.Has(value) })
}

// Text writes a scalar as a file would. Helm reads every number as a fraction, which must not get an exponent.
func Text(value any) string {
	if number, ok := value.(float64); ok {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}
