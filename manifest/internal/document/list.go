package document

import (
	"slices"
	"strconv"
	"strings"
)

// Item is a value that stands for one object: a whole document, or an element of a list in it.
type Item struct {
	Value any
	// Path leads from the document to the item, and Line is 0 if only a [Locator] can tell it.
	Path []string
	Line int
}

// Items splits arrays and List kinds, to any depth. A List without proper items is left whole.
func (d Document) Items() []Item { return Item{Value: d.Value, Line: d.Line}.split(nil, d.ItemLines) }

func (it Item) split(all []Item, lines []int) []Item {
	elements, isArray := it.Value.([]any)
	list, _ := it.Value.(map[string]any)
	kind, _ := list["kind"].(string)
	if items, present := list["items"]; present && IsList(list) {
		if elements, isArray = items.([]any); items == nil {
			return all
		}
	}
	if !isArray {
		return append(all, it)
	}
	if list != nil {
		it.Path = append(slices.Clip(it.Path), "items")
	}
	itemKind := strings.TrimSuffix(kind, "List")
	for i, value := range elements {
		// The server leaves the type out of the items of a typed list.
		if fields, ok := value.(map[string]any); ok && itemKind != "" && fields["kind"] == nil && fields["apiVersion"] == nil {
			fields["apiVersion"], fields["kind"] = list["apiVersion"], itemKind
		}
		item := Item{Value: value, Path: append(slices.Clip(it.Path), strconv.Itoa(i))}
		if i < len(lines) {
			item.Line = lines[i]
		}
		all = item.split(all, nil)
	}
	return all
}

// IsList tells a list from a custom resource whose kind happens to end in "List".
func IsList(fields map[string]any) bool {
	kind, _ := fields["kind"].(string)
	_, hasItems := fields["items"]
	return kind == "List" || hasItems && strings.HasSuffix(kind, "List")
}
