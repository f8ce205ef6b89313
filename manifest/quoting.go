package manifest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/thole-dev/thole/manifest/internal/textfield"
)

// checkText refuses numbers and booleans where text belongs. What was meant is in doubt (1.10, 0644, no),
// and the server's own refusal would name no line and would quote a Secret's value.
func checkText(o Object) []error {
	found := textfield.Misfits(o.Unstructured)
	slices.SortStableFunc(found, func(a, b textfield.Misfit) int {
		return cmp.Compare(o.Locate(a.Keys()...).Line, o.Locate(b.Keys()...).Line)
	})
	var errs []error
	for _, m := range found {
		errs = append(errs, errorAt(o.Locate(m.Keys()...), "%s: %s must be text, but is read as %s; put it in quotes",
			strings.TrimSpace(o.GetKind()+" "+o.GetName()), m.Field(), describe(m.Value)))
	}
	return errs
}
