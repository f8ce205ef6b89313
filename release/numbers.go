package release

import (
	"fmt"
	"math"
	"strings"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
)

// withIntegers returns values from Helm's record with their large integers restored. The record makes a float
// of the 1000000 of a --set, which a template prints as 1e+06. The objects show which of the two Helm was given.
func withIntegers(values map[string]any, objects []manifest.Object) map[string]any {
	var rendered strings.Builder
	for _, o := range objects {
		decrypted.Walk(content(o), nil, func(_ []string, value any) { fmt.Fprintln(&rendered, value) })
	}
	restored, _ := restoreIntegers(values, rendered.String()).(map[string]any)
	return restored
}

func restoreIntegers(value any, rendered string) any {
	switch value := value.(type) {
	case map[string]any:
		restored := make(map[string]any, len(value))
		for key, item := range value {
			restored[key] = restoreIntegers(item, rendered)
		}
		return restored
	case []any:
		restored := make([]any, len(value))
		for i, item := range value {
			restored[i] = restoreIntegers(item, rendered)
		}
		return restored
	case float64:
		exact := value == math.Trunc(value) && math.Abs(value) <= 1<<53
		if exact && strings.Contains(rendered, fmt.Sprint(int64(value))) && !strings.Contains(rendered, fmt.Sprint(value)) {
			return int64(value)
		}
	}
	return value
}
