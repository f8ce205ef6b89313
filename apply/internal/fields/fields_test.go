package fields

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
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

func TestProve(t *testing.T) {
	const tcp, udp = `'k:{"port":53,"protocol":"TCP"}': {.: {}, f:port: {}}`, `'k:{"port":53,"protocol":"UDP"}': {.: {}, f:port: {}, f:protocol: {}}`
	for _, c := range []struct {
		name, manifest, entry string
		whole                 bool
		want                  Verdict
	}{
		{"all held", `{kind: A, metadata: {name: a, labels: {a: b}}, status: {a: b}, m: {a: 1, e: {}, z: null}}`, `{f:metadata: {f:labels: {f:a: {}}}, f:m: {f:a: {}, f:e: {}, f:z: {}}}`, false, Held},
		{"a key taken", `{m: {a: 1, b: 2}}`, `{f:m: {f:a: {}}}`, true, Lost},
		{"an atomic map", `{m: {a: 1}}`, `{f:m: {}}`, true, Held},
		{"a map that may have lost its last key", `{m: {a: 1}}`, `{f:m: {}}`, false, Doubt},
		{"an empty list", `{m: {l: []}}`, `{}`, true, Doubt},
		{"keys with defaults", `{l: [{port: 53}, {port: 53, protocol: UDP}]}`, `{f:l: {` + tcp + `, ` + udp + `}}`, false, Held},
		{"a neighbour does not stand in", `{l: [{port: 53}, {port: 53, protocol: UDP}]}`, `{f:l: {` + udp + `}}`, true, Lost},
		{"a set's item taken", `{l: [a, b]}`, `{f:l: {'v:"a"': {}}}`, true, Lost},
		{"lost outweighs doubt", `{l: [], a: 1}`, `{}`, true, Lost},
	} {
		if got := Prove(parse[object](t, c.manifest), parse[Tree](t, c.entry), false, func(Location) bool { return c.whole }); got != c.want {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestDeclared(t *testing.T) {
	spec := At("spec", "template", "spec")
	for i, c := range []struct {
		at   Location
		want bool
	}{
		{At("spec", "selector"), true},
		{spec.Key("volumes").Index(0).Key("configMap").Key("items"), true},
		{At("metadata", "labels", "a"), false},
		{spec.Key("unknown"), false},
	} {
		if got := Declared(reflect.TypeFor[appsv1.Deployment](), c.at); got != c.want {
			t.Errorf("case %d: got %v", i, got)
		}
	}
}

func TestMerge(t *testing.T) {
	live := parse[object](t, `{dropped: 1, shared: 1, unowned: 1, atomic: {a: 1, b: 1}, l: [{name: theirs}, {name: kept, default: 1, old: 1}, {name: dropped}]}`)
	mine := parse[Tree](t, `{f:dropped: {}, f:shared: {}, f:atomic: {}, f:l: {'k:{"name":"kept"}': {f:name: {}, f:old: {}}, 'k:{"name":"dropped"}': {f:name: {}}}}`)
	theirs := parse[Tree](t, `{f:shared: {}, f:l: {'k:{"name":"theirs"}': {f:name: {}}}}`)
	got := Merge(live, parse[object](t, `{atomic: {a: 2}, l: [{name: kept}, {name: new}]}`), mine, theirs)
	if want := parse[object](t, `{shared: 1, unowned: 1, atomic: {a: 2}, l: [{name: theirs}, {name: kept, default: 1}, {name: new}]}`); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestYieldTellsAnEmptyMapFromAnAtomicOne(t *testing.T) {
	manifest, paths := parse[object](t, `{spec: {m: {a: 1}, other: 1}}`), []Path{MustPath("spec.m")}
	for live, want := range map[string]string{`{spec: {m: {}}}`: "map[spec:map[m:map[a:1] other:1]]", `{spec: {m: {b: 1}}}`: "map[spec:map[other:1]]"} {
		if got, _ := Yield(manifest, paths, nil, Leaf("spec", "m"), parse[object](t, live)); fmt.Sprint(got) != want {
			t.Errorf("live %s: got %v", live, got)
		}
	}
}

func TestRewrite(t *testing.T) {
	entry := func(manager, subresource, fields string) metav1.ManagedFieldsEntry {
		return holding(metav1.ManagedFieldsEntry{Manager: manager, Subresource: subresource, Operation: "Update", APIVersion: "a/v1"}, parse[Tree](t, fields))
	}
	owners := Owners{Manager: "us", Absorbs: func(e metav1.ManagedFieldsEntry) bool { return e.Manager == "old" }, Entries: []metav1.ManagedFieldsEntry{
		entry("old", "", `{f:a: {}, f:mark: {}}`), entry("old", "status", `{f:status: {}}`), entry("other", "", `{f:m: {.: {}, f:b: {}}}`), entry("emptied", "", `{f:m: {f:b: {}}}`),
	}}
	var got []string
	for _, e := range owners.Rewrite(Leaf("m", "b"), Leaf("mark")) {
		fields, _ := json.Marshal(e.FieldsV1)
		got = append(got, fmt.Sprint(e.Manager, " ", e.Operation, " ", e.APIVersion, " ", string(fields)))
	}
	if want := []string{`old Update a/v1 {"f:status":{}}`, `other Update a/v1 {"f:m":{}}`, `us Apply a/v1 {"f:a":{},"f:m":{"f:b":{}}}`}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}
