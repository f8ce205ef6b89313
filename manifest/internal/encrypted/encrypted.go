// Package encrypted recognizes what SOPS has encrypted, without linking it.
package encrypted

import (
	"bytes"
	"regexp"
	"strings"
	"sync"

	"github.com/thole-dev/thole/internal/wire/nested"
)

// Prefix starts each encrypted value.
const Prefix = "ENC[AES256_GCM,data:"

// Value reports whether the text is one encrypted value.
func Value(text string) bool {
	return strings.HasPrefix(text, Prefix) && strings.HasSuffix(text, "]") && strings.Contains(text, ",iv:") && !strings.ContainsAny(text, " \n")
}

// Object reports whether an object has the section that SOPS adds.
func Object(object map[string]any) bool { return nested.Text(object, "sops", "mac") != "" }

// mac matches the checksum that ends every file, in YAML, JSON, dotenv and INI.
var mac = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(^|[\s{,])("mac"|mac|sops_mac)\s*[:=]\s*["']?ENC\[AES256_GCM,`)
})

// File reports whether the content may be a whole encrypted file.
func File(content []byte) bool {
	return bytes.Contains(content, []byte(Prefix)) && mac().Match(content)
}

// ForItsController reports whether an object is meant to reach the cluster encrypted: it is of a kind that an operator
// decrypts, or has Flux's mark. No mark makes sense of a Secret with a "sops" field, which the server would drop.
func ForItsController(object map[string]any) bool {
	kind := nested.Text(object, "kind")
	if kind == "Secret" && Object(object) {
		return false
	}
	return strings.HasSuffix(kind, "SopsSecret") ||
		strings.EqualFold(nested.Text(object, "metadata", "annotations", "kustomize.toolkit.fluxcd.io/decrypt"), "disabled")
}
