package scan

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/property"
)

func sample(text string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{
			Name: "n" + text, GenerateName: "g-", Namespace: "ns", UID: "u", ResourceVersion: "7",
			Labels: map[string]string{"b": "", "a": "1"}, Annotations: map[string]string{text: text, initialEventsEnd: "true"},
			Finalizers: []string{"f"}, DeletionTimestamp: &metav1.Time{Time: time.Unix(1e9, 0)}, DeletionGracePeriodSeconds: new(int64(0)),
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: text}},
		},
		Data: map[string]string{"managedFields": text, "metadata": `{"name":"decoy"}`},
	}
}

func enveloped(kind string, data []byte) []byte {
	return append([]byte(Magic), testkit.Must((&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: data}).Marshal())...)
}

func TestBothEncodingsAreReadAndTrimmedAsTheDecodersWould(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		object := sample(rapid.StringOf(rapid.RuneFrom([]rune("\"\\{}[],: a<é\n"))).Draw(t, "text"))
		list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "9", Continue: "more"}, Items: []corev1.ConfigMap{*object, *object}}
		want := Meta{
			Namespace: "ns", Name: object.Name, UID: "u", Version: "7", Labels: "a\xff1\xffb\xff\xff", Family: "g-",
			Terminating: true, Finalizers: true, GraceOver: true, EndsInitialEvents: true,
		}
		object.ManagedFields = nil
		for _, body := range [][]byte{testkit.Must(json.Marshal(list)), testkit.Must(json.MarshalIndent(list, "", " ")), enveloped("ConfigMapList", testkit.Must(list.Marshal()))} {
			page := testkit.Must(ParseList(body))
			if page.ResourceVersion != "9" || page.Continue != "more" || len(page.Items) != 2 || page.Items[1].Meta != want {
				t.Fatalf("got %+v", page)
			}
			trimmed, got := testkit.Must(Trim(nil, page.Items[1], nil, false)), corev1.ConfigMap{TypeMeta: object.TypeMeta}
			if page.Items[1].Protobuf {
				testkit.Must(0, got.Unmarshal(trimmed))
				if got.Name+got.Namespace+string(got.UID)+got.ResourceVersion != "" || got.Labels != nil {
					t.Fatalf("what Meta has was kept too: %+v", got.ObjectMeta)
				}
				got.Name, got.Namespace, got.UID, got.ResourceVersion, got.Labels = want.Name, "ns", "u", "7", LabelSet(want.Labels)
			} else {
				testkit.Must(0, json.Unmarshal(trimmed, &got))
			}
			if !bytes.Equal(testkit.Must(json.Marshal(got)), testkit.Must(json.Marshal(object))) {
				t.Fatalf("trimmed to %q", trimmed)
			}
			if bytes.Contains(testkit.Must(Trim(nil, page.Items[0], MetadataOnly, true)), []byte("decoy")) {
				t.Fatal("more than the metadata was kept")
			}
		}
	})
}

func TestLabelsComeBackWhateverTextTheyHold(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune("a,= \x00ÿ\"")))
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Labels: rapid.MapOf(text, text).Draw(t, "labels")}}
		for _, body := range [][]byte{testkit.Must(json.Marshal(object)), enveloped("ConfigMap", testkit.Must(object.Marshal()))} {
			if got := LabelSet(testkit.Must(ParseObject(body)).Labels); !maps.Equal(got, object.Labels) {
				t.Fatalf("got %q", got)
			}
		}
	})
}

