package inventory

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
)

func stored(text string) *corev1.ConfigMap {
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	testkit.Must(w.Write([]byte(text)))
	_ = w.Close()
	return &corev1.ConfigMap{BinaryData: map[string][]byte{"applications.json.gz": data.Bytes()}}
}

func TestTheFirstFormatStillOpens(t *testing.T) {
	got, err := decode(stored(`{"version": 1, "applications": [{"set": "web.helmrelease", "user": "u", "labels": {"a": "b"}, "came": "c1", "left": "c2", "path": [
		{"kind": "Kustomization", "namespace": "shop", "name": "web", "delete": true, "depth": 2}, {"kind": "HelmRelease", "namespace": "shop", "name": "web"}]}]}`))
	testkit.Check(t, err)
	want := Entry{Set: "web.helmrelease", User: "u", Labels: map[string]string{"a": "b"}, Came: "c1", Left: "c2", Path: []Link{
		{ID: apps.ID{Kind: "Kustomization", Namespace: "shop", Name: "web"}, Delete: true, Depth: 2}, {ID: apps.ID{Kind: "HelmRelease", Namespace: "shop", Name: "web"}},
	}}
	if !reflect.DeepEqual(got, map[Key]Entry{{"shop", "web.helmrelease"}: want}) {
		t.Errorf("got %+v", got)
	}
	for text, cause := range map[string]string{`{"version": 2}`: "upgrade thole", `{"version": 1, "applications": [{}]}`: "no path", `{`: "cannot be read"} {
		if _, err := decode(stored(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestTenThousandApplicationsFitInAConfigMap(t *testing.T) {
	entries := map[Key]Entry{}
	for i := range 10_000 {
		// Names and commits that compress as badly as real ones.
		name, commit := fmt.Sprintf("service-%x", uint32(i)*2654435761), fmt.Sprintf("%x", [5]uint32{uint32(i) * 40503, uint32(i) * 2246822519, uint32(i) * 3266489917, uint32(i) * 668265263, uint32(i) * 374761393})
		e := Entry{Set: name, Came: commit, Path: []Link{{ID: apps.ID{Kind: "Kustomization", Namespace: fmt.Sprint("team-", i/25), Name: name}, Delete: true}}}
		entries[e.Key()] = e
	}
	var configMap corev1.ConfigMap
	testkit.Check(t, encode(entries, &configMap))
	if size := len(configMap.BinaryData[dataKey]); size > 1<<19 {
		t.Errorf("they take %d bytes", size)
	}
	testkit.Equal(t, "they are read back", reflect.DeepEqual(testkit.Must(decode(&configMap)), entries), true)
}
