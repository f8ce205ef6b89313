package secret

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// shortestPart is the length from which a value is not inside other text by chance.
const shortestPart = 10

var (
	secretKey   = regexp.MustCompile(`(?i)(pass(word|wd|phrase)?|pwd?|secret|token|.key|key_?base|credential|cred|auth|salt|dsn|webhook(_?url)?)s?\d*$`)
	secretGroup = regexp.MustCompile(`(?i)secret|credential|password|token|keys$`)
	// plainKey is that of a value which only names something.
	plainKey   = regexp.MustCompile(`(?i)(name|namespace|ref|type|kind|path)$|(^|\.)existing|topologyKey`)
	secretForm = regexp.MustCompile(`://[^/@\s]*:[^/@\s]+@|PRIVATE KEY|(?i:password|secret|token)\w*["']?\s*[=:]\s*\S|(^|/)([0-9a-f]{32,}|[A-Za-z0-9+_=-]*([A-Z][a-z]*[0-9]|[0-9][a-z]*[A-Z])[A-Za-z0-9+_=-]{12,})`)
)

// AmongValues returns the path of one of a chart's values that looks like a secret, by its key or its form, or "".
// It passes over those that are public anyway: the chart's defaults, and what the manifests hold.
func AmongValues(values, defaults map[string]any, manifests []map[string]any) string {
	suspects := map[string][]string{}
	findSuspects(values, defaults, nil, suspects)
	for _, manifest := range manifests {
		if len(suspects) == 0 {
			break
		}
		decrypted.Walk(manifest, nil, func(_ []string, value any) {
			shown := decrypted.Text(value)
			maps.DeleteFunc(suspects, func(text string, _ []string) bool {
				return text == shown || len(text) >= shortestPart && strings.Contains(shown, text)
			})
		})
	}
	if len(suspects) == 0 {
		return ""
	}
	return strings.Join(slices.MinFunc(slices.Collect(maps.Values(suspects)), slices.Compare), ".")
}

// findSuspects enters the text of each value that looks like a secret, with its keys.
func findSuspects(value, byDefault any, keys []string, suspects map[string][]string) {
	switch value := value.(type) {
	case nil, bool:
	case map[string]any:
		defaults, _ := byDefault.(map[string]any)
		for key, item := range value {
			name := key
			if variable := nested.Text(value, "name"); key == "value" && variable != "" {
				name = variable
			}
			findSuspects(item, defaults[key], append(keys, name), suspects)
		}
	case []any:
		for _, item := range value {
			findSuspects(item, nil, keys, suspects)
		}
	default:
		text := decrypted.Text(value)
		named := secretKey.MatchString(keys[len(keys)-1]) || slices.ContainsFunc(keys[:len(keys)-1], secretGroup.MatchString)
		if text != "" && text != decrypted.Text(byDefault) && (named && !plainKey.MatchString(strings.Join(keys, ".")) || secretForm.MatchString(text)) {
			suspects[text] = slices.Clone(keys)
		}
	}
}
