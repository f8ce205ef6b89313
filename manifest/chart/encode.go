package chart

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

// bytesKey is the one key of a JSON object that stands for a string which is not UTF-8, such as a keystore's content.
const bytesKey = "\x00bytes"

// EncodeValues returns values as JSON from which [DecodeValues] gets the very same back. Plain JSON
// would lose what templates can tell apart: Helm reads 1000000 in a file as a float, which prints as 1e+06,
// and in a setting as an integer. The same values give the same bytes.
func EncodeValues(values map[string]any) ([]byte, error) {
	marked, err := mark(values, 0)
	if err != nil {
		return nil, fmt.Errorf("the values cannot be given to a chart: %w", err)
	}
	return json.Marshal(marked)
}

// DecodeValues is the reverse of [EncodeValues].
func DecodeValues(data []byte) (map[string]any, error) {
	values := map[string]any{}
	if err := kjson.Unmarshal(data, &values); err != nil {
		return nil, errors.New("the stored values are not a JSON object")
	}
	for key, value := range values {
		values[key] = unmark(value)
	}
	return values, nil
}

func copyValues(values map[string]any) (map[string]any, error) {
	data, err := EncodeValues(values)
	if err != nil {
		return nil, err
	}
	return DecodeValues(data)
}

func mark(value any, depth int) (_ any, err error) {
	const maxDepth = 1000
	if depth > maxDepth {
		return nil, fmt.Errorf("they are nested more than %d levels deep", maxDepth)
	}
	switch value := value.(type) {
	case map[string]any:
		marked := make(map[string]any, len(value))
		for key, item := range value {
			if marked[key], err = mark(item, depth+1); err != nil {
				return nil, err
			}
		}
		return marked, nil
	case []any:
		marked := make([]any, len(value))
		for i, item := range value {
			if marked[i], err = mark(item, depth+1); err != nil {
				return nil, err
			}
		}
		return marked, nil
	case float64:
		text, err := json.Marshal(value)
		if !strings.ContainsAny(string(text), ".e") {
			text = append(text, ".0"...)
		}
		return json.Number(text), err
	case string:
		if !utf8.ValidString(value) {
			return map[string]any{bytesKey: []byte(value)}, nil
		}
	}
	return value, nil
}

func unmark(value any) any {
	switch value := value.(type) {
	case map[string]any:
		if encoded, ok := value[bytesKey].(string); ok {
			data, _ := base64.StdEncoding.DecodeString(encoded)
			return string(data)
		}
		for key, item := range value {
			value[key] = unmark(item)
		}
	case []any:
		for i, item := range value {
			value[i] = unmark(item)
		}
	}
	return value
}
