package generate

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/yamltext"
	"github.com/thole-dev/thole/manifest"
)

// maxText bounds all the text that the templates of one set give.
const maxText = 64 << 20

var errTooLong = fmt.Errorf("%w: the templates give more than %d MiB of text", manifest.ErrLimit, maxText>>20)

// templates fills in text, in one of Argo CD's two styles.
type templates struct {
	ctx     context.Context
	goStyle bool
	options []string
	written int
	// apart is set in the second process, and took is the time spent on that.
	apart bool
	took  time.Duration
	out   strings.Builder
}

func newTemplates(ctx context.Context, set *spec.ApplicationSet) *templates {
	return &templates{ctx: ctx, goStyle: set.GoTemplate, options: set.GoTemplateOptions}
}

// fill returns a copy of a value with its texts and keys filled in.
func (t *templates) fill(value any, with parameters) (_ any, err error) {
	if t.goStyle && !t.apart {
		return t.fillApart(value, with)
	}
	switch value := value.(type) {
	case string:
		return t.text(value, with)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			if items[i], err = t.fill(item, with); err != nil {
				return nil, err
			}
		}
		return items, nil
	case map[string]any:
		fields := make(map[string]any, len(value))
		for key, item := range value {
			if key, err = t.text(key, with); err != nil {
				return nil, err
			}
			if fields[key], err = t.fill(item, with); err != nil {
				return nil, err
			}
		}
		return fields, nil
	}
	return value, nil
}

var placeholder = regexp.MustCompile(`(?s)\{\{.*?\}\}`)

func (t *templates) text(text string, with parameters) (string, error) {
	if !strings.Contains(text, "{{") {
		return text, t.spend(len(text))
	}
	if !t.goStyle {
		var err error
		// A name that is no parameter stays as it is: it may be meant for a chart.
		text = placeholder.ReplaceAllStringFunc(text, func(tag string) string {
			if value, ok := with[strings.TrimSpace(tag[2:len(tag)-2])].(string); ok && err == nil {
				err = t.spend(len(value))
				return value
			}
			return tag
		})
		return text, err
	}
	if !t.apart {
		filled, err := t.fillApart(text, with)
		text, _ = filled.(string)
		return text, err
	}
	made, err := parsedTexts.get(text, t.options)
	if err != nil {
		return "", err
	}
	t.out.Reset()
	err = made.Execute(t, with)
	return t.out.String(), err
}

func (t *templates) spend(n int) error {
	if t.written += n; t.written > maxText {
		return errTooLong
	}
	return context.Cause(t.ctx)
}

// Write takes a template's output.
func (t *templates) Write(p []byte) (int, error) {
	if err := t.spend(len(p)); err != nil {
		return 0, err
	}
	return t.out.Write(p)
}

// parsedTexts is of the second process, which has one job at a time, and one for each application.
var parsedTexts parsed

// parsed keeps the templates of the latest texts.
type parsed struct {
	byText map[string]*template.Template
	size   int
}

func (p *parsed) get(text string, options []string) (*template.Template, error) {
	// A template takes about that many bytes for its functions.
	const overhead, most = 32 << 10, 16 << 20
	key := fmt.Sprint(options, text)
	if known := p.byText[key]; known != nil {
		return known, nil
	}
	made, err := template.New("text").Funcs(functions()).Option(options...).Parse(text)
	if err != nil {
		return nil, err
	}
	if p.size += overhead + len(text); p.byText == nil || p.size > most {
		p.byText, p.size = map[string]*template.Template{}, overhead+len(text)
	}
	p.byText[key] = made
	return made, nil
}

// functions are Sprig's, without those that read the environment or the network, and Argo CD's own.
func functions() template.FuncMap {
	all := sprig.TxtFuncMap()
	for _, name := range []string{"env", "expandenv", "getHostByName"} {
		delete(all, name)
	}
	all["normalize"], all["slugify"] = normalize, slugify
	all["toYaml"] = func(value any) (string, error) {
		text, err := yamltext.Marshal(value)
		return strings.TrimSuffix(string(text), "\n"), err
	}
	all["fromYaml"] = func(text string) (fields map[string]any, err error) {
		err = yaml.Unmarshal([]byte(text), &fields)
		return fields, err
	}
	all["fromYamlArray"] = func(text string) (items []any, err error) {
		err = yaml.Unmarshal([]byte(text), &items)
		return items, err
	}
	return all
}

var notInName = regexp.MustCompile(`[^a-z0-9.-]`)

// normalize makes text fit to be a name.
func normalize(text string) string {
	name := notInName.ReplaceAllString(strings.ToLower(text), "-")
	return strings.Trim(name[:min(len(name), 253)], "-.")
}

// slugify takes a text, after an optional greatest length and an optional switch for cutting between words.
func slugify(args ...any) (string, error) {
	length, betweenWords, text, ok := 50, true, "", len(args) > 0 && len(args) <= 3
	for i, arg := range args {
		var fits bool
		switch {
		case i == len(args)-1:
			text, fits = arg.(string)
		case i == 0:
			length, fits = arg.(int)
		default:
			betweenWords, fits = arg.(bool)
		}
		ok = ok && fits
	}
	if !ok {
		return "", errors.New("the arguments must be [LENGTH [BETWEEN-WORDS]] TEXT")
	}
	slug := strings.Join(strings.FieldsFunc(normalize(text), func(r rune) bool { return r == '-' || r == '.' }), "-")
	if length <= 0 || len(slug) <= length {
		return slug, nil
	}
	if i := strings.LastIndex(slug[:length+1], "-"); betweenWords && i > 0 {
		return slug[:i], nil
	}
	return slug[:length], nil
}
