// Package generate makes the Applications of an Argo CD ApplicationSet.
package generate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/child"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// maxGenerated bounds the parameters that the generators of one set yield.
const maxGenerated = 100_000

// parameters fill in a template. Those for Go's templates are nested, and the others flat text.
type parameters = map[string]any

// Open returns the files of a git repository at a revision.
type Open func(url, revision string) (fs.FS, error)

type generating struct {
	*templates
	open      Open
	generated int
	// outer has the parameters of the first generator of a matrix, while the second runs.
	outer parameters
}

// Applications returns the metadata and the spec of each application.
func Applications(ctx context.Context, set *spec.ApplicationSet, open Open) (all []map[string]any, err error) {
	ctx, stop := child.WithPool(ctx)
	defer stop()
	g := &generating{templates: newTemplates(ctx, set), open: open}
	for i, text := range set.Generators {
		found, own, err := g.run(text, fmt.Sprintf("spec.generators[%d]", i), 0)
		if err != nil {
			return nil, err
		}
		template := spec.Merge(set.Template, withoutEmpty(own))
		for _, with := range found {
			app, err := g.application(template, set.TemplatePatch, with)
			if err != nil {
				return nil, err
			}
			all = append(all, app)
		}
	}
	return all, nil
}

// withoutEmpty drops the fields of a generator's template that are there only because Argo CD's schema demands them.
func withoutEmpty(fields map[string]any) map[string]any {
	kept := map[string]any{}
	for key, value := range fields {
		if inner, isMap := value.(map[string]any); isMap {
			if inner = withoutEmpty(inner); len(inner) > 0 || key == "automated" {
				kept[key] = inner
			}
		} else if value != nil && value != "" {
			kept[key] = value
		}
	}
	return kept
}

func (g *generating) application(template map[string]any, patch string, with parameters) (map[string]any, error) {
	filled, err := g.fill(template, with)
	if err != nil {
		return nil, fmt.Errorf("spec.template: %w", err)
	}
	app, _ := filled.(map[string]any)
	if patch != "" {
		var changes map[string]any
		text, err := g.text(patch, with)
		if err == nil {
			err = yaml.Unmarshal([]byte(text), &changes)
		}
		if err != nil {
			return nil, fmt.Errorf("spec.templatePatch: %w", err)
		}
		delete(nested.Map(changes, "spec"), "project") // A patch cannot leave the project.
		app = spec.Merge(app, changes)
	}
	if nested.Text(app, "metadata", "name") == "" {
		return nil, errors.New("spec.template.metadata.name is missing or empty")
	}
	return app, nil
}

// run returns what a generator yields, and its own template.
func (g *generating) run(text json.RawMessage, at string, depth int) (found []parameters, template map[string]any, err error) {
	var generator spec.Generator
	if err := spec.Decode(text, at, &generator); err != nil {
		return nil, nil, err
	}
	switch list, git, matrix := generator.List, generator.Git, generator.Matrix; {
	case list != nil && git == nil && matrix == nil:
		found, err = g.list(list.Elements, list.ElementsYAML)
		template = list.Template
	case git != nil && list == nil && matrix == nil:
		found, err = g.git(git)
		template = git.Template
	case matrix != nil && list == nil && git == nil && depth < 2:
		if found, err = g.matrix(matrix.Generators, at+".matrix.generators", depth); err != nil {
			return nil, nil, err
		}
		template = matrix.Template
	default:
		err = errors.New("there must be exactly one of list, git and matrix, and a matrix may be nested only once")
	}
	if err == nil && generator.Selector != nil {
		var selector labels.Selector
		if selector, err = metav1.LabelSelectorAsSelector(generator.Selector); err == nil {
			found = slices.DeleteFunc(found, func(p parameters) bool { return !selector.Matches(labels.Set(flatten(p))) })
		}
	}
	if err = cmp.Or(err, g.count(len(found))); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", at, err)
	}
	return found, template, nil
}

func (g *generating) count(n int) error {
	if g.generated += n; g.generated > maxGenerated {
		return fmt.Errorf("%w: the generators yield more than %d sets of parameters", manifest.ErrLimit, maxGenerated)
	}
	return nil
}

func (g *generating) list(elements []map[string]any, inYAML string) (found []parameters, err error) {
	for i, element := range elements {
		if g.goStyle {
			found = append(found, element)
			continue
		}
		flat := maps.Clone(element)
		delete(flat, "values")
		for key, value := range nested.Map(element, "values") {
			flat["values."+key] = value
		}
		for _, key := range slices.Sorted(maps.Keys(flat)) {
			if _, isText := flat[key].(string); !isText {
				return nil, fmt.Errorf("list.elements[%d].%s must be text, since spec.goTemplate is not set", i, key)
			}
		}
		found = append(found, flat)
	}
	var more []parameters
	if err := yaml.Unmarshal([]byte(inYAML), &more); err != nil {
		return nil, fmt.Errorf("list.elementsYaml: %w", err)
	}
	return append(found, more...), nil
}

// matrix combines each result of the first generator with each of the second, which may use the first's parameters.
func (g *generating) matrix(generators []json.RawMessage, at string, depth int) (found []parameters, err error) {
	if len(generators) != 2 {
		return nil, fmt.Errorf("%s must have exactly two generators", at)
	}
	firsts, _, err := g.run(generators[0], at+"[0]", depth+1)
	if err != nil {
		return nil, err
	}
	var second map[string]any
	if err := spec.Decode(generators[1], at+"[1]", &second); err != nil {
		return nil, err
	}
	// The values of a git generator may also use its own parameters, so they are filled in later.
	values := nested.Map(second, "git")["values"]
	delete(nested.Map(second, "git"), "values")
	for _, first := range firsts {
		filled, err := g.fill(second, first)
		if err != nil {
			return nil, fmt.Errorf("%s[1]: %w", at, err)
		}
		fields, _ := filled.(map[string]any)
		if values != nil {
			nested.Map(fields, "git")["values"] = values
		}
		text, err := json.Marshal(fields)
		if err != nil {
			return nil, err
		}
		outer := g.outer
		g.outer = spec.Merge(first, outer)
		seconds, _, err := g.run(text, at+"[1]", depth+1)
		if g.outer = outer; err != nil {
			return nil, err
		}
		for _, other := range seconds {
			for key, value := range first {
				if theirs, both := other[key]; both && !g.goStyle && fmt.Sprint(theirs) != fmt.Sprint(value) {
					return nil, fmt.Errorf("%s: both generators set the parameter %s, to different values", at, key)
				}
			}
			found = append(found, spec.Merge(other, first))
		}
	}
	return found, nil
}

// flatten names each value by its keys and indexes, as in "a.0.b".
func flatten(fields map[string]any) map[string]string {
	flat := map[string]string{}
	var visit func(keys []string, value any)
	visit = func(keys []string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, item := range value {
				visit(append(keys, key), item)
			}
		case []any:
			for i, item := range value {
				visit(append(keys, strconv.Itoa(i)), item)
			}
		default:
			flat[strings.Join(keys, ".")] = fmt.Sprint(value)
		}
	}
	visit(nil, fields)
	return flat
}
