// Package encrypted recognizes what SOPS has encrypted, without linking it.
package encrypted

import (
	"regexp"
	"strings"
	"sync"

	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// Prefix starts each encrypted value.
const Prefix = "ENC[AES256_GCM,data:"

// Value reports whether the text is one encrypted value, also with spaces or quotes that an editor has added.
func Value(text string) bool {
	text = strings.Trim(text, " \t\n\"'")
	return strings.HasPrefix(text, Prefix) && strings.HasSuffix(text, "]") && strings.Contains(text, ",iv:") && !strings.ContainsAny(text, " \n")
}

// Object reports whether an object has the section that SOPS adds.
func Object(object map[string]any) bool { return nested.Text(object, "sops", "mac") != "" }

// These match the start of the section that SOPS adds, and the checksum in it, in YAML, JSON, dotenv and INI.
var (
	section = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^(sops:|sops_mac=|\[sops\])|"sops"\s*:`) })
	mac     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`mac"?\s*[:=]\s*["']?ENC\[AES256_GCM,`) })
)

// File reports whether the text looks like a whole encrypted file.
func File(text string) bool {
	return strings.Contains(text, Prefix) && section().MatchString(text) && mac().MatchString(text)
}

// Text decodes the content of a file, and reports whether that is encrypted.
func Text(content []byte) (text string, isEncrypted bool) {
	text, err := document.Decode(content)
	return text, err == nil && File(text)
}

// Switch is Flux's annotation which, with the value "disabled", keeps an object encrypted.
const Switch = "kustomize.toolkit.fluxcd.io/decrypt"

// ForItsController reports whether an object is meant to reach the cluster encrypted: it is of a kind that an operator
// decrypts, or has Flux's mark. No mark makes sense of a Secret with a "sops" field, which the server would drop.
func ForItsController(object map[string]any) bool {
	kind := nested.Text(object, "kind")
	if kind == "Secret" && Object(object) {
		return false
	}
	return strings.HasSuffix(kind, "SopsSecret") ||
		strings.EqualFold(nested.Text(object, "metadata", "annotations", Switch), "disabled")
}
