package manifest

import (
	"maps"
	"slices"

	"github.com/thole-dev/thole/manifest/internal/document"
)

// checkSecretKeys refuses a key that cannot be a Secret's. It is most often a value that has slipped into the place
// of its key, as in {password:hunter2}, and every later message would quote it.
func checkSecretKeys(o Object) error {
	if o.GetKind() != "Secret" || o.GetAPIVersion() != "v1" {
		return nil
	}
	for _, path := range [][]string{nil, {"metadata"}, {"data"}, {"stringData"}} {
		fields := o.Object
		if path != nil {
			fields, _ = fields[path[0]].(map[string]any)
		}
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if !document.IsDataKey(key) {
				return errorAt(o.Locate(append(path, key)...), "a key of the Secret %s; is a space missing after a colon?", document.DataKeyRule)
			}
		}
	}
	return nil
}
