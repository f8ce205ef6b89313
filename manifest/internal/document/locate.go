package document

import (
	"fmt"
	"strconv"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Locator finds the lines of fields in a part that parsed without error. It parses the
// part again when first asked, so that nobody else pays for keeping syntax trees.
type Locator struct {
	part  Part
	once  sync.Once
	roots []*yaml.Node
}

// NewLocator returns a Locator for part.
func NewLocator(part Part) *Locator { return &Locator{part: part} }

// Line returns the line of what path names in the part's nth document or, if
// that is not there, of the nearest thing around it. List indexes are decimal.
func (l *Locator) Line(nth int, path []string) int {
	l.once.Do(func() { l.roots, _ = l.part.trees() })
	if nth >= len(l.roots) {
		return l.part.Line
	}
	node := l.roots[nth]
	line := node.Line
	for _, step := range path {
		start, value := child(node, step)
		if value == nil {
			break
		}
		line, node = start.Line, value
	}
	return line + l.part.Line - 1
}

// Spelling returns how the number or boolean at path is written in the part's nth document, such as 1.10 for 1.1.
func (l *Locator) Spelling(nth int, path []string, value any) string {
	l.once.Do(func() { l.roots, _ = l.part.trees() })
	var node *yaml.Node
	if nth < len(l.roots) {
		node = l.roots[nth]
	}
	for i := 0; i < len(path) && node != nil; i++ {
		_, node = child(node, path[i])
	}
	// A repeated key may have led to another value.
	if node != nil && resolve(followAlias(node).Value) == value {
		return followAlias(node).Value
	}
	return fmt.Sprint(value)
}

func followAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// child returns where an entry of n starts (a map's key) and the entry's value.
func child(n *yaml.Node, step string) (start, value *yaml.Node) {
	n = followAlias(n)
	if n.Kind == yaml.SequenceNode {
		if i, err := strconv.Atoi(step); err == nil && 0 <= i && i < len(n.Content) {
			return n.Content[i], n.Content[i]
		}
		return nil, nil
	}
	var sources []*yaml.Node
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		switch {
		case isMerge(key) && followAlias(value).Kind == yaml.SequenceNode:
			sources = append(sources, followAlias(value).Content...)
		case isMerge(key):
			sources = append(sources, value)
		case followAlias(key).Value == step:
			return key, value
		}
	}
	for _, source := range sources {
		if start, value = child(source, step); value != nil {
			return start, value
		}
	}
	return nil, nil
}

func itemLines(root *yaml.Node, offset int) []int {
	list := root
	if root.Kind == yaml.MappingNode {
		_, list = child(root, "items")
	}
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil
	}
	lines := make([]int, len(list.Content))
	for i, item := range list.Content {
		lines[i] = item.Line + offset
	}
	return lines
}
