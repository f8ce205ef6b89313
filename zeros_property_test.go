package thole_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/interop"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// everyTag has a field of one type under each way of tagging it.
type everyTag[V any] struct {
	Plain        V  `json:"plain"`
	Empty        V  `json:"empty,omitempty"`
	Zero         V  `json:"zero,omitzero"`
	Pointer      *V `json:"pointer"`
	PointerEmpty *V `json:"pointerEmpty,omitempty"`
}

type leaves struct {
	Int    everyTag[int]    `json:"int"`
	Bool   everyTag[bool]   `json:"bool,omitzero"`
	String everyTag[string] `json:"string,omitempty"`
}

type mixture struct {
	leaves
	Struct everyTag[everyTag[bool]]           `json:"struct"`
	List   everyTag[[]everyTag[int]]          `json:"list"`
	Map    everyTag[map[string]everyTag[int]] `json:"map"`
}

type mixed struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              mixture `json:"spec"`
}

// fill gives v a random value, in which zeros are common at every level.
func fill(random *rand.Rand, v reflect.Value) {
	if random.IntN(4) == 0 {
		return
	}
	switch v.Kind() {
	case reflect.Int:
		v.SetInt(random.Int64N(3))
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.String:
		v.SetString(strings.Repeat("x", random.IntN(2)))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(random, v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), random.IntN(3), 3))
		for _, item := range v.Seq2() {
			fill(random, item)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range random.IntN(3) {
			item := reflect.New(v.Type().Elem()).Elem()
			fill(random, item)
			v.SetMapIndex(reflect.ValueOf(fmt.Sprint("k", random.IntN(3))), item)
		}
	default:
		for _, field := range v.Fields() {
			fill(random, field)
		}
	}
}

// randomSchema returns a schema for t in which some fields have defaults, and some may be null.
func randomSchema(random *rand.Rand, t reflect.Type) map[string]any {
	var s map[string]any
	switch t.Kind() {
	case reflect.Pointer:
		return randomSchema(random, t.Elem())
	case reflect.Int:
		s = map[string]any{"type": "integer", "default": 7}
	case reflect.Bool:
		s = map[string]any{"type": "boolean", "default": true}
	case reflect.String:
		s = map[string]any{"type": "string", "default": "given"}
	case reflect.Slice:
		s = map[string]any{"type": "array", "items": randomSchema(random, t.Elem()), "default": []any{map[string]any{}}}
	case reflect.Map:
		s = map[string]any{"type": "object", "additionalProperties": randomSchema(random, t.Elem())}
	default:
		properties := map[string]any{"unknown": map[string]any{"type": "string"}}
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				properties[name] = randomSchema(random, field.Type)
			}
		}
		s = map[string]any{"type": "object", "properties": properties, "default": map[string]any{}}
	}
	if random.IntN(2) == 0 {
		delete(s, "default")
	}
	s["nullable"] = random.IntN(4) == 0
	return s
}

func TestWritesStoreWhatTheDynamicClientStoresForTheSameJSON(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 0))
		gvk := schema.GroupVersionKind{Group: fmt.Sprintf("s%d.%s.example", seed, c.Namespace()), Version: "v1", Kind: "Mixed"}
		installCRD(t, gvk.GroupKind(), crdVersion("v1", randomSchema(random, reflect.TypeFor[mixture]())))
		ours := thole.ForGVK[mixed](c, gvk)
		peer := testkit.Must(interop.Dynamic(c)).Resource(testkit.Must(ours.Kind(ctx)).GroupVersionResource()).Namespace(c.Namespace())
		for round := range 8 {
			name, peerVersion := fmt.Sprint("ours-", round), ""
			for _, verb := range []string{"Create", "Update", "Modify", "Update", "Modify"} {
				value := &mixed{ObjectMeta: metav1.ObjectMeta{Name: name}}
				fill(random, reflect.ValueOf(&value.Spec).Elem())
				value.SetGroupVersionKind(gvk)
				sent, same := testkit.Must(json.Marshal(value)), &unstructured.Unstructured{}
				testkit.Check(t, same.UnmarshalJSON(sent))
				same.SetName(fmt.Sprint("peer-", round))
				same.SetResourceVersion(peerVersion)

				var want *unstructured.Unstructured
				if verb == "Create" {
					testkit.Must(ours.Create(ctx, value))
					want = testkit.Must(peer.Create(ctx, same, metav1.CreateOptions{}))
				} else {
					// Somebody else sets a field that the struct does not know, and zeros that its tags would omit.
					const theirs = `{"spec":{"struct":{"unknown":"kept"},"int":{"empty":0,"zero":0},"bool":{"empty":false},"list":{"empty":[]}}}`
					testkit.Must(peer.Patch(ctx, name, types.MergePatchType, []byte(theirs), metav1.PatchOptions{}))
					testkit.Check(t, unstructured.SetNestedField(same.Object, "kept", "spec", "struct", "unknown"))
					want = testkit.Must(peer.Update(ctx, same, metav1.UpdateOptions{}))
				}
				switch verb {
				case "Update":
					testkit.Must(ours.Update(ctx, value))
				case "Modify":
					testkit.Must(ours.Modify(ctx, name, func(m *mixed) error { m.Spec = value.Spec; return nil }))
				}
				peerVersion = want.GetResourceVersion()
				if got := testkit.Must(peer.Get(ctx, name, metav1.GetOptions{})); !reflect.DeepEqual(got.Object["spec"], want.Object["spec"]) {
					t.Fatalf("seed %d, round %d: %s of %s\n stored %s\ninstead of %s", seed, round, verb, sent, testkit.Must(json.Marshal(got.Object["spec"])), testkit.Must(json.Marshal(want.Object["spec"])))
				}
			}
		}
	}
}
