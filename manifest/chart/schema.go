package chart

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	textmessage "golang.org/x/text/message"
	helm "helm.sh/helm/v4/pkg/chart/v2"
)

// checkValues holds the values of a chart and of its dependencies to their schemas, with the validator that Helm uses.
// Helm's own check would follow a reference to any file or URL, and quote the values that it refuses.
func (r *rendering) checkValues(c *helm.Chart, values map[string]any, path []string) error {
	var errs []error
	if len(bytes.TrimSpace(c.Schema)) > 0 {
		check := &schemaCheck{rendering: r, node: r.nodeOf(c), path: path}
		errs = append(errs, check.run(values))
	}
	for _, dependency := range c.Dependencies() {
		if own, ok := values[dependency.Name()].(map[string]any); ok {
			errs = append(errs, r.checkValues(dependency, own, append(slices.Clip(path), dependency.Name())))
		}
	}
	return errors.Join(errs...)
}

// schemaCheck is the check of one chart's values.
type schemaCheck struct {
	*rendering
	node *node
	// path leads from the top to the chart's values.
	path []string
	// partial is set once a reference has not been followed.
	partial bool
}

func (s *schemaCheck) run(values map[string]any) error {
	const address = "file:///" + schemaFile
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(s)
	text := s.node.Files[schemaFile]
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		source := s.node.place(schemaFile)
		source.Line = 1 + bytes.Count(text[:syntax.Offset], []byte("\n"))
		return errorAt(source, fmt.Errorf("invalid JSON: %w", syntax))
	}
	schema, err := compiler.Compile(address)
	if err != nil {
		return s.node.errorIn(schemaFile, errors.New(spaces.ReplaceAllString(strings.ReplaceAll(err.Error(), "file:///", ""), " ")))
	}
	violation, ok := errors.AsType[*jsonschema.ValidationError](schema.Validate(values))
	if !ok {
		return nil
	}
	var errs []error
	for _, text := range slices.Compact(slices.Sorted(slices.Values(s.describe(violation)))) {
		errs = append(errs, s.node.errorIn(schemaFile, errors.New(text)))
	}
	return errors.Join(errs...)
}

// Load gives the validator the schema at an address: a file of the chart, a download, or a stand-in.
func (s *schemaCheck) Load(address string) (any, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	switch {
	case parsed.Scheme == "file":
		text, ok := s.node.Files[strings.TrimPrefix(parsed.Path, "/")]
		if !ok {
			return nil, errors.New("the chart has no such file")
		}
		return jsonschema.UnmarshalJSON(bytes.NewReader(text))
	case s.FetchSchemas && (parsed.Scheme == "http" || parsed.Scheme == "https"):
		answer := s.ask(message{Schema: address})
		if answer.Failure != "" {
			return nil, errors.New(answer.Failure)
		}
		return jsonschema.UnmarshalJSON(bytes.NewReader(answer.JSON))
	}
	s.partial = true
	s.warn(s.node.place(schemaFile), "%s is not fetched, so the values that it describes are not checked", shownURL(address))
	return s.standIn(), nil
}

var outsideReference = regexp.MustCompile(`"\$ref"\s*:\s*"[^"#]+#([^"]+)"`)

// standIn returns a schema that accepts anything, also in each part of it that the chart may refer to.
func (s *schemaCheck) standIn() map[string]any {
	schema := map[string]any{}
	for name, text := range s.node.Files {
		if !strings.HasSuffix(name, ".json") {
			continue
		}
		for _, match := range outsideReference.FindAllSubmatch(text, -1) {
			fragment, _ := url.PathUnescape(strings.ReplaceAll(string(match[1]), `\/`, "/"))
			pointer, isPointer := strings.CutPrefix(fragment, "/")
			if !isPointer {
				pointer = "$defs/" + fragment
			}
			part := schema
			for key := range strings.SplitSeq(pointer, "/") {
				key = strings.NewReplacer("~1", "/", "~0", "~").Replace(key)
				next, ok := part[key].(map[string]any)
				if !ok {
					next = map[string]any{}
					part[key] = next
				}
				part = next
			}
			if !isPointer {
				part["$anchor"] = fragment
			}
		}
	}
	return schema
}

// describe returns a sentence for each thing that is wrong, with the key and without the value.
func (s *schemaCheck) describe(violation *jsonschema.ValidationError) []string {
	var causes []string
	for _, cause := range violation.Causes {
		causes = append(causes, s.describe(cause)...)
	}
	key := func(more ...string) string { return keyOf(slices.Concat(s.path, violation.InstanceLocation, more)) }
	each := func(names []string, problem string) (all []string) {
		for _, name := range names {
			all = append(all, key(name)+" "+problem)
		}
		return all
	}
	alternatives := func() []string {
		return []string{key() + " fits none of its alternatives (" + strings.Join(causes, "; ") + ")"}
	}
	var problem string
	switch k := violation.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		return causes
	case *kind.AnyOf:
		return alternatives()
	case *kind.OneOf:
		if len(k.Subschemas) == 0 {
			return alternatives()
		}
		// A stand-in fits everything, so it is no evidence.
		if problem = "fits more than one of its alternatives"; s.partial {
			return nil
		}
	case *kind.Not:
		if problem = "fits what the schema forbids"; s.partial {
			return nil
		}
	case *kind.Required:
		return each(k.Missing, "is required")
	case *kind.AdditionalProperties:
		return each(k.Properties, "is not a value that the chart knows")
	case *kind.FalseSchema:
		problem = "is not allowed"
	case *kind.Type:
		problem = "must be of type " + strings.Join(k.Want, " or ") + ", not " + k.Got
	case *kind.Pattern:
		problem = "must match " + k.Want
	case *kind.Format:
		problem = "must have the format " + k.Want
	case *kind.ContentEncoding:
		problem = "must be encoded as " + k.Want
	case *kind.ContentMediaType:
		problem = "must be " + k.Want
	case *kind.Minimum:
		problem = "must be at least " + decimal(k.Want.Float64())
	case *kind.Maximum:
		problem = "must be at most " + decimal(k.Want.Float64())
	case *kind.ExclusiveMinimum:
		problem = "must be more than " + decimal(k.Want.Float64())
	case *kind.ExclusiveMaximum:
		problem = "must be less than " + decimal(k.Want.Float64())
	case *kind.MultipleOf:
		problem = "must be a multiple of " + decimal(k.Want.Float64())
	default: // The validator's words for the others quote only keys, counts and the schema.
		return []string{key() + ": " + k.LocalizedString(textmessage.NewPrinter(language.English))}
	}
	return []string{key() + " " + problem}
}

func decimal(number float64, _ bool) string { return strconv.FormatFloat(number, 'f', -1, 64) }

// keyOf spells a path as a setting does, such as ingress.hosts[0].name.
func keyOf(path []string) string {
	var key strings.Builder
	for _, step := range path {
		if _, err := strconv.Atoi(step); err == nil {
			key.WriteString("[" + step + "]")
		} else {
			key.WriteString("." + strings.ReplaceAll(step, ".", `\.`))
		}
	}
	return cmp.Or(strings.TrimPrefix(key.String(), "."), "the map of values")
}
