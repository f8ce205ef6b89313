package chart

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"github.com/thole-dev/thole/internal/wire/decrypted"
)

var (
	// framing matches what Helm and Go put around the places in an error.
	framing = regexp.MustCompile(`^(parse|execution) error (at|in) \(|template: |executing "[^"]*" |error calling (include|tpl):|HELM_ERR_(START|END)`)
	// tplText matches the text that was given to tpl, which Helm quotes whole.
	tplText = regexp.MustCompile(`(error during tpl function execution for|cannot parse template) "(\\.|[^"\\])*"`)
	spaces  = regexp.MustCompile(`\s+`)
	// syntaxMessage matches Helm's for a template that does not parse.
	syntaxMessage = regexp.MustCompile(`^parse error at \((.+?):(\d+)\): (.*)$`)
	// position is what follows the name of a template.
	position = regexp.MustCompile(`^(?::(\d+))?(?::\d+)?\)?:? ?`)
)

// explain turns an error of Helm's engine into one line, which is placed in the template and quotes no value.
func (r *rendering) explain(err error) error {
	text := tplText.ReplaceAllString(r.withWholeCause(err.Error()), "in the text given to tpl")
	text = r.secrets.hide(text, r.isPublic)
	text = strings.TrimSpace(spaces.ReplaceAllString(framing.ReplaceAllString(text, ""), " "))
	// A longer name goes first, since it may end in a shorter one.
	names := slices.SortedFunc(maps.Keys(r.templates), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var shown []string
	for _, name := range names {
		shown = append(shown, name, r.templates[name].source.File)
	}
	toShown := strings.NewReplacer(shown...)
	for _, name := range names {
		if rest, ok := strings.CutPrefix(text, name); ok {
			source, at := r.templates[name].source, position.FindStringSubmatch(rest)
			source.Line, _ = strconv.Atoi(at[1])
			return errorAt(source, errors.New(toShown.Replace(rest[len(at[0]):])))
		}
	}
	return errors.New(toShown.Replace(text))
}

// withWholeCause parses a template again for the cause of a syntax error, of which Helm keeps only what follows the last colon.
func (r *rendering) withWholeCause(message string) string {
	found := syntaxMessage.FindStringSubmatch(message)
	if found == nil {
		return message
	}
	name, line, end := found[1], found[2], found[3]
	tree := &parse.Tree{Name: name, Mode: parse.SkipFuncCheck}
	_, err := tree.Parse(string(r.templates[name].text), "", "", map[string]*parse.Tree{})
	if err != nil && strings.HasPrefix(err.Error(), "template: "+name+":"+line+": ") && strings.HasSuffix(err.Error(), end) {
		return err.Error()
	}
	return message
}

// ownWords are those of the messages of Helm and Go. A value such as the log level "error" must not take them out.
const ownWords = `parse execution error executing template calling include function not defined unexpected nil pointer evaluating interface
	wrong type for value expected string float64 int64 bool range can't iterate over evaluate field given text invalid argument index`

// isPublic reports whether any message may have the text, or the templates themselves do, so that it is no secret.
func (r *rendering) isPublic(text string) bool {
	if strings.Contains(ownWords, text) {
		return true
	}
	for name, template := range r.templates {
		if strings.Contains(name, text) || bytes.Contains(template.text, []byte(text)) {
			return true
		}
	}
	return false
}

// secrets maps each text that a message must not quote to what stands in its place. Any value may be a password.
type secrets map[string]string

func (s secrets) add(text, standIn string) {
	// Shorter ones are more often a part of the message than of a secret.
	const shortest = 4
	quoted := strconv.Quote(text)
	if len(text) < shortest {
		return
	}
	for _, form := range []string{text, quoted[1 : len(quoted)-1], base64.StdEncoding.EncodeToString([]byte(text))} {
		if known, ok := s[form]; !ok || standIn < known {
			s[form] = standIn
		}
	}
}

func (s secrets) addValues(value any, path string) {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			s.addValues(item, strings.TrimPrefix(path+"."+key, "."))
		}
	case []any:
		for i, item := range value {
			s.addValues(item, fmt.Sprintf("%s[%d]", path, i))
		}
	case string, int64, float64:
		s.add(fmt.Sprint(value), "(the value of "+path+")")
		s.add(decrypted.Text(value), "(the value of "+path+")")
	}
}

// addSecrets takes a Secret, or a list of them.
func (s secrets) addSecrets(object map[string]any) {
	data, _ := object["data"].(map[string]any)
	for _, value := range data {
		if plain, err := base64.StdEncoding.DecodeString(fmt.Sprint(value)); err == nil {
			s.add(string(plain), "(a Secret's value)")
		}
	}
	items, _ := object["items"].([]any)
	for _, item := range items {
		if item, ok := item.(map[string]any); ok {
			s.addSecrets(item)
		}
	}
}

func (s secrets) hide(message string, isPublic func(string) bool) string {
	var found []string
	for text := range s {
		if strings.Contains(message, text) && !isPublic(text) {
			found = append(found, text)
		}
	}
	slices.SortFunc(found, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	var pairs []string
	for _, text := range found {
		pairs = append(pairs, text, s[text])
	}
	return strings.NewReplacer(pairs...).Replace(message)
}
