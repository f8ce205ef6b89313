package plan

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"pgregory.net/rapid"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/property"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
)

func TestWhatIsDoneAboutOneObject(t *testing.T) {
	type live = *unstructured.Unstructured
	edit := func(u live) { u.Object["data"] = map[string]any{"k": "edited"} }
	disown := func(u live) {
		u.SetManagedFields([]metav1.ManagedFieldsEntry{entryOf("thole", map[string]any{"metadata": u.Object["metadata"]})})
	}
	annotate := func(key, value string) func(live) {
		return func(u live) { u.Object = fields.At("metadata", "annotations", key).With(u.Object, value) }
	}
	for name, c := range map[string]struct {
		change func(live)
		then   func(*world, *observe.Object)
		want   string
	}{
		"absent":                {then: func(_ *world, seen *observe.Object) { seen.Live = nil }, want: "write a: created"},
		"as applied":            {want: "nothing a: unchanged"},
		"from another input":    {change: annotate("thole.dev/digest", "other"), want: "write a: updated"},
		"edited and taken":      {change: func(u live) { edit(u); disown(u) }, want: "verify a: updated"},
		"edited but still ours": {change: edit, want: "verify a: updated"},
		"equal but not ours":    {change: disown, want: "verify a: unchanged"},
		"out of the set":        {change: func(u live) { u.SetLabels(nil) }, want: "write a: updated"},
		"in another set":        {change: func(u live) { u.SetLabels(map[string]string{marked.MemberLabel: "other"}) }, want: "nothing a: failed"},
		"marked in the cluster": {change: annotate("kustomize.toolkit.fluxcd.io/reconcile", "disabled"), want: "nothing a: ignored"},
		"only metadata":         {then: func(_ *world, seen *observe.Object) { seen.Live.JSON = nil }, want: "verify a: updated"},
		"a verified version":    {then: func(_ *world, seen *observe.Object) { seen.Live.JSON, seen.Verified = nil, true }, want: "nothing a: unchanged"},
		"asked to verify": {
			then: func(w *world, _ *observe.Object) { w.in.Verify = func(object.ID, metav1.Object) bool { return true } }, want: "verify a: unchanged",
		},
		"always recreated": {then: func(w *world, _ *observe.Object) { w.in.Objects[0].RecreateAlways = true }, want: "write a: recreated"},
		"forbidden": {
			then: func(_ *world, seen *observe.Object) {
				seen.Live, seen.Err = nil, apierrors.NewForbidden(schema.GroupResource{}, "a", errors.New("no"))
			},
			want: "nothing a: failed",
		},
	} {
		w := newWorld()
		if seen := w.applied(w.want(builtin.ConfigMap, "a", "data: {k: v}"), c.change); c.then != nil {
			c.then(w, seen)
		}
		testkit.Equal(t, name, describe(Make(w.in, w.c)), c.want+", barrier")
	}
}

func TestWhatIsPrunedAndInWhichOrder(t *testing.T) {
	w := newWorld()
	w.want(builtin.ConfigMap, "wanted", "")
	w.leaving(builtin.Namespace, "ns", "")
	w.leaving(builtin.Namespace, "empty", "")
	w.leaving(builtin.ServiceAccount, "account", "")
	w.leaving(builtin.ConfigMap, "marked", "metadata: {annotations: {helm.sh/resource-policy: keep}, ownerReferences: [{uid: owner}]}")
	w.leaving(builtin.ConfigMap, "owner", "")
	w.leaving(builtin.ConfigMap, "theirs", "").Applier = "other"
	w.leaving(builtin.PersistentVolumeClaim, "data", "")
	w.leaving(builtin.StatefulSet, "database", "").Holdings.Claim = "data-0"
	w.leaving(builtin.Deployment, "web", "")
	w.leaving(schema.GroupKind{Group: "example.invalid", Kind: "Widget"}, "widget", "")
	testkit.Equal(t, "steps", describe(Make(w.in, w.c)), "write wanted: created, barrier, delete widget: pruned, nothing database: kept, delete web: pruned, "+
		"nothing data: kept, delete account: pruned, nothing marked: kept, nothing owner: kept, nothing theirs: kept, delete empty: pruned, nothing ns: kept")
}

func TestWhatWaitsForAQuotaAndWhatForAnAddress(t *testing.T) {
	w := newWorld()
	quota := w.want(builtin.ResourceQuota, "q", "")
	w.want(builtin.RoleBinding, "b", "")
	w.want(builtin.Service, "new", "spec: {ports: [{port: 80, nodePort: 30001}]}")
	old := w.leaving(builtin.Service, "old", "spec: {clusterIP: 10.0.0.1, ports: [{port: 80, nodePort: 30001}]}")
	w.leaving(builtin.Service, "unrelated", "spec: {clusterIP: 10.0.0.2, ports: [{port: 80}]}")
	steps := Make(w.in, w.c).Steps
	testkit.Equal(t, "the binding's needs", len(steps[1].Needs), 0)
	testkit.Equal(t, "the Service's needs", fmt.Sprint(steps[2].Needs), fmt.Sprint([]input.Need{{Address: quota.Address, Ready: true}}))
	testkit.Equal(t, "displaced", fmt.Sprint(steps[2].Displaces), fmt.Sprint([]object.ID{old.ID}))
	w.applied(quota, nil)
	testkit.Equal(t, "needs of an unchanged quota", len(Make(w.in, w.c).Steps[2].Needs), 0)
}

