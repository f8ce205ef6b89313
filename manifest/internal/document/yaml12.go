package document

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ParseYAML12 is like [Part.Parse], but takes yes, no, on and off for text, as YAML 1.2 and kustomize do.
// It also reports whether the part is simple: one YAML document that kustomize reads to the same values.
func (p Part) ParseYAML12(budget *Budget) (docs []Document, simple bool, err error) {
	simple = !isMarker(p.Text[:min(4, len(p.Text))]) && !json.Valid([]byte(p.Text))
	docs, err = p.parse(budget, func(root *yaml.Node) { simple = toYAML12(root) && simple })
	return docs, simple && len(docs) == 1, err
}

// toYAML12 quotes the booleans of YAML 1.1. It reports false if a key is repeated or is not text, or if a value needs [Mask].
func toYAML12(n *yaml.Node) (simple bool) {
	if n.Kind == yaml.ScalarNode {
		if _, isBool := resolve(n.Value).(bool); isBool && n.Style == 0 && n.Tag == "!!str" {
			n.Style = yaml.DoubleQuotedStyle
		}
		return !strings.ContainsFunc(n.Value, NeedsMask)
	}
	simple = true
	keys := map[string]bool{}
	for i, child := range n.Content {
		simple = toYAML12(child) && simple
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			simple = simple && !keys[child.Value] && (child.Tag == "!!str" || isMerge(child))
			keys[child.Value] = true
		}
	}
	return simple
}
