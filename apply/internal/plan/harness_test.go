package plan

import (
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// world is an input and a cluster that are made up, for the set "app" in the namespace "ns".
type world struct {
	in *input.Input
	c  *observe.Cluster
}

func newWorld() *world {
	ref := set.Ref{Namespace: "ns", Name: "app"}
	settings := input.Settings{Namespace: "ns", Manager: "thole", Set: &ref, Prune: true}
	return &world{
		&input.Input{Settings: settings, ByID: map[object.ID]*input.Object{}, DigestKey: object.DigestKey("thole"), SetID: ref.ID()},
		&observe.Cluster{Record: set.New(ref), Objects: map[object.ID]*observe.Object{}},
	}
}

func addressOf(kind schema.GroupKind, name string) object.Address {
	at := object.Address{ID: object.IDOf(kind, "ns", name), Kind: builtin.V1(kind)}
	if !at.Kind.Namespaced {
		at.ID.Namespace = ""
	}
	return at
}

func yamlMap(text string) (m map[string]any) {
	if err := kjson.Unmarshal(testkit.Must(yaml.YAMLToJSON([]byte("{"+text+"}"))), &m); err != nil {
		panic(err)
	}
	return m
}

func manifestOf(at object.Address, text string) map[string]any {
	m := yamlMap(text)
	m["apiVersion"], m["kind"] = at.Kind.APIVersion(), at.ID.Kind
	return fields.At("metadata", "name").With(m, at.ID.Name)
}

// want adds an object to the input. It is absent from the cluster.
func (w *world) want(kind schema.GroupKind, name, text string) *input.Object {
	o := &input.Object{Address: addressOf(kind, name), Stage: builtin.StageOf(kind)}
	o.Manifest = manifestOf(o.Address, text)
	o.Digest = testkit.Must(object.Digest(o.ID, o.Manifest))
	w.in.Objects, w.in.ByID[o.ID] = append(w.in.Objects, o), o
	w.c.Objects[o.ID] = &observe.Object{Address: o.Address, Owners: w.in.Owners(o, nil)}
	return o
}

// applied puts the object into the cluster as an apply of its manifest leaves it, and then lets change at it.
func (w *world) applied(o *input.Object, change func(live *unstructured.Unstructured)) *observe.Object {
	body := (&Write{Input: w.in, Object: o, Seen: &observe.Object{}}).marked()
	live := &unstructured.Unstructured{Object: fields.Copy(body, func(v any) any { return v })}
	live.SetUID(types.UID(o.ID.String()))
	live.SetManagedFields([]metav1.ManagedFieldsEntry{entryOf("thole", body)})
	if change != nil {
		change(live)
	}
	seen := w.c.Objects[o.ID]
	seen.Live = stored(live)
	seen.Owners = w.in.Owners(o, seen.Live)
	w.c.Record.Scope.Add(o.ID.GroupKind(), o.ID.Namespace)
	return seen
}

// leaving adds a member that is not in the input.
func (w *world) leaving(kind schema.GroupKind, name, text string) *observe.Object {
	at := addressOf(kind, name)
	live := &unstructured.Unstructured{Object: manifestOf(at, text)}
	live.SetUID(types.UID(name))
	seen := &observe.Object{Address: at, Live: stored(live), Applier: "thole", Holdings: &observe.Holdings{}}
	w.c.Leaving = append(w.c.Leaving, seen)
	w.c.Record.Scope.Add(kind, at.ID.Namespace)
	return seen
}

func stored(u *unstructured.Unstructured) *object.Stored {
	s := &object.Stored{}
	if err := s.UnmarshalJSON(testkit.Must(u.MarshalJSON())); err != nil {
		panic(err)
	}
	return s
}

// entryOf holds every field of the object, with lists as atomic values.
func entryOf(manager string, object map[string]any) metav1.ManagedFieldsEntry {
	var treeOf func(any) fields.Tree
	treeOf = func(value any) fields.Tree {
		t := fields.Tree{}
		m, _ := value.(map[string]any)
		for key, child := range m {
			t["f:"+key] = treeOf(child)
		}
		return t
	}
	raw := testkit.Must(json.Marshal(treeOf(object)))
	return metav1.ManagedFieldsEntry{Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: "v1", FieldsV1: metav1.NewFieldsV1(string(raw))}
}

// describe gives the steps in the form "write a: created".
func describe(p *Plan) string {
	var lines []string
	for _, s := range p.Steps {
		if s.Do == DoBarrier {
			lines = append(lines, "barrier")
		} else {
			lines = append(lines, fmt.Sprintf("%s %s: %s", s.Do, s.ID.Name, s.Action))
		}
	}
	return strings.Join(lines, ", ")
}
