// Package yamltext gets JSON through Kubernetes' YAML parser unchanged. That parser turns U+0085
// into a space, and refuses other characters that JSON leaves as they are, such as U+007F.
package yamltext

import (
	"bytes"
	"encoding/json"
	"fmt"

	"sigs.k8s.io/yaml"
)

func misread(c rune) bool {
	return 0x7f <= c && c <= 0x9f || c == 0x2028 || c == 0x2029 || c == 0xfeff || c == 0xfffe || c == 0xffff
}

// Escape writes those characters as escapes. Text that is not JSON is returned as it is.
func Escape(text []byte) []byte {
	if !bytes.ContainsFunc(text, misread) || !json.Valid(text) {
		return text
	}
	var escaped bytes.Buffer
	for _, c := range string(text) {
		if misread(c) {
			fmt.Fprintf(&escaped, `\u%04x`, c)
		} else {
			escaped.WriteRune(c)
		}
	}
	return escaped.Bytes()
}

// Marshal is [yaml.Marshal], which also goes through JSON, with those characters kept.
func Marshal(value any) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(Escape(text))
}
