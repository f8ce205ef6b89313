package apply_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// Other writers meddle at random. Whenever apply then says "unchanged" without
// asking, the server's own dry run of what apply last sent must change nothing.
// THOLE_MEDDLINGS sets the number of steps for each seed.
func TestTheShortcutAgreesWithTheServer(t *testing.T) {
	t.Parallel()
	steps, err := strconv.Atoi(cmp.Or(os.Getenv("THOLE_MEDDLINGS"), "50"))
	if err != nil {
		t.Fatal(err)
	}
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := newMeddling(t, seed)
			proved, drifted := 0, 0
			for step := range steps {
				object := m.objects[m.random.IntN(len(m.objects))]
				input := []manifest.Object{object}
				if seed%2 == 1 && object.GetKind() == "Gadget" {
					input = append(input, m.definition) // The schema then comes from the input, not from the server.
				}
				m.repair(input)
				var story []string
				for range 1 + m.random.IntN(3) {
					story = append(story, m.meddle(object))
					shortcut, differs := m.takesShortcut(input), m.serverWouldChange(object)
					if shortcut && differs != "" {
						t.Fatalf("step %d: %s was taken for unchanged after\n  %s\nbut the server disagrees:\n%s", step, object.GetName(), strings.Join(story, "\n  "), differs)
					}
					if shortcut {
						proved++
					} else if differs != "" {
						drifted++
					}
				}
			}
			t.Logf("%d states were proved unchanged, and %d had drifted", proved, drifted)
			if proved < steps/5 || drifted < steps/5 {
				t.Error("too few states of one sort were reached for the test to mean anything")
			}
		})
	}
}

type meddling struct {
	t              *testing.T
	random         *rand.Rand
	other, ours    *thole.Client
	proxy          *faultproxy.Proxy
	objects        []manifest.Object
	definition     manifest.Object
	lastSentByName map[string][]byte
}

func newMeddling(t *testing.T, seed uint64) *meddling {
	t.Helper()
	namespace := sandboxtest.Namespace(t)
	m := &meddling{t: t, random: rand.New(rand.NewPCG(seed, 1)), proxy: faultproxy.Start(t, sandboxtest.RESTConfig(t)), lastSentByName: map[string][]byte{}}
	text, err := os.ReadFile("testdata/meddled.yaml")
	m.check(err)
	objects, err := manifest.Load([]byte(strings.ReplaceAll(string(text), "GROUP", namespace+".example")))
	m.check(err)
	m.definition, m.objects = objects[0], objects[1:]
	m.other, err = thole.Connect(thole.Config{REST: sandboxtest.RESTConfig(t), Namespace: namespace, FieldManager: "meddler"})
	m.check(err)
	m.ours, err = thole.Connect(thole.Config{REST: m.proxy.RESTConfig(), Namespace: namespace})
	m.check(err)
	_, err = apply.Run(t.Context(), m.ours, objects[:1], apply.Options{})
	m.check(err)
	return m
}

func (m *meddling) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *meddling) resource(object manifest.Object) thole.Resource[unstructured.Unstructured] {
	return thole.ForGVK[unstructured.Unstructured](m.other, object.GroupVersionKind())
}

// repair applies the object, over what the meddlers left or afresh.
func (m *meddling) repair(input []manifest.Object) {
	object, options := input[0], apply.Options{Force: apply.ForceAlways}
	m.proxy.Forget()
	if _, err := apply.Run(m.t.Context(), m.ours, input, options); err != nil || m.random.IntN(4) == 0 {
		m.check(m.resource(object).Delete(m.t.Context(), object.GetName(), thole.IgnoreAbsent()))
		_, err = apply.Run(m.t.Context(), m.ours, input, options)
		m.check(err)
	}
	for _, r := range m.proxy.Requests(faultproxy.Writes, faultproxy.Verb("apply")) {
		m.lastSentByName[r.Name] = r.Body
	}
}

func (m *meddling) takesShortcut(input []manifest.Object) bool {
	m.proxy.Forget()
	plan, err := apply.NewPlan(m.t.Context(), m.ours, input, apply.Options{Force: apply.ForceAlways})
	return err == nil && !plan.Modified() && m.proxy.Count(faultproxy.DryRuns) == 0
}

// serverWouldChange returns the object before and after a dry run, if they differ.
func (m *meddling) serverWouldChange(object manifest.Object) string {
	r, name := m.resource(object), object.GetName()
	before, err := r.Get(m.t.Context(), name)
	if err != nil {
		return err.Error()
	}
	after, err := r.Patch(m.t.Context(), name, types.ApplyPatchType, m.lastSentByName[name], thole.FieldManager("thole"), thole.Force(), thole.DryRun())
	if err != nil {
		return err.Error()
	}
	for _, u := range []*unstructured.Unstructured{before, after} {
		for _, noise := range []string{"managedFields", "resourceVersion", "generation", "annotations/deployment.kubernetes.io/revision"} {
			unstructured.RemoveNestedField(u.Object, append([]string{"metadata"}, strings.SplitN(noise, "/", 2)...)...)
		}
		delete(u.Object, "status") // A controller may write it between the two requests.
	}
	if reflect.DeepEqual(before, after) {
		return ""
	}
	return asJSONText(before.Object) + "\n" + asJSONText(after.Object)
}

