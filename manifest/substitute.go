package manifest

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/fluxcd/pkg/envsubst"
	"github.com/fluxcd/pkg/envsubst/parse"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest/internal/document"
	"github.com/thole-dev/thole/manifest/internal/textfield"
)

// ErrUndefined marks a ${NAME} that has neither a value nor a default.
var ErrUndefined = errors.New("not defined")

// Variables gives the value of a variable, and reports whether it is defined. Several goroutines may call it at once.
type Variables func(name string) (value string, defined bool)

// VariablesOf returns the variables of a map. A name may have letters, digits and underscores, and may not start with a digit.
func VariablesOf(values map[string]string) (Variables, error) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		const digits, letters = "0123456789", "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
		if name == "" || strings.Trim(name, digits+letters) != "" || strings.Contains(digits, name[:1]) {
			return nil, fmt.Errorf("%q cannot name a variable: use letters, digits and underscores, and no digit first", name)
		}
	}
	return func(name string) (string, bool) {
		value, defined := values[name]
		return value, defined
	}, nil
}

const maxReferences = 100_000

// substitutionSwitch, as a label or an annotation with the value "disabled", keeps an object's text as it is.
const substitutionSwitch = "kustomize.toolkit.fluxcd.io/substitute"

// substitution replaces the variables in one object. Flux does that in the object's YAML as a whole. Here it is done
// value by value, so that a fault has a line, and no value can break or add to the fields around it.
type substitution struct {
	variables Variables
	object    Object
	budget    *document.Budget
	hidden    sets.Set[string]
	errs      []error
}

func (l *loading) substitute(o Object) []error {
	if l.Variables == nil || nested.Text(o.Object, "metadata", "labels", substitutionSwitch) == "disabled" ||
		nested.Text(o.Object, "metadata", "annotations", substitutionSwitch) == "disabled" {
		return nil
	}
	s := substitution{variables: l.Variables, object: o, budget: &l.budget, hidden: decrypted.Fields(o.Object)}
	s.value(o.Object, textfield.ShapeOf(o.Unstructured), nil)
	return s.errs
}

func (s *substitution) value(value any, at *textfield.Shape, path textfield.Path) any {
	switch value := value.(type) {
	case string:
		if text := s.text(value, path); text != value {
			return s.read(value, text, at != nil && at.Text, path)
		}
	case []any:
		for i, item := range value {
			value[i] = s.value(item, at.Inside(""), append(path, textfield.Step{Key: strconv.Itoa(i), IsIndex: true}))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			inner := append(path, textfield.Step{Key: key})
			item, name := s.value(value[key], at.Inside(key), inner), s.text(key, inner)
			delete(value, key)
			if other, taken := value[name]; taken && !reflect.DeepEqual(other, item) {
				s.fail(inner, errors.New("with its variables replaced, the key is the same as another"))
			}
			value[name] = item
		}
	}
	return value
}

func (s *substitution) text(text string, path textfield.Path) string {
	if !strings.Contains(text, "$") {
		return text
	}
	// The parser calls itself for each one inside another.
	if strings.Count(text, "${") > maxReferences {
		s.fail(path, fmt.Errorf("%w: more than %d variables in one value", ErrLimit, maxReferences))
		return text
	}
	tree, err := parse.Parse(text)
	if err != nil {
		s.fail(path, fmt.Errorf("%w; write $${ for a ${ that is meant as text", err))
		return text
	}
	if err := s.budget.SpendBytes(max(s.longest(tree.Root)-len(text), 0)); err != nil {
		s.fail(path, err)
		return text
	}
	var last string
	replaced, err := envsubst.Eval(text, func(name string) (string, bool) {
		last = name
		value, defined := s.variables(name)
		// Flux drops them too: the value of a Secret often ends in one.
		return strings.ReplaceAll(value, "\n", ""), defined
	})
	switch {
	case err == nil:
		return replaced
	case s.isHidden(path):
		s.fail(path, fmt.Errorf("its decrypted value names a variable that is %w", ErrUndefined))
	default:
		s.fail(path, fmt.Errorf("the variable %s is %w", last, ErrUndefined))
	}
	return text
}

// longest bounds the length of what a part of a text becomes, without making it.
func (s *substitution) longest(node parse.Node) (length int) {
	switch node := node.(type) {
	case *parse.TextNode:
		return len(node.Value)
	case *parse.ListNode:
		for _, part := range node.Nodes {
			length += s.longest(part)
		}
	case *parse.FuncNode:
		value, _ := s.variables(node.Param)
		length = s.longest(&parse.ListNode{Nodes: node.Args})
		if node.Name == "//" {
			length *= len(value) + 1 // Each character may be replaced.
		}
		length += len(value)
	}
	return min(length, document.MaxBytes+1)
}

// read returns what replaced text means. As in Flux, "replicas: ${N}" becomes a number, and quotes that come from
// a variable keep a value text. Unlike there, a field that can only hold text needs no such quotes.
func (s *substitution) read(original, text string, mustBeText bool, path textfield.Path) any {
	trimmed := strings.TrimSpace(text)
	quoted := len(trimmed) > 1 && (trimmed[0] == '"' || trimmed[0] == '\'') && trimmed[0] == trimmed[len(trimmed)-1]
	if mustBeText && !quoted {
		return text
	}
	// Text that YAML writes in quotes or as a block stays text.
	if written, err := yaml.Marshal(original); err != nil || strings.ContainsAny(string(written[:1]), `"'|>`) {
		return text
	}
	docs, err := document.Part{Text: "value: " + text + "\n", Line: 1}.Parse(s.budget)
	if errors.Is(err, ErrLimit) {
		s.fail(path, errors.Unwrap(err))
	}
	if err != nil || len(docs) != 1 {
		return text
	}
	fields, _ := docs[0].Value.(map[string]any)
	if _, isText := fields["value"].(string); isText && !quoted || strings.Contains(" "+text, " #") && !quoted {
		return text
	}
	return fields["value"]
}

func (s *substitution) isHidden(path textfield.Path) bool {
	keys := slices.DeleteFunc(slices.Clone(path), func(s textfield.Step) bool { return s.IsIndex }).Keys()
	return decrypted.Covers(s.hidden, keys)
}

func (s *substitution) fail(path textfield.Path, err error) {
	s.errs = append(s.errs, errorAt(s.object.Locate(path.Keys()...), "%s %s: %s: %w", s.object.GetKind(), s.object.GetName(), path.Field(), err))
}
