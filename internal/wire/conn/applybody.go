package conn

import (
	"bytes"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
)

// body returns what is sent for the request. The server reads an apply patch as YAML even if it is JSON. Its parser
// turns U+0085 into a space and refuses other characters that JSON leaves as they are, so those go as escapes.
func (r Request) body() []byte {
	misread := func(c rune) bool {
		return 0x7f <= c && c <= 0x9f || c == 0x2028 || c == 0x2029 || c == 0xfeff || c == 0xfffe || c == 0xffff
	}
	if r.contentType() != string(types.ApplyPatchType) || !bytes.ContainsFunc(r.Body, misread) || !json.Valid(r.Body) {
		return r.Body
	}
	var escaped bytes.Buffer
	for _, c := range string(r.Body) {
		if misread(c) {
			fmt.Fprintf(&escaped, `\u%04x`, c)
		} else {
			escaped.WriteRune(c)
		}
	}
	return escaped.Bytes()
}
