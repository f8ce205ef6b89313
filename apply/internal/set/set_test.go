package set

import (
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/serverset"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m, sandboxtest.SkipIfShort())) }

func TestNames(t *testing.T) {
	for text, want := range map[string]string{
		"app": "/app", "configmap/app": "configmap/app", "widgets.example.invalid/a.b": "widgets.example.invalid/a.b",
		"My App": "", "/app": "", "secret/": "", "a/b/c": "", strings.Repeat("a", 250): "",
	} {
		if ref, err := Parse("ns", text); (err != nil) != (want == "") || err == nil && ref.Parent+"/"+ref.Name != want {
			t.Errorf("%q: got %+v, %v", text, ref, err)
		}
	}
}

func TestRecordComesBackAsItWasStored(t *testing.T) {
	r := New(Ref{Namespace: "ns", Name: "app"})
	r.Scope.Add(builtin.Job, "other")
	r.Jobs["ns/a"], r.Status, r.Adopted, r.Verified = Job{Digest: "d", UID: "u", Failed: true}, "well", "applyset-x-v1", sets.New[uint64](0, 1<<63)
	r.Holder = &Holder{Name: "someone", Renewed: time.Unix(1, 0).UTC(), Seconds: 15}
	got := testkit.Must(Decode(r.Ref, r.Encode()))
	if got.stored = nil; !reflect.DeepEqual(got, r) {
		t.Errorf("got %+v, want %+v", got, r)
	}
	for i := range uint64(3 * mostVersions) {
		r.Verified.Insert(i)
	}
	if size := r.Encode().Size(); size > 512<<10 {
		t.Errorf("the record of a huge set takes %d bytes", size)
	}
}

func TestVersionIgnoresOnlyTheStatus(t *testing.T) {
	type meta = metav1.ObjectMeta
	for name, c := range map[string]struct {
		a, b meta
		same bool
	}{
		"a status":              {meta{Generation: 1, ResourceVersion: "1"}, meta{Generation: 1, ResourceVersion: "2"}, true},
		"a rollout's number":    {meta{Generation: 1}, meta{Generation: 1, Annotations: map[string]string{"deployment.kubernetes.io/revision": "1"}}, true},
		"no generation":         {meta{ResourceVersion: "1"}, meta{ResourceVersion: "2"}, false},
		"a spec":                {meta{Generation: 1}, meta{Generation: 2}, false},
		"another object":        {meta{Generation: 1, UID: "a"}, meta{Generation: 1, UID: "b"}, false},
		"a label or annotation": {meta{Generation: 1, Labels: map[string]string{"a": "b"}}, meta{Generation: 1, Annotations: map[string]string{"a": "b"}}, false},
		"our fields":            {meta{Generation: 1}, meta{Generation: 1, ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "us", FieldsV1: metav1.NewFieldsV1("{}")}}}, false},
	} {
		testkit.Equal(t, name, Version(&c.a, "us") == Version(&c.b, "us"), c.same)
	}
}

func TestOnlyWhatKubectlAppliedIsAdopted(t *testing.T) {
	r := New(Ref{Namespace: "ns", Name: "app"})
	r.Adopted = "theirs"
	owns := metav1.NewFieldsV1(`{"f:metadata":{"f:labels":{"f:` + marked.MemberLabel + `":{}}}}`)
	for name, c := range map[string]struct {
		manager, operation, lastApplied string
		controlled, member              bool
	}{
		"client-side":           {"kubectl-client-side-apply", "Update", "a", false, true},
		"server-side":           {"kubectl", "Apply", "", true, true},
		"under another name":    {"pipeline", "Apply", "", false, true},
		"a Service's Endpoints": {"kube-controller-manager", "Update", "", false, false},
		"an operator's child":   {"operator", "Apply", "", true, false},
		"a copy":                {"kubectl-create", "Update", "original", false, false},
	} {
		live := &metav1.ObjectMeta{
			Name: "a", Labels: map[string]string{marked.MemberLabel: "theirs"},
			Annotations:     map[string]string{serverset.LastApplied: `{"metadata":{"name":"` + c.lastApplied + `"}}`},
			OwnerReferences: []metav1.OwnerReference{{Controller: &c.controlled}},
			ManagedFields:   []metav1.ManagedFieldsEntry{{Manager: c.manager, Operation: metav1.ManagedFieldsOperationType(c.operation), FieldsV1: owns}},
		}
		testkit.Equal(t, name, r.Applier(object.ID{Name: "a"}, live, "us") == "us", c.member)
	}
}

// stores returns a store behind a proxy, and another for the same set.
func stores(t *testing.T) (ours, theirs Store, proxy *faultproxy.Proxy) {
	t.Parallel()
	direct := sandboxtest.Client(t)
	proxy = faultproxy.Start(t, sandboxtest.RESTConfig(t))
	ref := Ref{Namespace: direct.Namespace(), Name: "app"}
	return Store{(*conn.Conn)(testkit.Must(thole.Connect(thole.Config{REST: proxy.RESTConfig()}))), ref}, Store{(*conn.Conn)(direct), ref}, proxy
}

func TestOnlyOneOfTwoRunsGetsTheLease(t *testing.T) {
	ours, theirs, _ := stores(t)
	seen := testkit.Must(theirs.Read(t.Context()))
	lease := testkit.Must(ours.Acquire(t.Context(), seen, time.Hour, func(err error) { t.Error(err) }))
	if _, err := theirs.Acquire(t.Context(), seen, time.Hour, nil); !errors.Is(err, ErrRaced) {
		t.Fatalf("got %v", err)
	}
	free := testkit.Must(theirs.AwaitFree(t.Context(), func(string) {
		testkit.Check(t, lease.Release(t.Context(), func(r *Record) { r.Status = "done" }))
	}))
	testkit.Equal(t, "the status", free.Status, "done")
}

func TestExpiredLeaseHoldsWritesBackUntilItIsRenewedOrLost(t *testing.T) {
	ours, theirs, proxy := stores(t)
	ctx, lost := context.WithCancelCause(t.Context())
	defer lost(nil)
	lease := testkit.Must(ours.Acquire(ctx, New(ours.Ref), 200*time.Millisecond, lost))
	defer lease.Abandon()
	expire := func() (heal func()) {
		rule := proxy.Inject(faultproxy.Stall())
		testkit.Eventually(t, "writes are held back", func() bool {
			brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			return lease.AwaitValid(brief) != nil
		})
		return rule.Remove
	}
	expire()()
	testkit.Check(t, lease.AwaitValid(ctx))

	heal := expire()
	testkit.Check(t, theirs.Modify(ctx, func(r *Record) bool {
		r.Holder = &Holder{Name: "another"}
		return true
	}))
	if heal(); lease.AwaitValid(ctx) == nil || !errors.Is(context.Cause(ctx), ErrLeaseLost) {
		t.Errorf("the run goes on: %v", context.Cause(ctx))
	}
}
