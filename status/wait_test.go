package status

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestWaitSurvivesCutWatchesAndLeavesASpan(t *testing.T) {
	l := newLab(t)
	spans := tracetest.NewSpanRecorder()
	c := l.connect(thole.Config{REST: l.proxy.RESTConfig(), TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	web := l.create(deployment("web", fitsNowhere))
	w := l.start(c, WaitOptions{}, TargetOf(web))
	w.says("unschedulable: 0/1 nodes are available")
	l.proxy.CutOpen()
	l.patch(l.handle(web), "web", `{"spec":{"template":{"spec":{"nodeSelector":null}}}}`)
	if r := w.succeeds()[0]; !r.Met || r.Reason != "1 of 1 ready" || r.Cause != "" {
		t.Errorf("got %+v", r)
	}
	if n := l.proxy.Count(faultproxy.Verb("get"), faultproxy.Resource("deployments", "pods")); n > 0 {
		t.Errorf("polled %d times", n)
	}
	if ended := spans.Ended(); ended[len(ended)-1].Name() != "status.Wait" {
		t.Errorf("the last span is %q", ended[len(ended)-1].Name())
	}
}

func TestWaitSaysWhyItCannotRead(t *testing.T) {
	l := newLab(t)
	outage := l.proxy.Inject(faultproxy.Refuse(503, 0), faultproxy.Resource("configmaps"))
	w := l.start(l.client, WaitOptions{}, byName(l.create(configMap("a", ""))))
	w.says("configmap/a: unknown: ")
	outage.Remove()
	w.succeeds()
}

func TestWaitNeedsNoRequestForWhatIsSettled(t *testing.T) {
	l := newLab(t)
	config := l.create(configMap("a", ""))
	seen := byName(config)
	seen.UID = config.GetUID()
	l.start(l.client, WaitOptions{}, TargetOf(config), seen).succeeds()
	l.start(l.client, WaitOptions{}).succeeds()
	if got := l.proxy.Requests(faultproxy.Resource("configmaps")); len(got) > 0 {
		t.Errorf("sent %v", got)
	}
}

func TestWaitTimesOutWithTheCause(t *testing.T) {
	l := newLab(t)
	migrate := l.create(job("migrate", "", fitsNowhere))
	w := l.start(l.client, WaitOptions{}, TargetOf(migrate))
	w.says("unschedulable")
	w.cancel()
	w.fails(context.Canceled, "interrupted while waiting for job.batch/migrate")

	ctx, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	testkit.Eventually(l, "a wait past its deadline finds the cause in its closing time", func() bool {
		_, err := Wait(ctx, l.client, []Target{byName(migrate)}, WaitOptions{})
		return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "0 of 1 completed: pod migrate-")
	})
}

func TestWaitEndsAtAFinalFailureUnlessToldToKeepGoing(t *testing.T) {
	l := newLab(t)
	late, stuck := l.create(job("late", "activeDeadlineSeconds: 1,", fitsNowhere)), l.create(deployment("stuck", fitsNowhere))
	results := l.start(l.client, WaitOptions{}, TargetOf(stuck), TargetOf(late)).fails(ErrFailed, "job.batch/late failed: DeadlineExceeded")
	if results[0].State != Updating || results[1].State != Failed {
		t.Errorf("got %v", results)
	}
	w := l.start(l.client, WaitOptions{KeepGoing: true}, byName(stuck), byName(late))
	w.says("unschedulable")
	l.patch(l.handle(stuck), "stuck", `{"spec":{"replicas":0}}`)
	if results := w.fails(ErrFailed, "late"); !results[0].Met {
		t.Errorf("got %v", results)
	}
	l.start(l.client, WaitOptions{For: Condition("Complete", "True")}, byName(late)).fails(ErrFailed, "DeadlineExceeded")
}

func TestWaitTellsHowASelfDeletingJobEnded(t *testing.T) {
	l := newLab(t)
	goodText, badText := job("good", "ttlSecondsAfterFinished: 0,", runs), job("bad", "ttlSecondsAfterFinished: 0, activeDeadlineSeconds: 1,", fitsNowhere)
	during := l.start(l.client, WaitOptions{}, TargetOf(parse(t, goodText)))
	during.says("does not exist")
	good, bad := l.create(goodText), l.create(badText)
	during.succeeds()
	l.start(l.admin, WaitOptions{For: Deleted()}, TargetOf(good), TargetOf(bad)).succeeds()

	refusal := l.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Resource("events"))
	l.start(l.client, WaitOptions{}, TargetOf(good)).succeeds()
	l.start(l.client, WaitOptions{}, TargetOf(bad)).fails(ErrFailed, "DeadlineExceeded")
	refusal.Remove()

	// Without a version to replay from, the events tell.
	fromEvents := func(text string, created *unstructured.Unstructured) Target {
		target := TargetOf(parse(t, text))
		target.UID = created.GetUID()
		return target
	}
	l.start(l.client, WaitOptions{}, fromEvents(goodText, good)).succeeds()
	l.start(l.client, WaitOptions{For: Condition("complete", "true")}, TargetOf(parse(t, goodText))).succeeds()
	l.start(l.client, WaitOptions{}, fromEvents(badText, bad)).fails(ErrFailed, "DeadlineExceeded")
}

