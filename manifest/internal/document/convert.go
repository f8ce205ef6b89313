package document

import (
	"maps"
	"reflect"
	"strconv"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"
)

// convert turns a syntax tree that has been measured into values. Each alias gets a copy of its own.
func convert(n *yaml.Node, depth int) (any, *Error) {
	n = followAlias(n)
	switch {
	case n.Kind == yaml.ScalarNode:
		return scalar(n)
	case depth >= maxDepth:
		return nil, tooDeep(n.Line)
	case n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!map" && n.Tag != "!!seq":
		return nil, &Error{Line: n.Line, Err: errUnknownTag}
	case n.Kind == yaml.MappingNode:
		return mapping(n, depth)
	}
	list := make([]any, len(n.Content))
	for i, item := range n.Content {
		var err *Error
		if list[i], err = convert(item, depth+1); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func scalar(n *yaml.Node) (any, *Error) {
	var value any
	switch {
	case n.Style&yaml.TaggedStyle != 0:
		var err error
		if value, err = resolveTagged(n.Tag, n.Value); err != nil {
			return nil, &Error{Line: n.Line, Err: err}
		}
	case n.Style != 0:
		return n.Value, nil
	case n.Anchor != "" && n.Value == "":
		return nil, errorAt(n.Line, "an anchor (&) with no value; quote text that starts with &")
	default:
		value = resolve(n.Value)
	}
	if !finite(value) {
		return nil, errorAt(n.Line, "Kubernetes has no infinity or NaN; quote the value if it is text")
	}
	return value, nil
}

func mapping(n *yaml.Node, depth int) (any, *Error) {
	fields := make(map[string]any, len(n.Content)/2)
	var merged map[string]bool // keys that so far come only from a merge
	for i := 0; i+1 < len(n.Content); i += 2 {
		keyNode := n.Content[i]
		key, err := keyText(keyNode)
		if err != nil {
			return nil, err
		}
		value, err := convert(n.Content[i+1], depth+1)
		if err != nil {
			return nil, err
		}
		if isMerge(keyNode) {
			if merged == nil {
				merged = map[string]bool{}
			}
			if err := merge(fields, merged, value, keyNode.Line); err != nil {
				return nil, err
			}
			continue
		}
		if first, taken := fields[key]; taken && !merged[key] && !reflect.DeepEqual(first, value) {
			return nil, duplicate(key, keyNode.Line, depth)
		}
		delete(merged, key)
		fields[key] = value
	}
	return fields, nil
}

func duplicate(key string, line, depth int) *Error {
	if depth == 0 && (key == "apiVersion" || key == "kind" || key == "metadata") {
		return errorAt(line, "duplicate key %q; is a --- missing between two objects?", key)
	}
	return errorAt(line, "duplicate key %s, with another value", quoteKey(key))
}

// DataKeyRule says in words what [IsDataKey] checks.
const DataKeyRule = "may have only letters, digits, '-', '_' and '.'"

// IsDataKey reports whether a Secret or a ConfigMap can have that key.
func IsDataKey(key string) bool { return len(validation.IsConfigMapKey(key)) == 0 }

// quoteKey leaves out a key that looks like none, since it may be a value that has slipped into its place.
func quoteKey(key string) string {
	if IsDataKey(key) || len(validation.IsQualifiedName(key)) == 0 {
		return strconv.Quote(key)
	}
	return "on this line"
}

func isMerge(key *yaml.Node) bool {
	return key.Kind == yaml.ScalarNode && key.Value == "<<" && key.Tag == "!!merge"
}

func merge(fields map[string]any, merged map[string]bool, from any, line int) *Error {
	sources, ok := from.([]any)
	if !ok {
		sources = []any{from}
	}
	// Of several sources the first wins.
	combined := map[string]any{}
	for i := range sources {
		source, ok := sources[len(sources)-1-i].(map[string]any)
		if !ok {
			return errorAt(line, "a merge key (<<) takes a map or a list of maps")
		}
		maps.Copy(combined, source)
	}
	var disputed *string
	for key, value := range combined {
		own, taken := fields[key]
		if !taken || merged[key] {
			fields[key], merged[key] = value, true
		} else if !reflect.DeepEqual(own, value) && (disputed == nil || key < *disputed) {
			disputed = &key
		}
	}
	if disputed != nil {
		return errorAt(line, "key %s is set both above this merge key (<<) and by it, and tools disagree on which wins; put << first", quoteKey(*disputed))
	}
	return nil
}

func keyText(n *yaml.Node) (string, *Error) {
	line := n.Line
	n = followAlias(n)
	switch {
	case n.Kind == yaml.MappingNode && n.Style&yaml.FlowStyle != 0:
		// YAML reads {{ x }} as a map whose key is a map.
		return "", &Error{Line: line, Err: errTemplate}
	case n.Kind != yaml.ScalarNode:
		return "", errorAt(line, "a key must be text, not a list or a map")
	case n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str" && !isMerge(n):
		return "", errorAt(line, "a key must be text, without a tag (!)")
	case n.Style == 0:
		if err := checkPlainKey(n.Value); err != nil {
			return "", &Error{Line: line, Err: err}
		}
	}
	return n.Value, nil
}
