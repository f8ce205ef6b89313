package decrypted

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// shortest is the length from which a value is looked for inside other text. A shorter one is there by chance too often.
	shortest = 4
	// shortestInKey is that for the keys of a map, many of which are plain words.
	shortestInKey = 8
)

// Search finds decrypted values that a template or a patch has put into objects, or that a message quotes.
type Search struct {
	whole sets.Set[string]
	// parts has the forms that the values may take in other text, the longest first, and squeezed has them without layout.
	parts, squeezed []string
}

// NewSearch returns a search for the values.
func NewSearch(values []string) Search {
	s := Search{whole: sets.New(values...).Delete("", "true", "false")}
	parts, squeezed := sets.New[string](), sets.New[string]()
	for value := range s.whole {
		if len(value) < shortest {
			continue
		}
		for _, form := range formsOf(value) {
			if short := squeeze(form); len(short) >= shortest {
				parts.Insert(form)
				squeezed.Insert(short)
			}
		}
	}
	s.parts, s.squeezed = longestFirst(parts), squeezed.UnsortedList()
	return s
}

func longestFirst(texts sets.Set[string]) []string {
	return slices.SortedFunc(maps.Keys(texts), func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
}

// formsOf returns a value as it is, quoted, escaped and encoded, and its lines.
func formsOf(value string) []string {
	asJSON, _ := json.Marshal(value) // A string always can be.
	asGo := strconv.Quote(value)
	forms := []string{
		value, string(asJSON[1 : len(asJSON)-1]), asGo[1 : len(asGo)-1], strings.ReplaceAll(value, "'", "''"),
		url.QueryEscape(value), url.PathEscape(value), strings.ReplaceAll(url.QueryEscape(value), "+", "%20"), html.EscapeString(value),
		base64.StdEncoding.EncodeToString([]byte(value)),
	}
	// Base64 takes three bytes at a time, so within longer text the value has one of three forms, apart from its ends.
	for offset := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString([]byte(strings.Repeat(" ", offset) + value))
		forms = append(forms, encoded[(offset*8+5)/6:(offset+len(value))*8/6])
	}
	// A template prints a large number with an exponent.
	if number, err := strconv.ParseFloat(value, 64); err == nil {
		forms = append(forms, fmt.Sprint(number))
	}
	for line := range strings.Lines(value) {
		forms = append(forms, strings.TrimSpace(line))
	}
	return forms
}

// squeeze drops white space and backslashes, which YAML adds as it folds, indents and quotes a value.
func squeeze(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\\' || unicode.IsSpace(r) {
			return -1
		}
		return r
	}, text)
}

// Note notes the fields of an object that hold one of the values, and the maps that have one in a key. It notes all of
// a Secret's data, since that is where a template puts what it has computed from them.
func (s Search) Note(object map[string]any) {
	if s.whole.Len() == 0 {
		return
	}
	secret := object["kind"] == "Secret" && object["apiVersion"] == "v1"
	var fields []string
	isSecretKey := map[string]bool{}
	Walk(object, nil, func(keys []string, value any) {
		inData := secret && (keys[0] == "data" || keys[0] == "stringData")
		for i := 1; i < len(keys); i++ {
			found, known := isSecretKey[keys[i]]
			if !known {
				found = s.inside(keys[i], shortestInKey)
				isSecretKey[keys[i]] = found
			}
			// The note must not spell the key either.
			if around := Field(keys[:i]); found && around != "metadata" && keys[i] != Annotation {
				if fields = append(fields, around); inData {
					fields = append(fields, "data") // That is where stringData ends up.
				}
				return
			}
		}
		if inData || s.finds(value) {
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
	if s.whole.Has(text) || s.inside(text, shortest) {
		return true
	}
	decoded, err := base64.StdEncoding.DecodeString(text)
	return err == nil && (s.whole.Has(string(decoded)) || s.inside(string(decoded), shortest))
}

func (s Search) inside(text string, least int) bool {
	text = squeeze(text)
	return slices.ContainsFunc(s.squeezed, func(part string) bool { return len(part) >= least && strings.Contains(text, part) })
}

// Hide returns a message without the values. A short value is hidden only where it stands as a word.
func (s Search) Hide(message string) string {
	message = replace(message, s.parts)
	// What is left has been folded, and goes word by word.
	squeezed, words := squeeze(message), sets.New[string]()
	for _, part := range s.parts {
		if strings.Contains(squeezed, squeeze(part)) && !strings.Contains(Hidden, part) {
			words.Insert(strings.Fields(strings.ReplaceAll(part, `\`, " "))...)
		}
	}
	message = replace(message, longestFirst(words))
	for _, value := range sets.List(s.whole) {
		if len(value) < shortest && strings.Contains(message, value) {
			if word, err := regexp.Compile(`(^|[\s"'])` + regexp.QuoteMeta(value) + `($|[\s"':,])`); err == nil {
				message = word.ReplaceAllString(message, "${1}"+Hidden+"${2}")
			}
		}
	}
	return message
}

func replace(message string, texts []string) string {
	pairs := []string{Hidden, Hidden}
	for _, text := range texts {
		pairs = append(pairs, text, Hidden)
	}
	return strings.NewReplacer(pairs...).Replace(message)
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