func TestWaitDoesNotTakeAnotherObjectForTheOneGiven(t *testing.T) {
	l := newLab(t)
	first := l.create(deployment("web", fitsNowhere))
	testkit.Check(l, l.handle(first).Delete(t.Context(), "web"))
	l.create(deployment("web", runs))
	l.start(l.client, WaitOptions{}, TargetOf(first)).fails(ErrFailed, "was deleted")
	l.start(l.client, WaitOptions{For: Deleted()}, TargetOf(first)).succeeds()
}

func TestWaitForCustomResources(t *testing.T) {
	l := newLab(t, sandboxtest.CRDs("../examples/shop/promotion-crd.yaml"))
	sale := l.create("{apiVersion: shop.example.com/v1, kind: Promotion, metadata: {name: sale}, spec: {discountPercent: 5, vouchers: 1}}")
	report := func(generation int) {
		l.patch(l.handle(sale).Status(), "sale", fmt.Sprintf(`{"status":{"issued":%d,"conditions":[{"type":"Ready","status":"True","observedGeneration":%[1]d}]}}`, generation))
	}
	report(1)
	changed := l.patch(l.handle(sale), "sale", `{"spec":{"vouchers":2}}`)
	issued, err := ParseGoal("jsonpath={.status.issued}=2")
	testkit.Check(l, err)
	waits := map[string]*waiting{
		"has not seen generation 2": l.start(l.client, WaitOptions{}, TargetOf(changed)),
		"from generation 1, not 2":  l.start(l.client, WaitOptions{For: Condition("Ready", "True")}, byName(sale)),
		`is "1", not "2"`:           l.start(l.client, WaitOptions{For: issued}, byName(sale)),
	}
	for reason, w := range waits {
		w.says(reason)
	}
	report(2)
	for _, w := range waits {
		w.succeeds()
	}

	unknown := Target{Kind: schema.GroupVersionKind{Group: "absent.example", Version: "v1", Kind: "Thing"}, Name: "a"}
	l.start(l.client, WaitOptions{}, unknown).fails(thole.ErrUnknownKind, "thing.absent.example/a")
	l.start(l.client, WaitOptions{For: Deleted()}, unknown).succeeds()
}

func TestClaimThatWaitsForItsFirstConsumerIsReady(t *testing.T) {
	l := newLab(t)
	claim := func(name, mode string) *unstructured.Unstructured {
		class := l.admin.Namespace() + name
		l.create(fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: example.invalid/none, volumeBindingMode: %s}", class, mode))
		return l.create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
			spec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, class))
	}
	late, immediate := claim("late", "WaitForFirstConsumer"), claim("immediate", "Immediate")
	for _, c := range []*thole.Client{l.client, l.as("ClusterRole", "admin")} {
		l.start(c, WaitOptions{}, TargetOf(late)).succeeds()
		if a, b := Check(t.Context(), c, late), Check(t.Context(), c, immediate); a.State != Ready || b.State != Updating {
			t.Errorf("got %v and %v", a, b)
		}
	}
	chosen := l.patch(l.handle(late), "late", `{"metadata":{"annotations":{"volume.kubernetes.io/selected-node":"a"}}}`)
	if got := Check(t.Context(), l.client, chosen); got.State != Updating {
		t.Errorf("a claim that has its consumer is %v", got)
	}
}