func asJSONText(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}

// meddle tries random writes until the server takes one, and says what it was.
func (m *meddling) meddle(object manifest.Object) string {
	ctx, r, name := m.t.Context(), m.resource(object), object.GetName()
	for {
		live, err := r.Get(ctx, name)
		if err != nil {
			return "nothing, it is gone"
		}
		var what string
		switch dice := m.random.IntN(20); {
		case dice == 0:
			what, err = "delete", r.Delete(ctx, name)
		case dice == 1:
			what = "re-create from a copy, after " + m.edit(live.Object, object.Object)
			live.SetManagedFields(nil)
			live.SetResourceVersion("")
			if _, err = r.Update(ctx, live, thole.DryRun()); err == nil {
				m.check(r.Delete(ctx, name))
				_, _ = r.Create(ctx, live)
			}
		case dice < 4:
			what = "scale"
			_, err = r.SetScale(ctx, name, m.random.Int32N(2))
		case dice == 4:
			what = "apply of stringData"
			_, err = r.Apply(ctx, map[string]any{"metadata": map[string]any{"name": name}, "stringData": map[string]any{"user": "other"}}, thole.Force())
		case dice < 10:
			config := object.DeepCopy()
			what = "apply after " + m.edit(config.Object, object.Object) + " and " + m.edit(config.Object, object.Object)
			_, err = r.Apply(ctx, config, thole.Force())
		case dice == 10:
			what = "apply of nothing"
			_, err = r.Apply(ctx, map[string]any{"metadata": map[string]any{"name": name}})
		case dice < 14:
			what = "merge patch: " + m.edit(live.Object, object.Object)
			live.SetManagedFields(nil)
			_, err = r.Patch(ctx, name, types.MergePatchType, []byte(asJSONText(live.Object)))
		default:
			what = "update: " + m.edit(live.Object, object.Object)
			_, err = r.Update(ctx, live)
		}
		if err == nil {
			return what
		}
	}
}

// edit changes one place in an object, walking down mostly where the manifest has something to say.
func (m *meddling) edit(object, guide map[string]any) string {
	var tops []string
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !slices.Contains([]string{"apiVersion", "kind", "metadata", "status"}, key) {
			tops = append(tops, key)
		}
	}
	if len(tops) == 0 || m.random.IntN(6) == 0 {
		metadata, _ := object["metadata"].(map[string]any)
		return "metadata" + m.editField(metadata, []string{"labels", "annotations"}[m.random.IntN(2)], nil)
	}
	key := tops[m.random.IntN(len(tops))]
	return m.editField(object, key, guide[key])
}

func (m *meddling) editField(parent map[string]any, key string, guide any) string {
	value, what := m.editValue(parent[key], guide)
	if parent[key] = value; value == nil {
		delete(parent, key)
	}
	return "." + key + what
}

func (m *meddling) editValue(value, guide any) (any, string) {
	dice := m.random.IntN(12)
	if dice == 0 || value == nil {
		return nil, " removed"
	}
	switch v := value.(type) {
	case map[string]any:
		keys := slices.Sorted(maps.Keys(v))
		inner, _ := guide.(map[string]any)
		if len(inner) > 0 && dice > 3 {
			keys = slices.Sorted(maps.Keys(inner))
		}
		switch {
		case dice == 1:
			return map[string]any{}, " emptied"
		case dice == 2 || len(keys) == 0:
			v["extra"] = "eHRy"
			return v, " got a key"
		}
		key := keys[m.random.IntN(len(keys))]
		return v, m.editField(v, key, inner[key])
	case []any:
		if dice == 1 || len(v) == 0 {
			return []any{}, " emptied"
		}
		i := m.random.IntN(len(v))
		if dice < 4 {
			var twin any = "extra"
			if item, ok := v[i].(map[string]any); ok {
				item = maps.Clone(item)
				item["name"], twin = "extra", item
			}
			return append(v, twin), " got an item"
		}
		var inner any
		if list, _ := guide.([]any); i < len(list) {
			inner = list[i]
		}
		item, what := m.editValue(v[i], inner)
		if v[i] = item; item == nil {
			v = slices.Delete(v, i, i+1)
		}
		return v, fmt.Sprintf("[%d]%s", i, what)
	}
	if dice < 5 {
		return nil, " removed"
	}
	switch v := value.(type) {
	case int64:
		return v + 1, " raised"
	case bool:
		return !v, " flipped"
	default:
		return "b3RoZXI0", " changed" // Also base64, for Secrets.
	}
}
