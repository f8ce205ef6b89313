package release

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// A set stores all of a Secret's values under data. Helm 3 must get them back as the chart gave them: if its
// next rendering had only stringData, it would take that for dropping data, with the keys that others have put there.

func secretKey(o manifest.Object, namespace string) string {
	if o.GroupVersionKind().GroupKind() != builtin.Secret {
		return ""
	}
	return cmp.Or(o.GetNamespace(), namespace) + "/" + o.GetName()
}

// noteStringData notes which keys each Secret has under stringData.
func (d *detail) noteStringData(objects []manifest.Object) {
	d.StringData = map[string][]string{}
	for _, o := range objects {
		if key, plain := secretKey(o, d.Namespace), nested.Map(o.Object, "stringData"); key != "" && len(plain) > 0 {
			d.StringData[key] = slices.Sorted(maps.Keys(plain))
		}
	}
}

// restoreStringData moves those keys of a stored object back.
func (d *detail) restoreStringData(o manifest.Object) {
	keys := d.StringData[secretKey(o, d.Namespace)]
	if len(keys) == 0 {
		return
	}
	data, plain := nested.Map(o.Object, "data"), map[string]any{}
	for _, key := range keys {
		value, _ := base64.StdEncoding.DecodeString(nested.Text(data, key)) // The set has encoded it.
		plain[key] = string(value)
		delete(data, key)
	}
	if o.Object["stringData"] = plain; len(data) == 0 {
		delete(o.Object, "data")
	}
}