func TestWaitSaysWhatLiesBeneath(t *testing.T) {
	l := newLab(t)
	w := l.start(l.as("ClusterRole", "admin"), WaitOptions{}, TargetOf(l.create(deployment("web", "schedulerName: nobody,"))))
	pods := thole.ForKind[unstructured.Unstructured](l.admin, "pods")
	var pod *unstructured.Unstructured
	testkit.Eventually(l, "there is a pod", func() bool {
		for found, err := range pods.All(t.Context()) {
			testkit.Check(l, err)
			pod = found
		}
		return pod != nil
	})
	l.create(fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: e}, type: Warning, reason: FailedMount, message: no such secret,
		involvedObject: {kind: Pod, namespace: %s, name: %s, uid: %s}}`, pod.GetNamespace(), pod.GetName(), pod.GetUID()))
	w.says("pod " + pod.GetName() + ": FailedMount: no such secret")
	container := func(fields string) {
		l.patch(pods.Status(), pod.GetName(), `{"status":{"containerStatuses":[{"name":"app","image":"registry.invalid/app",`+fields+`}]}}`)
	}
	container(`"state":{"waiting":{"reason":"ImagePullBackOff","message":"not found"}}`)
	w.says("cannot pull image registry.invalid/app: not found")
	container(`"restartCount":2,"state":{"waiting":{"reason":"CrashLoopBackOff"}},"lastState":{"terminated":{"exitCode":3}}`)
	w.says("crash loop: container app exited with code 3")
	container(`"restartCount":2,"state":{"waiting":{"reason":"InvalidImageName"}}`)
	w.fails(ErrFailed, "not a valid image name")
}

func TestWaitForDeletionSaysWhatHoldsANamespace(t *testing.T) {
	l := newLab(t)
	name := l.admin.Namespace() + "-x"
	namespace := l.create("{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}")
	held := l.create(configMap("held", "namespace: "+name+", finalizers: [example.com/hold],"))
	w := l.start(l.client, WaitOptions{For: Deleted()}, byName(namespace), byName(held))
	w.says("not being deleted")
	testkit.Check(l, l.handle(namespace).Delete(t.Context(), name))
	w.says("held by finalizer example.com/hold")
	w.says("NamespaceFinalizersRemaining")
	w.says("it still holds configmap/held (finalizer example.com/hold)")
	l.patch(l.handle(held), "held", `{"metadata":{"finalizers":null}}`)
	w.succeeds()
}

func TestWatchesFitTheInput(t *testing.T) {
	l := newLab(t)
	var all, labelled []Target
	for i := range 90 {
		label := ""
		if i < 6 {
			label = "labels: {team: a},"
		}
		text := configMap(fmt.Sprint("c", i), label)
		all = append(all, byName(l.create(text)))
		if i < 6 {
			labelled = append(labelled, TargetOf(parse(t, text)))
		}
	}
	// watches returns the selectors of the watches that a wait takes.
	watches := func(targets []Target) (selectors []string) {
		l.proxy.Forget()
		l.start(l.client, WaitOptions{}, targets...).succeeds()
		for _, r := range l.proxy.Requests(faultproxy.Resource("configmaps")) {
			selector := r.Query.Get("fieldSelector") + r.Query.Get("labelSelector")
			if r.Verb == "watch" && r.Query.Has("sendInitialEvents") || r.Verb == "list" && r.Query.Get("limit") == "500" {
				selectors = append(selectors, selector)
			}
			if !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
				t.Errorf("%s asks for whole objects", r)
			}
		}
		return selectors
	}
	if got := watches(all); len(got) != 1 || got[0] != "" {
		t.Errorf("90 of 91 objects: %q", got)
	}
	if got := watches(labelled); len(got) != 1 || got[0] != "team=a" {
		t.Errorf("6 labelled objects: %q", got)
	}
	if got := watches(all[10:15]); len(got) != 5 || !strings.HasPrefix(got[0], "metadata.name=") {
		t.Errorf("5 of 91 objects: %q", got)
	}
	l.patch(l.handle(labelled[0].Object), "c0", `{"metadata":{"labels":null}}`)
	if got := watches(labelled); len(got) != 2 {
		t.Errorf("one object lost its label: %q", got)
	}
}

func TestOneWatchServesManyNamespaces(t *testing.T) {
	l := newLab(t)
	var targets []Target
	for i := range 6 {
		name := fmt.Sprint(l.admin.Namespace(), i)
		l.create("{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}")
		targets = append(targets, byName(l.create("{apiVersion: v1, kind: LimitRange, metadata: {name: a, namespace: "+name+"}}")))
	}
	l.start(l.client, WaitOptions{}, targets...).succeeds()
	for _, r := range l.proxy.Requests(faultproxy.Resource("limitranges")) {
		if r.Namespace != "" {
			t.Errorf("needless request %s", r)
		}
	}
	l.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Watches, func(r faultproxy.Request) bool { return r.Namespace == "" })
	l.start(l.client, WaitOptions{}, targets...).succeeds()
}

func TestWaitWithNarrowRights(t *testing.T) {
	l := newLab(t)
	var targets []Target
	for i := range 5 {
		targets = append(targets, byName(l.create(configMap(fmt.Sprint("c", i), ""))))
	}
	l.create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: few}, rules: [
		{apiGroups: [""], resources: [configmaps], verbs: [list, watch], resourceNames: [c0, c1, c2, c3]},
		{apiGroups: [""], resources: [configmaps, serviceaccounts], verbs: [get]}]}`)
	c := l.as("Role", "few")
	l.start(c, WaitOptions{}, targets...).succeeds()
	w := l.start(c, WaitOptions{For: Deleted()}, targets[4])
	if w.fails(nil, "list and watch"); !apierrors.IsForbidden(w.err) {
		t.Errorf("got %v", w.err)
	}

	allowed := l.connect(thole.Config{REST: l.proxy.RESTConfig(), AllowNamespaces: []string{l.admin.Namespace()}})
	l.start(allowed, WaitOptions{}, targets...).succeeds()
	targets[0].Namespace = "kube-system"
	l.start(allowed, WaitOptions{}, targets...).fails(thole.ErrNotAllowed, "configmap/c0")
}
