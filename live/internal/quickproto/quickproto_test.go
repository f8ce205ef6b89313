package quickproto

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"
)

type message interface {
	unmarshaler
	Marshal() ([]byte, error)
}

// encoded fills the object at random and encodes it. With an even seed, every field is set.
func encoded(t testing.TB, object message, seed int64) []byte {
	randfill.NewWithSeed(seed).NilChance(float64(seed%2)*0.3).NumElements(1, 2).MaxDepth(24).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(1e7), resource.DecimalSI)
		},
		func(at *metav1.Time, c randfill.Continue) { at.Time = time.Unix(c.Int63n(2e9), 0) },
		func(raw *runtime.RawExtension, c randfill.Continue) { c.Fill(&raw.Raw) },
		func(text *string, c randfill.Continue) { *text = strings.Repeat(c.String(0), 1+c.Intn(10)/9*20) },
	).Fill(object)
	data, err := object.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryBuiltInTypeIsDecodedAsItsGeneratedCodeDoes(t *testing.T) {
	types := map[reflect.Type]bool{reflect.TypeFor[metav1.PartialObjectMetadata](): true}
	for _, goType := range scheme.Scheme.AllKnownTypes() {
		if _, ok := reflect.New(goType).Interface().(message); ok && !strings.HasSuffix(goType.Name(), "List") {
			types[goType] = true
		}
	}
	if len(types) < 100 {
		t.Fatalf("found only %d types", len(types))
	}
	for goType := range types {
		for seed := range int64(8) {
			data := encoded(t, reflect.New(goType).Interface().(message), seed)
			got, want := reflect.New(goType), reflect.New(goType).Interface().(message)
			ok, err := decodeInto(goType, got.UnsafePointer(), data), want.Unmarshal(data)
			clear(data) // The result must not depend on it.
			if !ok || err != nil || !reflect.DeepEqual(got.Interface(), want) {
				t.Errorf("%s.%s, seed %d: decoded=%t, %v, or the results differ", goType.PkgPath(), goType.Name(), seed, ok, err)
				break
			}
		}
	}
}

func TestFieldsOfANewerServerAreSkipped(t *testing.T) {
	data := protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "new")
	known, _ := (&corev1.Pod{Spec: corev1.PodSpec{NodeName: "n"}}).Marshal()
	if pod := Decode[corev1.Pod](append(data, known...)); pod == nil || pod.Spec.NodeName != "n" {
		t.Errorf("got %v", pod)
	}
}

// A new kind of field in a pod would leave its whole struct to the generated code, with no other sign.
func TestAPodsStringsShareAllocations(t *testing.T) {
	var container corev1.Container
	var status corev1.ContainerStatus
	var spec corev1.PodSpec
	var conditions []corev1.PodCondition
	for i := range 100 {
		text := fmt.Sprint("text", i)
		container.Env, spec.Tolerations = append(container.Env, corev1.EnvVar{Name: text}), append(spec.Tolerations, corev1.Toleration{Key: text})
		status.VolumeMounts, conditions = append(status.VolumeMounts, corev1.VolumeMountStatus{Name: text}), append(conditions, corev1.PodCondition{Reason: text})
	}
	spec.Containers = []corev1.Container{container}
	data, _ := (&corev1.Pod{Spec: spec, Status: corev1.PodStatus{Conditions: conditions, ContainerStatuses: []corev1.ContainerStatus{status}}}).Marshal()
	if got := testing.AllocsPerRun(10, func() { Decode[corev1.Pod](data) }); got > 50 {
		t.Errorf("400 strings took %v allocations", got)
	}
}

func FuzzWhatIsDecodedIsWhatTheGeneratedCodeDecodes(f *testing.F) {
	small, _ := (&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"k": "v"}, Finalizers: []string{"a", "b"}, DeletionGracePeriodSeconds: new(int64(-1))},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{TTY: true}}, Overhead: corev1.ResourceList{"cpu": resource.MustParse("1")}},
	}).Marshal()
	f.Add(bytes.Repeat(small, 2)) // A field that comes twice is merged.
	for cut := range small {
		f.Add(small[:cut])
	}
	f.Add(encoded(f, new(corev1.Pod), 1))
	f.Fuzz(func(t *testing.T, data []byte) { agree(t, data) })
}

func TestDamagedDataIsRefusedOrDecodedAsTheGeneratedCodeDoes(t *testing.T) {
	random, decoded := rand.New(rand.NewPCG(1, 2)), 0
	for seed := range int64(20) {
		whole := encoded(t, new(corev1.Pod), 2*seed+1)
		for range 100 {
			data := bytes.Clone(whole)
			if data[random.IntN(len(data))] ^= 1 << random.IntN(8); agree(t, data) {
				decoded++
			}
		}
	}
	if decoded < 100 || decoded == 2000 {
		t.Errorf("%d of 2,000 were decoded, so one of the two outcomes is not tested", decoded)
	}
}

func agree(t *testing.T, data []byte) (decoded bool) {
	got, want := Decode[corev1.Pod](data), new(corev1.Pod)
	if got == nil {
		return false
	}
	if err := want.Unmarshal(data); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("the generated code gives another pod, or %v, for %q", err, data)
	}
	return true
}