func TestAShapeKeepsWhatItsTypeReadsAndNoMore(t *testing.T) {
	type Embedded struct{ Promoted int }
	type node struct {
		Children []node `json:"children"`
	}
	type shaped struct {
		*Embedded
		Items   []struct{ Keep string }        `json:"items,omitempty"`
		ByName  map[string]*struct{ Keep int } `json:"byName"`
		Raw     json.RawMessage                `json:"raw"`
		Time    metav1.Time                    `json:"time"`
		Tree    node                           `json:"tree"`
		Ignored string                         `json:"-"`
	}
	const whole = `{"Promoted":1,"items":[{"Keep":"a","drop":1},null],"byName":{"x":{"drop":[],"Keep":2}},"r\u0061w":{"any":["thing"]},` +
		`"time":"2020-01-01T00:00:00Z","tree":{"drop":1,"children":[{"children":[]}]},"Ignored":"drop","drop":{"a":"}"}}`
	trimmed := testkit.Must(Trim(nil, Object{Data: []byte(whole)}, ShapeOf(reflect.TypeFor[shaped]()), false))
	var got, want shaped
	testkit.Must(0, errors.Join(json.Unmarshal(trimmed, &got), json.Unmarshal([]byte(whole), &want)))
	if !reflect.DeepEqual(got, want) || bytes.Contains(trimmed, []byte("drop")) {
		t.Errorf("trimmed to %s", trimmed)
	}
}

func TestAStreamCutInsideAnEventIsAnError(t *testing.T) {
	object := sample(strings.Repeat("x", 20))
	frame := testkit.Must((&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: enveloped("ConfigMap", testkit.Must(object.Marshal()))}}).Marshal())
	for contentType, stream := range map[string][]byte{
		"application/json":          testkit.Must(json.Marshal(map[string]any{"type": "ADDED", "object": object})),
		runtime.ContentTypeProtobuf: append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...),
	} {
		events := NewEvents(bytes.NewReader(stream), contentType)
		if what, o, err := events.Next(); what != watch.Added || o.Name != object.Name || err != nil {
			t.Errorf("%s: got %s %q, %v", contentType, what, o.Name, err)
		}
		if _, _, err := events.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("%s: at the end: %v", contentType, err)
		}
		for cut := 1; cut < len(stream); cut++ {
			if _, _, err := NewEvents(bytes.NewReader(stream[:cut]), contentType).Next(); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("%s, cut at %d: %v", contentType, cut, err)
			}
		}
	}
}

func FuzzTrimmingValidJSONGivesValidJSON(f *testing.F) {
	f.Add(testkit.Must(json.Marshal(sample(`"`))))
	f.Add(enveloped("ConfigMap", testkit.Must(sample("").Marshal())))
	f.Add([]byte(`{"metadata":null,"items":[{}],"rows":[{"object":null}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = ParseList(data)
		if o, err := ParseObject(data); err == nil {
			if trimmed, err := Trim(nil, o, nil, false); json.Valid(data) && (err != nil || !json.Valid(trimmed)) {
				t.Errorf("trimmed to %q, %v", trimmed, err)
			}
		}
	})
}

// Whatever Kubernetes' own decoder reads as a list, ParseList must cut into the same items.
func FuzzParseList(f *testing.F) {
	seed, err := (&corev1.ConfigMapList{ListMeta: metav1.ListMeta{Continue: "c"}, Items: []corev1.ConfigMap{{Data: map[string]string{"a": "b"}}, {}}}).Marshal()
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, raw []byte) {
		page, err := ParseList(enveloped("ConfigMapList", raw))
		meta, items := page.ListMeta, page.Items
		var want corev1.ConfigMapList
		if err != nil || want.Unmarshal(raw) != nil {
			return
		}
		if again, _ := want.Marshal(); string(again) != string(raw) {
			return // Decoders differ on forms that no encoder writes.
		}
		if meta.Continue != want.Continue || len(items) != len(want.Items) {
			t.Fatalf("got %d items and %+v, want %+v", len(items), meta, want)
		}
		for i, item := range items {
			var got corev1.ConfigMap
			if err := got.Unmarshal(item.Data); err != nil || got.String() != want.Items[i].String() {
				t.Errorf("item %d: got %v, %v", i, got, err)
			}
		}
	})
}
