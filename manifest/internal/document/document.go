// Package document reads YAML and JSON text into the values that kubectl would
// send for it, with line numbers, and refuses text whose meaning is in doubt.
//
// Its errors name keys but never quote values, since those may be a Secret's.
package document

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Error is a fault at a line of the text.
type Error struct {
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

func errorAt(line int, format string, args ...any) *Error {
	return &Error{Line: line, Err: fmt.Errorf(format, args...)}
}

// Document is one YAML document or top-level JSON value.
type Document struct {
	// Value is made of map[string]any, []any, string, int64, float64, bool and nil.
	Value any
	Line  int
	// ItemLines has the line of each element if Value is a list, or of each element of its "items".
	ItemLines []int
}

// Part is the text between two document markers. Parts can be parsed independently.
// One holds several documents only if they are concatenated JSON values.
type Part struct {
	Text string
	Line int // of the start of Text

	mustBeJSON bool
	root       *yaml.Node // set by [Batch]
}

// Split cuts text from [Decode] at its document markers, and leaves out the parts
// that hold only comments. In a JSON file, faulty JSON is not tried as YAML.
// Any error is an [*Error].
func Split(text string, jsonFile bool, budget *Budget) ([]Part, error) {
	var parts []Part
	start, startLine, content := 0, 1, false
	flush := func(end int) {
		if content {
			parts = append(parts, Part{Text: text[start:end], Line: startLine, mustBeJSON: jsonFile})
		}
		content = false
	}
	offset, number := 0, 0
	for line := range strings.Lines(text) {
		number++
		at := offset
		offset += len(line)
		// Files joined by cat keep their byte-order marks.
		bare := strings.TrimPrefix(line, byteOrderMark)
		if isMarker(bare) {
			if content && budget.parts.Add(1) > MaxDocuments {
				return nil, errorAt(number, "%w: more than %d documents", ErrLimit, MaxDocuments)
			}
			flush(at)
			if !blank(bare[3:]) {
				start, startLine, content = offset-len(bare), number, true
			}
		} else if !content && !blank(bare) && !strings.HasPrefix(bare, "%YAML ") {
			start, startLine, content = offset-len(bare), number, true
		}
	}
	flush(len(text))
	return parts, nil
}

// Empty reports whether text from [Decode] has neither a value nor a comment, as when the program that should write it has failed.
func Empty(text string) bool {
	for word := range strings.FieldsSeq(text) {
		// jq and yq print null for what they do not find.
		if word != "---" && word != "..." && word != "null" {
			return false
		}
	}
	return true
}

func isMarker(line string) bool {
	if !strings.HasPrefix(line, "---") && !strings.HasPrefix(line, "...") {
		return false
	}
	return len(line) == 3 || strings.IndexByte(" \t\n#", line[3]) >= 0
}

func blank(line string) bool {
	line = strings.TrimLeft(line, " \t")
	return line == "" || line[0] == '\n' || line[0] == '#'
}

// Parse returns the part's documents. Any error is an [*Error].
func (p Part) Parse(budget *Budget) ([]Document, error) { return p.parse(budget, func(*yaml.Node) {}) }

// parse calls adjust on each syntax tree before it makes values of it.
func (p Part) parse(budget *Budget, adjust func(root *yaml.Node)) ([]Document, error) {
	docs, err := p.documents(budget, adjust)
	if err != nil {
		err.Line += p.Line - 1
		return nil, err
	}
	return docs, nil
}

// documents does the work of parse. The lines of its errors count from the part's start.
func (p Part) documents(budget *Budget, adjust func(root *yaml.Node)) ([]Document, *Error) {
	if err := checkSize(p.Text); err != nil {
		return nil, err
	}
	if len(p.Text) > largePart {
		budget.large.Lock()
		defer budget.large.Unlock()
		if err := budget.spendValues(0); err != nil {
			return nil, &Error{Line: 1, Err: err}
		}
	}
	roots, err := p.trees()
	if err != nil {
		return nil, err
	}
	docs := make([]Document, 0, len(roots))
	for _, root := range roots {
		if err := budget.spendTree(root); err != nil {
			return nil, err
		}
		adjust(root)
		value, err := convert(root, 0)
		if err != nil {
			return nil, err
		}
		docs = append(docs, Document{Value: value, Line: root.Line + p.Line - 1, ItemLines: itemLines(root, p.Line-1)})
	}
	return docs, nil
}

// trees parses the part into syntax trees, whose lines count from the part's start.
func (p Part) trees() ([]*yaml.Node, *Error) {
	if p.root != nil {
		return []*yaml.Node{p.root}, nil
	}
	text := strings.TrimLeft(p.Text, " \t\n")
	if text == "" || text[0] != '{' && text[0] != '[' {
		return parseYAML(p.Text)
	}
	roots, jsonErr := parseJSON(p.Text)
	// YAML would read a JavaScript comment as part of a key or value.
	if jsonErr == nil || p.mustBeJSON || errors.Is(jsonErr, errJSONComment) || errors.Is(jsonErr, ErrLimit) {
		return roots, jsonErr
	}
	roots, yamlErr := parseYAML(p.Text)
	if yamlErr != nil && strings.HasPrefix(strings.TrimLeft(text, "[{ \t\n"), `"`) {
		return nil, jsonErr
	}
	return roots, yamlErr
}