func TestWhatFollowsARefusal(t *testing.T) {
	conflict := func(field string) error {
		return apierrors.NewApplyConflict([]metav1.StatusCause{{Type: metav1.CauseTypeFieldManagerConflict, Message: `conflict with "other"`, Field: field}}, "")
	}
	invalid := func(detail string) error {
		return apierrors.NewInvalid(builtin.ConfigMap, "a", field.ErrorList{field.Forbidden(field.NewPath("data"), detail)})
	}
	for name, c := range map[string]struct {
		refusal  error
		recreate bool
		method   Method
		force    bool
		says     string
	}{
		"a conflict":            {refusal: conflict(".data.k"), says: "{other data.k}"},
		"one over our own mark": {refusal: conflict(".metadata.annotations.thole.dev/digest"), force: true},
		"a lost race":           {refusal: apierrors.NewConflict(schema.GroupResource{}, "a", errors.New("modified")), says: "keeps changing"},
		"an immutable field":    {refusal: invalid("field is immutable"), says: "data is immutable"},
		"with recreating":       {refusal: invalid("field is immutable"), recreate: true, method: Recreate},
		"any other complaint":   {refusal: invalid("too large"), recreate: true, method: Repair},
		"a repeated key":        {refusal: apierrors.NewInternalError(errors.New("failed to create typed patch object: duplicate entries for key")), method: Overwrite},
		"a misspelt field":      {refusal: apierrors.NewInternalError(errors.New("failed to create typed patch object: field not declared in schema")), says: "not declared"},
	} {
		world := newWorld()
		o := world.want(builtin.ConfigMap, "a", "data: {k: v}")
		o.RecreateOnChange = c.recreate
		w := testkit.Must(NewWrite(world.in, o, world.applied(o, nil)))
		err := w.Revise(c.refusal, nil)
		if (err != nil) != (c.says != "") || !strings.Contains(fmt.Sprint(err), c.says) || w.Method != c.method || w.Force != c.force {
			t.Errorf("%s: got the method %d, force %v and the error %v", name, w.Method, w.Force, err)
		}
	}
}

// randomWorld has objects that are new, unchanged, changed or leaving, some of them marked or owned by others.
func randomWorld(t *rapid.T) *world {
	w := newWorld()
	w.in.AllowDataLoss, w.in.Wait = rapid.Bool().Draw(t, "allow data loss"), rapid.Bool().Draw(t, "wait")
	kinds := []schema.GroupKind{builtin.ConfigMap, builtin.PersistentVolumeClaim, builtin.Deployment, builtin.ClusterRole}
	n := rapid.IntRange(0, 8).Draw(t, "objects")
	for i := range n {
		kind, name := rapid.SampledFrom(kinds).Draw(t, "kind"), strconv.Itoa(i)
		text := fmt.Sprintf(`metadata: {labels: {thole.dev/prune: %s}, ownerReferences: [{uid: "%d"}]}`,
			rapid.SampledFrom([]string{"x", "x", "disabled"}).Draw(t, "mark"), rapid.IntRange(0, 2*n).Draw(t, "owner"))
		switch rapid.IntRange(0, 4).Draw(t, "state") {
		case 0:
			w.want(kind, name, text)
		case 1:
			w.applied(w.want(kind, name, text), nil)
		case 2:
			w.applied(w.want(kind, name, text), func(u *unstructured.Unstructured) { u.SetAnnotations(nil) })
		default:
			w.leaving(kind, name, text)
		}
	}
	return w
}

func TestAPlanNeverDeletesWhatHasToStay(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		w := randomWorld(t)
		p := Make(w.in, w.c)
		objects, deletions := Split(p.Steps)
		if len(objects) != len(w.in.Objects) || len(deletions) != len(w.c.Leaving) || p.Steps[len(objects)].AwaitReady != w.in.Wait {
			t.Fatalf("got %s", describe(p))
		}
		for i, s := range p.Steps {
			if s.Do != DoDelete {
				continue
			}
			if i < len(objects) || s.Seen.Live.Meta.Labels["thole.dev/prune"] == "disabled" || s.Is(builtin.PersistentVolumeClaim) && !w.in.AllowDataLoss {
				t.Fatalf("%s is deleted: %s", s.ID, describe(p))
			}
			for _, other := range p.Steps {
				if live := other.Live(); live != nil && other.Do != DoDelete && live.Meta.OwnerReferences[0].UID == s.Seen.Live.UID() {
					t.Fatalf("%s is deleted, and owns %s: %s", s.ID, other.ID, describe(p))
				}
			}
		}
		if again := describe(Make(w.in, w.c)); again != describe(p) {
			t.Fatalf("planning again gives %s, after %s", again, describe(p))
		}
	})
}

func TestTheRecordCoversEveryMemberWhereverARunStops(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		w := randomWorld(t)
		p := Make(w.in, w.c)
		if p.Idle() && slices.ContainsFunc(p.Steps, (*Step).Writes) {
			t.Fatalf("no lease is taken for %s", describe(p))
		}
		widened, final := p.WidenedRecord(), w.c.Record.Clone()
		for _, s := range p.Steps {
			if s.Do == DoDelete {
				s.Gone = rapid.Bool().Draw(t, "gone")
			}
		}
		p.UpdateRecord(final, p.Steps)
		needed := sets.New[schema.GroupKind]()
		for _, s := range p.Steps {
			if s.Do != DoBarrier && !widened.Scope.Kinds.Has(s.ID.GroupKind()) {
				t.Fatalf("%s is not covered before the run", s.ID)
			}
			if s.Do != DoBarrier && !s.Gone {
				needed.Insert(s.ID.GroupKind())
			}
		}
		if !final.Scope.Kinds.Equal(needed) {
			t.Fatalf("the record lists %v, want %v", final.Scope.Kinds, needed)
		}
	})
}
