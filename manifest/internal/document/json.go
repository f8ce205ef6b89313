package document

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	errJSONComment = errors.New("invalid JSON: it has no comments")
	// quotedCharacter matches what the library's errors quote of the text.
	quotedCharacter = regexp.MustCompile(" '.*'| `.*`")
)

// jsonReader builds the same trees as the YAML parser, which itself rejects some
// valid JSON (surrogate pairs, long keys, several values in a row).
type jsonReader struct {
	text    string
	decoder *json.Decoder
	offset  int // up to which lines are counted
	line    int
}

func parseJSON(text string) ([]*yaml.Node, *Error) {
	r := jsonReader{text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
	r.decoder.UseNumber()
	var roots []*yaml.Node
	for strings.TrimLeft(text[r.offset:], " \t\n") != "" {
		if len(roots) == MaxDocuments {
			return nil, errorAt(r.line, "%w: more than %d documents", ErrLimit, MaxDocuments)
		}
		root, err := r.value(0)
		if err != nil {
			return nil, err
		}
		roots = append(roots, root)
	}
	return roots, nil
}

func (r *jsonReader) token() (json.Token, *Error) {
	token, err := r.decoder.Token()
	end := int(r.decoder.InputOffset())
	r.line += strings.Count(r.text[r.offset:end], "\n")
	r.offset = end
	if err == nil {
		return token, nil
	}
	rest := strings.TrimLeft(r.text[end:], " \t\n")
	if rest == "" || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errorAt(r.line, "invalid JSON: it ends before its brackets and quotes are closed")
	}
	line := r.line + strings.Count(r.text[end:len(r.text)-len(rest)], "\n")
	switch {
	case rest[0] == '/':
		return nil, &Error{Line: line, Err: errJSONComment}
	case strings.HasPrefix(rest, "{{"), rest[0] == '{' && strings.HasSuffix(r.text[:end], "{"):
		return nil, &Error{Line: line, Err: errTemplate}
	case (rest[0] == '}' || rest[0] == ']') && strings.HasSuffix(strings.TrimRight(r.text[:end], " \t\n"), ","):
		return nil, errorAt(line, "invalid JSON: a comma comes before the closing %c", rest[0])
	}
	return nil, errorAt(line, "invalid JSON: %s", quotedCharacter.ReplaceAllString(err.Error(), ""))
}

func (r *jsonReader) value(depth int) (*yaml.Node, *Error) {
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case string:
		node.Style, node.Value = yaml.DoubleQuotedStyle, token
	case json.Number:
		node.Style, node.Tag, node.Value = yaml.TaggedStyle, "!!float", string(token)
		if _, err := token.Int64(); err == nil {
			node.Tag = "!!int"
		}
	case bool:
		node.Value = strconv.FormatBool(token)
	case json.Delim:
		if depth >= maxDepth {
			return nil, tooDeep(r.line)
		}
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.decoder.More() {
			child, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		if _, err := r.token(); err != nil {
			return nil, err
		}
	}
	return node, nil
}
