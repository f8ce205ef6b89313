package set

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/internal/wire/serverset"
)

// Version changes whenever anything changes that the manager's manifest could set in the object.
// Where the kind counts generations, it stays the same through writes of the status.
func Version(live *metav1.ObjectMeta, manager string) uint64 {
	hash := sha256.New()
	write := func(parts ...string) {
		for _, part := range parts {
			hash.Write(append([]byte(part), 0))
		}
	}
	if write(manager, string(live.UID), strconv.FormatInt(live.Generation, 10)); live.Generation == 0 {
		write(live.ResourceVersion)
		return binary.BigEndian.Uint64(hash.Sum(nil))
	}
	for _, values := range []map[string]string{live.Labels, live.Annotations} {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if !serverset.Annotation(key, nil) {
				write(key, values[key])
			}
		}
		write("")
	}
	write(live.Finalizers...)
	for _, owner := range live.OwnerReferences {
		write(owner.String())
	}
	for _, e := range live.ManagedFields {
		if e.Manager == manager && e.Subresource == "" && e.FieldsV1 != nil {
			hash.Write(e.FieldsV1.GetRawBytes())
		}
	}
	return binary.BigEndian.Uint64(hash.Sum(nil))
}

// mostVersions keeps the record well under a ConfigMap's limit of 1 MiB.
const mostVersions = 50_000

func encodeVersions(versions sets.Set[uint64]) (data []byte) {
	for _, version := range sets.List(versions)[:min(len(versions), mostVersions)] {
		data = binary.BigEndian.AppendUint64(data, version)
	}
	return data
}

func decodeVersions(data []byte) sets.Set[uint64] {
	versions := make(sets.Set[uint64], len(data)/8)
	for ; len(data) >= 8; data = data[8:] {
		versions.Insert(binary.BigEndian.Uint64(data))
	}
	return versions
}
