package document

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"go.yaml.in/yaml/v3"
)

// ErrLimit marks input that is past one of the limits.
var ErrLimit = errors.New("input is past a limit")

const (
	// MaxBytes bounds all the text that shares a Budget, with aliases expanded.
	MaxBytes = 128 << 20
	// MaxDocuments bounds the documents that share a Budget.
	MaxDocuments = 250_000
	// maxValues bounds the keys, scalars, lists and maps that share a Budget.
	maxValues = 3_000_000
	// maxSeparators bounds a part's syntax tree, which is built before values can be counted.
	maxSeparators = 1_000_000
	maxDepth      = 200
	largePart     = 256 << 10
	// maxExpansion bounds what the aliases of one document stand for.
	maxExpansion = 16 << 20
	// valueWeight is what one value adds to an expansion, besides its text.
	valueWeight = 32
)

// Budget counts input against the limits. Its zero value is ready, and goroutines may share it.
type Budget struct {
	bytes, values, parts atomic.Int64
	// large is held while a large part has a syntax tree, so that memory does not grow with the cores.
	large sync.Mutex
}

// Read returns all that r holds, and counts it.
func (b *Budget) Read(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, max(0, MaxBytes-b.bytes.Load())+1))
	return data, cmp.Or(err, b.SpendBytes(len(data)))
}

// SpendBytes counts text that was read.
func (b *Budget) SpendBytes(n int) error {
	if b.bytes.Add(int64(n)) > MaxBytes {
		return fmt.Errorf("%w: more than %d MiB in all", ErrLimit, MaxBytes>>20)
	}
	return nil
}

func (b *Budget) spendValues(n int) error {
	if b.values.Add(int64(n)) > maxValues {
		return fmt.Errorf("%w: more than %d values in all", ErrLimit, maxValues)
	}
	return nil
}

func checkSize(text string) *Error {
	if len(text) <= maxSeparators {
		return nil
	}
	n := 0
	for _, separator := range []string{",", ":", "[", "{", "?", "- ", "-\t", "-\n"} {
		n += strings.Count(text, separator)
	}
	if n > maxSeparators {
		return errorAt(1, "%w: one document has more than %d separators (commas, colons, brackets and dashes); split it with ---",
			ErrLimit, maxSeparators)
	}
	return nil
}

func tooDeep(line int) *Error {
	return errorAt(line, "%w: nested more than %d levels deep", ErrLimit, maxDepth)
}

// spendTree counts a document as it will be with its aliases expanded, without expanding them.
func (b *Budget) spendTree(root *yaml.Node) *Error {
	var m measurer
	total, fault := m.measure(root)
	if fault != nil {
		return fault
	}
	if err := b.SpendBytes(m.expansion); err != nil {
		return &Error{Line: root.Line, Err: err}
	}
	if err := b.spendValues(total.values); err != nil {
		return &Error{Line: root.Line, Err: err}
	}
	return nil
}

type size struct{ values, bytes int }

type measurer struct {
	anchors   map[*yaml.Node]size // those whose end has been reached
	expansion int
}

func (m *measurer) measure(n *yaml.Node) (size, *Error) {
	if n.Kind == yaml.AliasNode {
		target, ended := m.anchors[n.Alias]
		if !ended {
			return size{}, errorAt(n.Line, "an alias (*) stands inside its own anchor, or in another document")
		}
		if m.expansion += target.bytes; m.expansion > maxExpansion {
			return size{}, errorAt(n.Line, "%w: aliases expand to more than %d MiB in one document", ErrLimit, maxExpansion>>20)
		}
		return target, nil
	}
	total := size{values: 1, bytes: len(n.Value) + valueWeight}
	for _, child := range n.Content {
		part, err := m.measure(child)
		if err != nil {
			return size{}, err
		}
		total.values += part.values
		total.bytes += part.bytes
	}
	if n.Anchor != "" {
		if m.anchors == nil {
			m.anchors = map[*yaml.Node]size{}
		}
		m.anchors[n] = total
	}
	return total, nil
}
