package fields

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func parse[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

type object = map[string]any

const sample = `{labels: {a.b/c: dotted, a: plain, "x,y": comma}, list: [{name: app, v: 1}, {name: "a b", v: 2}], ports: [{port: 53, v: 3}, {port: 53, protocol: UDP, v: 4}]}`

func TestPathsFindFields(t *testing.T) {
	o := parse[object](t, sample)
	for text, want := range map[string]string{
		`labels.a`: "plain", `.labels.a`: "plain", `labels.a.b/c`: "dotted", `labels["a.b/c"]`: "dotted", `labels['a.b/c']`: "dotted",
		`labels[a.b/c]`: "dotted", `labels.a\.b/c`: "dotted", `labels."a.b/c"`: "dotted", `labels["x,y"]`: "comma",
		`list[name=app].v`: "1", `list[name="a b"].v`: "2", `list[name = app].v`: "1", `list[1].v`: "2", `list[*].v`: "1 2",
		`ports[port=53,protocol="TCP"].v`: "3", `ports[port=53].v`: "3 4", `labels.a, list[0].v` + "\n" + `list[1].v`: "plain 1 2",
		`list[name=none].v`: "", `list[other=app].v`: "", `list[7]`: "", `labels.a.deeper`: "",
	} {
		paths, err := ParsePaths(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		}
		var got []string
		for _, path := range paths {
			for _, l := range path.Find(o) {
				value, _ := l.Get(o)
				got = append(got, fmt.Sprint(value))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestMalformedPathsAreRefused(t *testing.T) {
	for _, text := range []string{"", ".", "a..b", "a.", "a[", "a[]", "a[b", "a[b=c", "a]", `a["b]`, "a['b]", "a[0]b", `a\`, "a[b=c,d]", "a b"} {
		if path, err := ParsePath(text); err == nil {
			t.Errorf("%q: got %v", text, path)
		}
	}
}

func FuzzParsePaths(f *testing.F) {
	for _, seed := range []string{`labels.a\.b/c, list[name="a b"].v`, `ports[port=53,protocol='TCP']`, `*.*[*]`, `list[0]`} {
		f.Add(seed)
	}
	o := parse[object](f, sample)
	before := fmt.Sprint(o)
	f.Fuzz(func(t *testing.T, text string) {
		paths, _ := ParsePaths(text)
		for _, path := range paths {
			for _, l := range path.Find(o) {
				if _, ok := l.Get(o); !ok || len(l) == 0 {
					t.Fatalf("%q leads to %v, where nothing is", text, l)
				}
			}
		}
		Yield(o, paths, nil, Tree{"f:labels": Leaf("a"), "f:list": {`k:{"name":"app"}`: Leaf("v")}, "f:ports": {}}, o)
		if fmt.Sprint(o) != before {
			t.Fatalf("%q changed the object", text)
		}
		// Quoting reaches any key.
		path, err := ParsePath("m[" + strconv.Quote(text) + "]")
		if err != nil || len(path.Find(object{"m": object{text: 1}})) != 1 {
			t.Fatalf("the key %q cannot be reached: %v", text, err)
		}
	})
}

func TestHolds(t *testing.T) {
	const tcp, udp = `'k:{"port":53,"protocol":"TCP"}': {.: {}, f:port: {}}`, `'k:{"port":53,"protocol":"UDP"}': {.: {}, f:port: {}, f:protocol: {}}`
	for _, c := range []struct {
		name, manifest, entry string
		want                  bool
	}{
		{"all held", `{m: {a: 1, e: {}, z: null}}`, `{f:m: {f:a: {}, f:e: {}}}`, true},
		{"a key taken", `{m: {a: 1, b: 2}}`, `{f:m: {f:a: {}}}`, false},
		{"an atomic map", `{m: {a: 1}}`, `{f:m: {}}`, true},
		{"an empty list", `{l: [], a: 1}`, `{f:a: {}}`, true},
		{"an empty map taken", `{m: {}, a: 1}`, `{f:a: {}}`, false},
		{"a list of empty items taken", `{l: [{}], a: 1}`, `{f:a: {}}`, false},
		{"keys with defaults", `{l: [{port: 53}, {port: 53, protocol: UDP}]}`, `{f:l: {` + tcp + `, ` + udp + `}}`, true},
		{"a repeated key", `{l: [{port: 53}, {port: 53}]}`, `{f:l: {` + tcp + `}}`, true},
		{"a neighbour does not stand in", `{l: [{port: 53}, {port: 53, protocol: UDP}]}`, `{f:l: {` + udp + `}}`, false},
		{"a set's item taken", `{l: [a, b]}`, `{f:l: {'v:"a"': {}}}`, false},
	} {
		if got := parse[Tree](t, c.entry).Holds(parse[object](t, c.manifest)); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}

func TestContains(t *testing.T) {
	const keyed, atomic = `{f:l: {'k:{"k":"a"}': {f:k: {}}, 'k:{"k":"b"}': {f:k: {}}}}`, `{f:l: {}, f:m: {}}`
	for _, c := range []struct {
		name, live, manifest, entry string
		strictly, withDefaults      bool
	}{
		{"others' items and defaults", `{l: [{k: a, d: 1}, {k: x}, {k: b}]}`, `{l: [{k: a}, {k: b}]}`, keyed, true, true},
		{"a key once more", `{l: [{k: a}, {k: b}, {k: a}]}`, `{l: [{k: a}, {k: b}]}`, keyed, false, false},
		{"reordered", `{l: [{k: b}, {k: a}]}`, `{l: [{k: a}, {k: b}]}`, keyed, false, false},
		{"another value", `{m: {a: 1}}`, `{m: {a: 2}}`, `{}`, false, false},
		{"text is not a number", `{m: {a: "1"}}`, `{m: {a: 1}}`, `{}`, false, false},
		{"a missing false", `{m: {}}`, `{m: {a: false}}`, `{}`, false, false},
		{"null is absent", `{m: {}}`, `{m: {a: null}}`, `{}`, true, true},
		{"null is not a value", `{m: {a: {b: 1}}}`, `{m: {a: null}}`, `{}`, false, false},
		{"an atomic list with another item", `{l: [a, b]}`, `{l: [a]}`, atomic, false, false},
		{"an empty list that was filled", `{l: [a]}`, `{l: []}`, `{}`, false, false},
		{"an atomic map with another key", `{m: {a: x, b: x}}`, `{m: {a: x}}`, atomic, false, false},
		{"an atomic list with more in an item", `{l: [{k: a, d: 1}]}`, `{l: [{k: a}]}`, atomic, false, true},
	} {
		live, manifest, entry := parse[object](t, c.live), parse[object](t, c.manifest), parse[Tree](t, c.entry)
		strictly, withDefaults := Comparison{}.Contains(live, manifest, entry), Comparison{Defaults: true}.Contains(live, manifest, entry)
		if strictly != c.strictly || withDefaults != c.withDefaults {
			t.Errorf("%s: got %v, and with defaults %v", c.name, strictly, withDefaults)
		}
	}
}

func TestMerge(t *testing.T) {
	live := parse[object](t, `{dropped: 1, shared: 1, unowned: 1, atomic: {a: 1, b: 1}, l: [{name: theirs}, {name: kept, default: 1, old: 1}, {name: dropped}]}`)
	mine := parse[Tree](t, `{f:dropped: {}, f:shared: {}, f:atomic: {}, f:l: {'k:{"name":"kept"}': {f:name: {}, f:old: {}}, 'k:{"name":"dropped"}': {f:name: {}}}}`)
	theirs := parse[Tree](t, `{f:shared: {}, f:l: {'k:{"name":"theirs"}': {f:name: {}}}}`)
	got := Merge(live, parse[object](t, `{atomic: {a: 2}, l: [{name: kept}, {name: new}]}`), mine, theirs, false)
	if want := parse[object](t, `{shared: 1, unowned: 1, atomic: {a: 2}, l: [{name: theirs}, {name: kept, default: 1}, {name: new}]}`); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestYieldTellsAnEmptyMapFromAnAtomicOne(t *testing.T) {
	manifest, paths := parse[object](t, `{spec: {m: {a: 1}, other: 1}}`), []Path{MustPath("spec.m")}
	for live, want := range map[string]string{`{spec: {m: {}}}`: "map[spec:map[m:map[a:1] other:1]]", `{spec: {m: {b: 1}}}`: "map[spec:map[other:1]]"} {
		if got := Yield(manifest, paths, nil, Leaf("spec", "m"), parse[object](t, live)); fmt.Sprint(got) != want {
			t.Errorf("live %s: got %v", live, got)
		}
	}
}

func TestRewrite(t *testing.T) {
	entry := func(manager, subresource, fields string) metav1.ManagedFieldsEntry {
		raw, _ := json.Marshal(parse[Tree](t, fields))
		return metav1.ManagedFieldsEntry{Manager: manager, Subresource: subresource, Operation: "Update", APIVersion: "a/v1", FieldsV1: metav1.NewFieldsV1(string(raw))}
	}
	owners := Owners{Manager: "us", Absorbs: func(e metav1.ManagedFieldsEntry) bool { return e.Manager == "old" }, Entries: []metav1.ManagedFieldsEntry{
		entry("old", "", `{f:a: {}, f:mark: {}}`), entry("old", "status", `{f:status: {}}`), entry("other", "", `{f:m: {}}`),
	}}
	var got []string
	for _, e := range owners.Rewrite("a/v2", owners.Mine().Minus(Leaf("mark"))) {
		fields, _ := json.Marshal(e.FieldsV1)
		got = append(got, fmt.Sprint(e.Manager, " ", e.Operation, " ", e.APIVersion, " ", string(fields)))
	}
	if want := []string{`old Update a/v1 {"f:status":{}}`, `other Update a/v1 {"f:m":{}}`, `us Apply a/v1 {"f:a":{}}`}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}
