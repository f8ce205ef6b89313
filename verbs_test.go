package thole_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// ownWorkload is a user's struct for Deployments, and for Widgets of the same shape.
type ownWorkload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas        *int32                `json:"replicas"`
		MinReadySeconds int32                 `json:"minReadySeconds"`
		Selector        *metav1.LabelSelector `json:"selector"`
		Template        struct {
			Metadata struct {
				Labels map[string]string `json:"labels"`
			} `json:"metadata"`
			Spec struct {
				Containers []struct {
					Name  string `json:"name"`
					Image string `json:"image"`
				} `json:"containers"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status struct {
		Replicas int32 `json:"replicas"`
	} `json:"status"`
}

// The user has rights in one namespace only, so these also show that nothing needs more.
func TestVerbs(t *testing.T) {
	t.Parallel()
	t.Run("built-in type", func(t *testing.T) { testVerbs[appsv1.Deployment](t, "deploy") })
	t.Run("own struct", func(t *testing.T) { testVerbs[ownWorkload](t, "deploy") })
	t.Run("unstructured", func(t *testing.T) { testVerbs[unstructured.Unstructured](t, "deploy") })
	t.Run("own struct of a custom kind", func(t *testing.T) { testVerbs[ownWorkload](t, "widgets.test") })
	t.Run("unstructured of a custom kind", func(t *testing.T) { testVerbs[unstructured.Unstructured](t, "widgets.test") })
}

// verbs drives a handle, and reads and edits its objects through their JSON.
type verbs[T any] struct {
	thole.Resource[T]
	client *thole.Client
	kind   thole.Kind
}

func (v verbs[T]) object(name, group string) *T {
	return testkit.FromYAML[T](fmt.Sprintf(`
apiVersion: %s
kind: %s
metadata: {name: %s, labels: {group: %s}}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: registry.invalid/web:1}]}`, v.kind.APIVersion(), v.kind.Kind, name, group))
}

func (verbs[T]) read(object *T) *appsv1.Deployment {
	return testkit.FromYAML[appsv1.Deployment](string(testkit.Must(json.Marshal(object))))
}

func (v verbs[T]) edit(object *T, change func(*appsv1.Deployment)) *T {
	d := v.read(object)
	change(d)
	*object = *testkit.FromYAML[T](string(testkit.Must(json.Marshal(d))))
	return object
}

func (v verbs[T]) stored(name string) *appsv1.Deployment {
	return v.read(testkit.Must(v.Get(ctx, name)))
}

func (v verbs[T]) names(options ...thole.Option) string {
	var listed, streamed []string
	for _, object := range testkit.Must(v.List(ctx, options...)).Items {
		listed = append(listed, v.read(object).Name)
	}
	for object, err := range v.All(ctx, options...) {
		streamed = append(streamed, v.read(testkit.Must(object, err)).Name)
	}
	if !slices.Equal(listed, streamed) {
		return fmt.Sprint("List gave ", listed, " and All ", streamed)
	}
	return strings.Join(listed, " ")
}

func testVerbs[T any](t *testing.T, kind string) {
	t.Parallel()
	namespace := sandboxtest.Namespace(t)
	c := testkit.Must(thole.Connect(thole.Config{REST: limitedTo(t, namespace), Namespace: namespace}))
	r := thole.ForKind[T](c, kind)
	v := verbs[T]{r, c, testkit.Must(r.Kind(ctx))}
	t.Run("create and get", v.testCreate)
	t.Run("list", v.testList)
	t.Run("update", v.testUpdate)
	t.Run("modify", v.testModify)
	t.Run("upsert", v.testUpsert)
	t.Run("apply", v.testApply)
	t.Run("patch", v.testPatch)
	t.Run("status and scale", v.testSubresources)
	t.Run("delete", v.testDelete)
	t.Run("dry run", v.testDryRun)
	t.Run("references", v.testReferences)
}

func (v verbs[T]) testCreate(t *testing.T) {
	given := v.object("made", "create")
	created := v.read(testkit.Must(v.Create(ctx, given)))
	if created.UID == "" || v.read(given).UID != "" {
		t.Errorf("the result has UID %q and the argument %q", created.UID, v.read(given).UID)
	}
	testkit.Equal(t, "UID", v.stored("made").UID, created.UID)
	testkit.Equal(t, "manager", created.ManagedFields[0].Manager, "thole")
	_, err := v.Create(ctx, given)
	failsWith(t, err, apierrors.IsAlreadyExists)

	_, err = v.Get(ctx, "absent")
	failsWith(t, err, apierrors.IsNotFound)
	if want := fmt.Sprintf("get %s %s/absent: ", v.kind.Kind, v.client.Namespace()); !strings.HasPrefix(err.Error(), want) {
		t.Errorf("%q does not start with %q", err, want)
	}
	if failure, ok := errors.AsType[*thole.Error](err); !ok || failure.Name != "absent" {
		t.Errorf("%#v does not carry the name", err)
	}
}

func (v verbs[T]) testList(t *testing.T) {
	for _, name := range []string{"l1", "l2", "l3"} {
		testkit.Must(v.Create(ctx, v.object(name, "list")))
	}
	testkit.Must(v.Create(ctx, v.object("l4", "other")))
	mine := thole.Labels("group=list")
	testkit.Equal(t, "by label, in pages", v.names(mine, thole.PageSize(2)), "l1 l2 l3")
	testkit.Equal(t, "by field", v.names(mine, thole.Fields("metadata.name!=l2")), "l1 l3")
	testkit.Equal(t, "by two selectors", v.names(mine, thole.LabelSelector(labels.SelectorFromSet(labels.Set{"group": "other"}))), "")
	testkit.Equal(t, "by no label", v.names(thole.LabelSelector(labels.Nothing()), mine), "")
	testkit.Equal(t, "by no field", v.names(thole.FieldSelector(fields.Nothing())), "")
	meta := testkit.Must(v.Metadata().List(ctx, mine))
	if len(meta.Items) != 3 || meta.Items[0].Kind != v.kind.Kind || meta.ResourceVersion == "" {
		t.Errorf("metadata: %+v", meta)
	}
}

func (v verbs[T]) testUpdate(t *testing.T) {
	object := testkit.Must(v.Create(ctx, v.object("updated", "update")))
	v.edit(object, func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(0)) })
	testkit.Must(v.Update(ctx, object))
	testkit.Equal(t, "replicas", *v.stored("updated").Spec.Replicas, 0)
	_, err := v.Update(ctx, v.edit(object, func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(5)) }))
	failsWith(t, err, apierrors.IsConflict)
}

func (v verbs[T]) testModify(t *testing.T) {
	testkit.Must(v.Create(ctx, v.object("counted", "modify")))
	together(6, func(int) {
		_, err := v.Modify(ctx, "counted", func(object *T) error {
			v.edit(object, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds++ })
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	testkit.Equal(t, "increments", v.stored("counted").Spec.MinReadySeconds, 6)
	refusal := errors.New("no")
	_, err := v.Modify(ctx, "counted", func(*T) error { return refusal })
	testkit.Equal(t, "the edit's error", err, refusal)
}

func (v verbs[T]) testUpsert(t *testing.T) {
	together(4, func(i int) {
		object := v.edit(v.object("merged", "upsert"), func(d *appsv1.Deployment) { d.Labels[fmt.Sprint("racer", i)] = "yes" })
		if _, err := v.Upsert(ctx, object); err != nil {
			t.Error(err)
		}
	})
	testkit.Equal(t, "labels", len(v.stored("merged").Labels), 5)
}

func (v verbs[T]) testApply(t *testing.T) {
	replicas := func(n int32) *T {
		return v.edit(v.object("applied", "apply"), func(d *appsv1.Deployment) { d.Spec.Replicas = &n })
	}
	testkit.Equal(t, "replicas", *v.read(testkit.Must(v.Apply(ctx, replicas(0)))).Spec.Replicas, 0)
	_, err := v.Apply(ctx, replicas(2), thole.FieldManager("rival"))
	failsWith(t, err, apierrors.IsConflict)
	testkit.Must(v.Apply(ctx, replicas(2), thole.FieldManager("rival"), thole.Force()))
	testkit.Equal(t, "forced replicas", *v.stored("applied").Spec.Replicas, 2)
}

func (v verbs[T]) testPatch(t *testing.T) {
	testkit.Must(v.Create(ctx, v.object("patched", "patch")))
	testkit.Must(v.Patch(ctx, "patched", types.JSONPatchType, []byte(`[{"op":"replace","path":"/spec/replicas","value":3}]`)))
	got := v.read(testkit.Must(v.Patch(ctx, "patched", types.MergePatchType, []byte(`{"spec":{"minReadySeconds":4}}`))))
	testkit.Equal(t, "JSON patch", *got.Spec.Replicas, 3)
	testkit.Equal(t, "merge patch", got.Spec.MinReadySeconds, 4)
	object, err := v.Patch(ctx, "patched", types.StrategicMergePatchType, []byte(`{"spec":{"template":{"spec":{"containers":[{"name":"side","image":"x"}]}}}}`))
	if v.kind.Group != "apps" {
		failsWith(t, err, apierrors.IsUnsupportedMediaType)
		return
	}
	testkit.Equal(t, "strategic patch", len(v.read(testkit.Must(object, err)).Spec.Template.Spec.Containers), 2)
}

func (v verbs[T]) testSubresources(t *testing.T) {
	object := testkit.Must(v.Create(ctx, v.object("sub", "sub")))
	testkit.Must(v.Status().Update(ctx, v.edit(object, func(d *appsv1.Deployment) { d.Status.Replicas, d.Spec.MinReadySeconds = 7, 9 })))
	testkit.Equal(t, "status", v.stored("sub").Status.Replicas, 7)
	testkit.Equal(t, "spec after a status write", v.stored("sub").Spec.MinReadySeconds, 0)
	testkit.Must(v.Status().Apply(ctx, v.edit(v.object("sub", "sub"), func(d *appsv1.Deployment) { d.Status.Replicas = 8 }), thole.Force()))
	testkit.Equal(t, "set scale", testkit.Must(v.SetScale(ctx, "sub", 4)).Spec.Replicas, 4)
	testkit.Equal(t, "scale", testkit.Must(v.Scale(ctx, "sub")).Status.Replicas, 8)
	testkit.Equal(t, "replicas", *v.stored("sub").Spec.Replicas, 4)
}

func (v verbs[T]) testDelete(t *testing.T) {
	for _, name := range []string{"d1", "d2", "d3", "d4"} {
		testkit.Must(v.Create(ctx, v.object(name, "delete")))
	}
	mine, first := thole.Labels("group=delete"), v.stored("d1")
	failsWith(t, v.Delete(ctx, "d1", thole.IfUID("other")), apierrors.IsConflict)
	failsWith(t, v.Delete(ctx, "d1", thole.IfVersion("1")), apierrors.IsConflict)
	testkit.Check(t, v.Delete(ctx, "d1", thole.IfUID(first.UID), thole.IfVersion(first.ResourceVersion)))
	failsWith(t, v.Delete(ctx, "d1"), apierrors.IsNotFound)
	testkit.Check(t, v.Delete(ctx, "d1", thole.IgnoreAbsent()))
	testkit.Check(t, v.Delete(ctx, "d2", thole.Propagation(metav1.DeletePropagationForeground)))
	testkit.Equal(t, "finalizers", fmt.Sprint(v.stored("d2").Finalizers), "[foregroundDeletion]")

	for what, err := range map[string]error{
		"without a name":   v.Delete(ctx, ""),
		"of a path":        v.Delete(ctx, "../configmaps"),
		"with a selector":  v.Delete(ctx, "d3", mine),
		"in no namespace":  v.In("").DeleteAll(ctx),
		"by a bad label":   v.DeleteAll(ctx, thole.Labels("a b")),
		"by a nil label":   v.DeleteAll(ctx, thole.LabelSelector(nil)),
		"of a subresource": v.Status().DeleteAll(ctx),
	} {
		if err == nil {
			t.Errorf("a delete %s succeeded", what)
		}
	}
	testkit.Check(t, v.DeleteAll(ctx, thole.LabelSelector(labels.Nothing())))
	testkit.Equal(t, "left", v.names(mine), "d2 d3 d4")
	testkit.Check(t, v.DeleteAll(ctx, mine, thole.Fields("metadata.name!=d4")))
	testkit.Equal(t, "d3 and d4", v.names(mine, thole.Fields("metadata.name!=d2")), "d4")
}

func (v verbs[T]) testDryRun(t *testing.T) {
	dry := thole.DryRun()
	object := testkit.Must(v.Create(ctx, v.object("dry", "dry")))
	version := v.read(object).ResourceVersion
	change := func(object *T) error {
		v.edit(object, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds, d.Status.Replicas = 3, 3 })
		return nil
	}
	testkit.Check(t, change(object))
	testkit.Must(v.Create(ctx, v.object("dry-created", "dry"), dry))
	testkit.Must(v.Upsert(ctx, v.object("dry-upserted", "dry"), dry))
	testkit.Must(v.Apply(ctx, v.object("dry-applied", "dry"), dry))
	testkit.Equal(t, "the answer", v.read(testkit.Must(v.Update(ctx, object, dry))).Spec.MinReadySeconds, 3)
	testkit.Must(v.Status().Update(ctx, object, dry))
	testkit.Must(v.Upsert(ctx, object, dry))
	testkit.Must(v.Modify(ctx, "dry", change, dry))
	testkit.Must(v.Patch(ctx, "dry", types.MergePatchType, []byte(`{"spec":{"replicas":9}}`), dry))
	testkit.Must(v.SetScale(ctx, "dry", 9, dry))
	testkit.Check(t, v.Delete(ctx, "dry", dry))
	testkit.Check(t, v.DeleteAll(ctx, thole.Labels("group=dry"), dry))
	testkit.Equal(t, "objects", v.names(thole.Labels("group=dry")), "dry")
	testkit.Equal(t, "version", v.stored("dry").ResourceVersion, version)
}

func (v verbs[T]) testReferences(t *testing.T) {
	uid := v.read(testkit.Must(v.Create(ctx, v.object("target", "ref")))).UID
	for _, apiVersion := range []string{v.kind.APIVersion(), v.kind.Group, v.kind.Group + "/", v.kind.Group + "/v0"} {
		ref := corev1.ObjectReference{APIVersion: apiVersion, Kind: v.kind.Kind, Name: "target", UID: uid}
		testkit.Equal(t, apiVersion, v.read(testkit.Must(thole.GetReference[T](ctx, v.client, ref))).UID, uid)
	}
	owner := metav1.OwnerReference{APIVersion: v.kind.APIVersion(), Kind: v.kind.Kind, Name: "target", UID: "earlier"}
	_, err := thole.GetOwner[T](ctx, v.client, v.client.Namespace(), owner)
	failsWith(t, err, apierrors.IsNotFound)
}

type ownPod struct {
	metav1.ObjectMeta `json:"metadata"`
}

func TestEvictionAndGrace(t *testing.T) {
	t.Parallel()
	t.Run("built-in type", testEviction[corev1.Pod])
	t.Run("own struct", testEviction[ownPod])
	t.Run("unstructured", testEviction[unstructured.Unstructured])
}

func testEviction[T any](t *testing.T) {
	c := sandboxtest.Client(t)
	pods, r := thole.For[corev1.Pod](c), thole.ForKind[T](c, "pods")
	for _, name := range []string{"free", "guarded"} {
		pod := testkit.Must(pods.Create(ctx, testkit.FromYAML[corev1.Pod](fmt.Sprintf(
			`{metadata: {name: %s, labels: {name: %[1]s}}, spec: {nodeName: n1, containers: [{name: a, image: b}]}}`, name))))
		pod.Status.Phase = corev1.PodRunning
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		testkit.Must(pods.Status().Update(ctx, pod))
	}
	testkit.Must(thole.For[policyv1.PodDisruptionBudget](c).Create(ctx, testkit.FromYAML[policyv1.PodDisruptionBudget](
		`{metadata: {name: budget}, spec: {minAvailable: 1, selector: {matchLabels: {name: guarded}}}}`)))

	failsWith(t, r.Evict(ctx, "guarded"), apierrors.IsTooManyRequests)
	testkit.Check(t, r.Evict(ctx, "free", thole.DryRun()))
	testkit.Equal(t, "deletion after a dry run", testkit.Must(pods.Get(ctx, "free")).DeletionTimestamp, nil)
	testkit.Check(t, r.Evict(ctx, "free", thole.Grace(6500*time.Millisecond)))
	testkit.Equal(t, "grace", *testkit.Must(pods.Get(ctx, "free")).DeletionGracePeriodSeconds, 7)
	testkit.Check(t, r.Delete(ctx, "free", thole.Grace(0)))
	failsWith(t, r.Evict(ctx, "free"), apierrors.IsNotFound)
	testkit.Check(t, r.Evict(ctx, "free", thole.IgnoreAbsent()))
}
