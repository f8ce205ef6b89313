package flat

import (
	"bytes"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	goruntime "runtime"
	"strings"
	"testing"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"

	"github.com/thole-dev/thole/internal/testkit"
)

// codecs keeps one codec for each type, so that values meet bundles that were made for others.
type codecs map[reflect.Type]*Codec

// roundTrip fails the test unless what pointer leads to comes back as it is.
func (c codecs) roundTrip(t *testing.T, pointer any) {
	t.Helper()
	value := reflect.ValueOf(pointer)
	if c[value.Type()] == nil {
		c[value.Type()] = NewCodec(value.Type().Elem())
	}
	codec, got := c[value.Type()], reflect.New(value.Type().Elem())
	data, ok := codec.Append(nil, value)
	if !ok {
		t.Fatalf("a %T was not encoded", pointer)
	}
	codec.Read(data, got)
	if again, _ := codec.Append(nil, got); !bytes.Equal(again, data) {
		t.Errorf("equal values of %T have different encodings", pointer)
	}
	clear(data) // The result must not depend on it.
	if !reflect.DeepEqual(got.Interface(), pointer) {
		t.Fatalf("got %+v\nwant %+v", got.Interface(), pointer)
	}
}

// fill sets every field with an even seed, and leaves some nil or empty with an odd one.
func fill(pointer any, seed int64) {
	randfill.NewWithSeed(seed).NilChance(float64(seed%2)*0.3).NumElements(int(1-seed%2), 2).MaxDepth(20).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = resource.MustParse([]string{"100m", "1.5Gi", "1e30", "123456789012345678901234567890"}[c.Intn(4)])
		},
		func(at *time.Time, c randfill.Continue) { *at = time.Unix(c.Int63n(2e9), c.Int63n(1e9)).UTC() },
		func(at *metav1.Time, c randfill.Continue) { at.Time = time.Unix(c.Int63n(2e9), 0) },
		func(raw *runtime.RawExtension, c randfill.Continue) { c.Fill(&raw.Raw) },
		func(text *string, c randfill.Continue) { *text = strings.Repeat(c.String(0), 1+c.Intn(20)/19*100) },
	).Fill(pointer)
}

func TestEveryBuiltInTypeComesBackAsItWas(t *testing.T) {
	c, types := codecs{}, map[reflect.Type]bool{}
	for _, goType := range scheme.Scheme.AllKnownTypes() {
		if _, ok := reflect.New(goType).Interface().(metav1.Object); ok {
			types[goType] = true
		}
	}
	if len(types) < 100 {
		t.Fatalf("found only %d types", len(types))
	}
	for goType := range types {
		for seed := range int64(4) {
			object := reflect.New(goType).Interface()
			fill(object, seed)
			c.roundTrip(t, object)
		}
	}
}

type word string

// custom has what the built-in types lack.
type custom struct {
	Small    int8
	Medium   uint16
	Floats   []float32
	Ratio    *float64
	Words    []word
	Word     *word
	Nested   [][]string
	Pointers []*custom
	Twice    **bool
	ByWord   map[word]*custom
	Lists    map[string][]int64
	Labels   *map[string]string
	Marks    []struct{}
	Set      map[string]struct{}
	At       time.Time
	Last     struct{}
}

func TestTypesOfEveryShapeComeBackAsTheyWere(t *testing.T) {
	c := codecs{}
	for seed := range int64(100) {
		value := new(custom)
		randfill.NewWithSeed(seed).NilChance(0.2).NumElements(0, 3).MaxDepth(8).Fill(value)
		c.roundTrip(t, value)
	}
	c.roundTrip(t, &struct {
		private  string
		interned []unique.Handle[string]
		unused   func()
		arrays   [][2]int
		now      time.Time
	}{private: "kept", interned: []unique.Handle[string]{{}, unique.Make("a")}, arrays: make([][2]int, 3), now: time.Now()})
	c.roundTrip(t, &unstructured.Unstructured{Object: map[string]any{
		"null": nil, "no": false, "yes": true, "": "", "low": int64(math.MinInt64), "half": 0.5,
		"empty": []any{map[string]any{}, []any{}}, "nil": []any{map[string]any(nil), []any(nil)},
	}})
}

func TestThePartsOfAUsualValueShareOneAllocationAndSurviveAppendsAndCollections(t *testing.T) {
	want := &corev1.PodSpec{Priority: new(int32(1))}
	for _, name := range []string{"a", "b", "c"} {
		want.Containers = append(want.Containers, corev1.Container{
			Args: []string{name, name}, Env: []corev1.EnvVar{{ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: name}}}},
		})
	}
	codec, got := NewCodec(reflect.TypeFor[corev1.PodSpec]()), new(corev1.PodSpec)
	data, _ := codec.Append(nil, reflect.ValueOf(want))
	allocations := testing.AllocsPerRun(100, func() {
		*got = corev1.PodSpec{}
		codec.Read(data, reflect.ValueOf(got))
	})
	if allocations > 4 { // The bundle and the strings; under the race detector a pool also forgets.
		t.Errorf("14 pointers and slices took %v allocations", allocations)
	}
	_ = append(got.Containers[0].Args, "more")
	got.Containers[1].Env[0].ValueFrom.FieldRef = &corev1.ObjectFieldSelector{FieldPath: strings.Clone("b")}
	for range 3 {
		goruntime.GC()
		fill(new(corev1.PodSpec), 2) // It would overwrite what had been freed.
	}
	testkit.Equal(t, "equal", reflect.DeepEqual(got, want), true)
}

func TestWhatWouldNotComeBackIsRefused(t *testing.T) {
	loop, jsonLoop := new(custom), map[string]any{}
	loop.Pointers, jsonLoop["a"], jsonLoop["b"] = []*custom{loop, loop}, jsonLoop, jsonLoop
	for name, pointer := range map[string]any{
		"a function":           &struct{ F func() }{func() {}},
		"an array":             &struct{ A [1]int }{[1]int{1}},
		"a map by numbers":     &map[int]string{1: "a"},
		"a private pointer":    new(netip.MustParseAddr("127.0.0.1")),
		"a foreign time zone":  &custom{At: time.Unix(1, 0).In(time.FixedZone("", 3600))},
		"an int among JSON":    &map[string]any{"a": 1, "b": "c"},
		"an embedded object":   &runtime.RawExtension{Object: &corev1.Pod{}},
		"a loop":               loop,
		"a loop among JSON":    &jsonLoop,
		"a fault, then a time": &struct{ A, B time.Time }{time.Unix(1, 0).In(time.FixedZone("", 60)), time.Unix(1, 0)},
	} {
		value := reflect.ValueOf(pointer)
		_, ok := NewCodec(value.Type().Elem()).Append(nil, value)
		testkit.Equal(t, "encoded "+name, ok, false)
	}
}

func TestAnotherTypeThanTheCodecsIsRefused(t *testing.T) {
	defer func() {
		testkit.Equal(t, "the panic", fmt.Sprint(recover()), "flat: a *int8 does not point to a v1.Pod")
	}()
	NewCodec(reflect.TypeFor[corev1.Pod]()).Read([]byte{0}, reflect.ValueOf(new(int8)))
}
