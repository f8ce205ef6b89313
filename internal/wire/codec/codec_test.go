package codec

import (
	"encoding/json"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

func tree(t *testing.T, text string) (object map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func sameJSON(t *testing.T, name string, got, want map[string]any) {
	t.Helper()
	a, _ := json.Marshal(got)
	b, _ := json.Marshal(want)
	if string(a) != string(b) {
		t.Errorf("%s:\n got %s\nwant %s", name, a, b)
	}
}

func TestOverlay(t *testing.T) {
	for name, c := range map[string]struct{ whole, before, after, want string }{
		"unseen fields stay":           {"{a: 1, b: 2}", "{a: 1}", "{a: 3}", "{a: 3, b: 2}"},
		"a seen field can go":          {"{a: 1, b: 2}", "{a: 1}", "{}", "{b: 2}"},
		"a zero is sent":               {"{b: 2}", "{a: 0}", "{a: 0}", "{a: 0, b: 2}"},
		"an item is removed":           {"{l: [{name: a, x: 1}, {name: b, x: 2}]}", "{l: [{name: a}, {name: b}]}", "{l: [{name: b}]}", "{l: [{name: b, x: 2}]}"},
		"an item is put in front":      {"{l: [{name: a, v: 1, x: 1}]}", "{l: [{name: a, v: 1}]}", "{l: [{name: b}, {name: a, v: 2}]}", "{l: [{name: b}, {name: a, v: 2, x: 1}]}"},
		"another name is another item": {"{l: [{name: a, x: 1}]}", "{l: [{name: a}]}", "{l: [{name: b}]}", "{l: [{name: b}]}"},
		"keyless items go by place":    {"{l: [{v: 1, x: 1}, {v: 1, x: 2}]}", "{l: [{v: 1}, {v: 1}]}", "{l: [{v: 2}, {v: 1}]}", "{l: [{v: 2, x: 1}, {v: 1, x: 2}]}"},
		"a keyless item is edited while another is added": {
			"{l: [{v: 1, x: 1}]}", "{l: [{v: 1}]}", "{l: [{v: 2}, {v: 3}]}", "{l: [{v: 2, x: 1}, {v: 3}]}",
		},
		"a cleared struct takes only what it saw": {"{s: {a: 1, b: 2}}", "{s: {a: 1}}", "{s: {}}", "{s: {b: 2}}"},
	} {
		sameJSON(t, name, Overlay(nil, tree(t, c.whole), tree(t, c.before), tree(t, c.after)), tree(t, c.want))
	}
}

func TestOverlayGoesByTheFieldsOfTheType(t *testing.T) {
	type inner struct {
		On bool `json:"on"`
	}
	type own struct {
		Optional int              `json:"optional,omitempty"`
		Struct   inner            `json:"struct,omitzero"`
		Pointer  *inner           `json:"pointer,omitempty"`
		Map      map[string]inner `json:"map,omitempty"`
		Time     metav1.Time      `json:"time,omitzero"`
	}
	for name, c := range map[string]struct {
		whole string
		after own
		want  string
	}{
		"a stored zero that the tag omits goes":     {"{optional: 0, x: 1}", own{}, "{x: 1}"},
		"an omitted struct goes":                    {"{struct: {'on': true}}", own{}, "{}"},
		"unless it holds what the type cannot see":  {"{struct: {'on': true, x: 1}}", own{}, "{struct: {'on': false, x: 1}}"},
		"a nil pointer takes everything under it":   {"{pointer: {'on': true, x: 1}}", own{}, "{}"},
		"a map's values keep what they cannot see":  {"{map: {a: {x: 1}, b: {x: 2}}}", own{Map: map[string]inner{"a": {}}}, "{map: {a: {'on': false, x: 1}}}"},
		"a type with its own JSON can be taken out": {"{time: '2020-01-01T00:00:00Z'}", own{}, "{}"},
	} {
		data, _ := yaml.YAMLToJSON([]byte(c.whole))
		read, err := DecodeItem[own](false, data, schema.GroupVersionKind{})
		if err != nil {
			t.Fatal(err)
		}
		before, _ := ToMap(read)
		after, _ := ToMap(c.after)
		sameJSON(t, name, Overlay(reflect.TypeFor[own](), tree(t, c.whole), before, after), tree(t, c.want))
	}
}

func TestToApply(t *testing.T) {
	type hidden struct {
		Promoted string `json:"promoted"`
	}
	type own struct {
		hidden
		Untagged int
		Skipped  string            `json:"-"`
		Zero     int               `json:"zero"`
		Pointer  *bool             `json:"pointer"`
		Empty    []string          `json:"empty"`
		Values   map[string]string `json:"values"`
		Large    int64             `json:"large"`
	}
	for want, value := range map[string]any{
		`{promoted: p, Untagged: 1, pointer: false, empty: [], values: {k: ""}, large: 5}`: own{hidden{"p"}, 1, "s", 0, new(false), []string{}, map[string]string{"k": ""}, 5},
		`{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {k: dg==}}`:             corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string][]byte{"k": []byte("v")}},
		`{apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: "0"}}}`:                 &corev1.ResourceQuota{Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"pods": resource.Quantity{}}}},
		`{conditions: [{type: Ready, status: "", reason: "", message: ""}]}`: struct {
			Ready      int                `json:"ready"`
			Conditions []metav1.Condition `json:"conditions"`
		}{Conditions: []metav1.Condition{{Type: "Ready"}}},
		`{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]}}`: corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}},
		`{zero: 0, none: null}`: map[string]any{"zero": 0, "none": nil},
	} {
		got, err := ToApply(value)
		if err != nil {
			t.Fatal(err)
		}
		sameJSON(t, want, got, tree(t, want))
	}
	for _, value := range []any{nil, (*corev1.Pod)(nil), "text"} {
		if _, err := ToApply(value); err == nil {
			t.Errorf("%#v was taken for an object", value)
		}
	}
}
