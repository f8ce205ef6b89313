package apply_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

const accountDoc = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: new}}`

func (s *scene) tracks(want string) {
	s.Helper()
	set, err := apply.ReadSet(s.Context(), s.admin, "", "app")
	s.must(err)
	if got := fmt.Sprint(set.Kinds, set.Namespaces); got != s.expand(want) {
		s.Fatalf("the record lists %s, want %s", got, want)
	}
}

// noteOn returns the note of the named object, which must have been kept.
func (s *scene) noteOn(result *apply.Result, name string) string {
	s.Helper()
	i := slices.IndexFunc(result.Changes, func(c apply.Change) bool { return c.Name == s.expand(name) && c.Action == apply.Kept })
	if i < 0 {
		s.Fatalf("%s was not kept: %q", name, actionsOf(result))
	}
	return result.Changes[i].Note
}

func TestPruningFollowsIdentityAcrossKindsAndNamespaces(t *testing.T) {
	s := newScene(t)
	s.create("", namespaceDoc("$NS-b"), configMapDoc("stranger", ""))
	s.run(asSet(), autoscalerDoc("v1", "Deployment"), configMapDoc("old", ""), secretDoc("far, namespace: $NS-b", "type: Opaque"))
	s.run(apply.Options{Set: "app"}, autoscalerDoc("v1", "Deployment"))
	s.tracks("[ConfigMap HorizontalPodAutoscaler.autoscaling Secret] [$NS $NS-b]")
	old := s.uid("hpa/web")
	s.did(s.planAndRun(asSet(), autoscalerDoc("v2", "Deployment")), "horizontalpodautoscaler/web unchanged", "configmap/old pruned", "secret/far pruned")
	if s.exists(true, "configmap/stranger"); s.uid("hpa/web") != old {
		t.Error("another version was taken for another object")
	}
	s.tracks("[HorizontalPodAutoscaler.autoscaling] [$NS]")
}

func TestEmptyInputPrunesOnlyIfAllowed(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	s.is(s.refusal(asSet(), nil), apply.ErrEmpty)
	s.did(s.planAndRun(asSet(func(o *apply.Options) { o.AllowEmpty = true })), "configmap/a pruned")
}

func TestRightsInOneNamespaceAreEnough(t *testing.T) {
	s := newScene(t)
	s.becomeNamespaceAdmin()
	s.run(asSet(), deploymentDoc("", ""), configMapDoc("old", ""))
	// A kind that was refused must not haunt later runs.
	s.refused(asSet(), []string{"forbidden"}, deploymentDoc("", ""), accountDoc, namespaceDoc("$NS-b"))
	s.refused(asSet(), []string{"forbidden"}, `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}}`, namespaceDoc("$NS-b"))
	s.did(s.planAndRun(asSet(), deploymentDoc("", "")), "deployment/web unchanged", "configmap/old pruned", "role/r pruned", "serviceaccount/new pruned")
}

func TestForbiddenClusterWideListFallsBackToNamespaces(t *testing.T) {
	s := newScene(t)
	s.create("", namespaceDoc("$NS-b"), namespaceDoc("$NS-c"))
	s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Verb("list"), func(r faultproxy.Request) bool { return r.Namespace == "" })
	s.run(asSet(), configMapDoc("a", ""), configMapDoc("b, namespace: $NS-b", ""), configMapDoc("c, namespace: $NS-c", ""))
	s.did(s.run(asSet(), configMapDoc("a", "")), "configmap/a unchanged", "configmap/b pruned", "configmap/c pruned")
}

func TestCopiesAreNotMembers(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	for _, name := range []string{"labels", "applied", "managed-fields"} {
		copied := s.get("configmap/a")
		copied.SetName(name)
		copied.SetUID("")
		copied.SetResourceVersion("")
		if name != "managed-fields" {
			copied.SetManagedFields(nil)
		}
		var err error
		if name == "applied" {
			_, err = s.handle(copied).Apply(t.Context(), copied, thole.FieldManager("controller"))
		} else {
			_, err = s.handle(copied).Create(t.Context(), copied, thole.FieldManager("controller"))
		}
		s.must(err)
	}
	s.did(s.run(asSet(), configMapDoc("a", "")), "configmap/a unchanged")
	set, err := apply.ReadSet(t.Context(), s.admin, "", "app")
	s.must(err)
	if members, err := set.Members(t.Context(), s.admin); err != nil || len(members) != 1 || members[0].Kind != "ConfigMap" {
		t.Errorf("got the members %v and the error %v", members, err)
	}
}

func TestFailedRunPrunesNothingAndForgetsNothing(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("old", ""))
	result, _ := s.try(asSet(), accountDoc, deploymentDoc("", "ports: [{containerPort: 70000}],"))
	s.did(result, "serviceaccount/new created", "deployment/web failed", "configmap/old skipped")
	s.did(s.run(asSet(), secretDoc("last", "type: Opaque")), "secret/last created", "configmap/old pruned", "serviceaccount/new pruned")
}

func TestWhatCannotBeDeletedOrListedStaysTrackedAndFailsTheRun(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), accountDoc, configMapDoc("a", ""))
	for _, verb := range []string{"list", "delete"} {
		rule := s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Verb(verb), faultproxy.Resource("serviceaccounts"))
		s.refused(asSet(), nil, configMapDoc("a", ""))
		s.tracks("[ConfigMap ServiceAccount] [$NS]")
		rule.Remove()
	}
	s.patch("x", "serviceaccount/new", `{"metadata":{"finalizers":["example.invalid/hold"]}}`)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	result, err := apply.Run(ctx, s.client, s.load(configMapDoc("a", "")), asSet(func(o *apply.Options) {
		o.Progress = func(e apply.Event) {
			if e.Phase == apply.PhaseWaiting {
				stop()
			}
		}
	}))
	s.did(result, "configmap/a unchanged", "serviceaccount/new failed")
	s.says(err.Error(), "example.invalid/hold")
	s.tracks("[ConfigMap ServiceAccount] [$NS]")
}

func TestKeepMarksHold(t *testing.T) {
	s := newScene(t)
	documents := []string{configMapDoc("a", "")}
	for i, mark := range []string{
		"annotations: {thole.dev/prune: disabled}", "annotations: {helm.sh/resource-policy: keep}", "labels: {kustomize.toolkit.fluxcd.io/prune: disabled}",
		`annotations: {argocd.argoproj.io/sync-options: "Validate=false, Prune=false"}`, "annotations: {cli-utils.sigs.k8s.io/on-remove: keep}",
		"annotations: {client.lifecycle.config.k8s.io/deletion: detach}", "annotations: {kapp.k14s.io/delete-strategy: orphan}",
	} {
		documents = append(documents, configMapDoc(fmt.Sprintf("m%d, %s", i, mark), ""))
	}
	s.run(asSet(), documents...)
	if result := s.planAndRun(asSet(losingData), documents[0]); result.Count(apply.Kept) != 7 {
		t.Fatalf("got %q", actionsOf(result))
	}
	s.wroteNothingBut("/thole-")
	s.run(asSet(losingData), documents[0])
	s.wroteNothing()
}

func TestMemberThatChangesWhileItIsPrunedIsJudgedAgain(t *testing.T) {
	for name, patch := range map[string]string{
		"marked": `{"metadata":{"annotations":{"helm.sh/resource-policy":"keep"}}}`,
		"moved":  `{"metadata":{"labels":{"applyset.kubernetes.io/part-of":"another"}}}`,
		"edited": `{"data":{"key":"edited"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.run(asSet(), configMapDoc("a", ""), configMapDoc("old", ""))
			s.proxy.Inject(faultproxy.Before(func(faultproxy.Request) { s.patch("x", "configmap/old", patch) }), faultproxy.Verb("delete"), faultproxy.First(1))
			s.run(asSet(), configMapDoc("a", ""))
			s.exists(name != "edited", "configmap/old")
		})
	}
}

func TestObjectMovesBetweenSetsOnlyByForce(t *testing.T) {
	s := newScene(t)
	other := func(o *apply.Options) { o.Set = "other" }
	s.run(asSet(), configMapDoc("a", ""), configMapDoc("shared", ""))
	s.refused(asSet(other), []string{`the set "$NS/app"`}, configMapDoc("shared", ""))
	s.says(s.planAndRun(asSet(other, forcing), configMapDoc("shared", "")).Changes[0].Note, "moved from the set $NS/app")
	s.did(s.run(asSet(), configMapDoc("a", "")), "configmap/a unchanged")

	// An apply without a set leaves a member where it is.
	s.says(s.run(apply.Options{}, configMapDoc("shared", "key: fixed")).Changes[0].Note, "stays in the set $NS/other")
	s.did(s.run(asSet(other), configMapDoc("b", "")), "configmap/b created", "configmap/shared pruned")

	s.says(s.noteOn(s.run(asSet(func(o *apply.Options) { o.FieldManager = "second" }), configMapDoc("c", "")), "a"), "field manager thole")
}

func TestIgnoredObjectsAreNeitherWrittenNorPruned(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""), accountDoc)
	for _, object := range []string{"configmap/a", "serviceaccount/new"} {
		s.patch("x", object, `{"metadata":{"labels":{"hands":"off"}}}`)
	}
	options := asSet(func(o *apply.Options) {
		o.Ignore = func(_ apply.ID, object metav1.Object) bool { return object.GetLabels()["hands"] == "off" }
	})
	s.did(s.planAndRun(options, configMapDoc("a", "key: new"), configMapDoc("b, labels: {hands: \"off\"}", "")), "configmap/a ignored", "configmap/b ignored", "serviceaccount/new ignored")
	s.wroteNothingBut("/thole-")
}

func TestVolumesAndTheirOwnersAreKept(t *testing.T) {
	s := newScene(t)
	stay := configMapDoc("a", "")
	s.run(asSet(), stay, claimDoc("data", "slow"), configMapDoc("database", ""),
		`{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NS}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], storageClassName: $NS, hostPath: {path: /a}}}`)
	s.create("", configMapDoc("between"+s.ownedBy("ConfigMap", "database"), ""))
	s.create("", claimDoc("owned"+s.ownedBy("ConfigMap", "between"), "slow"))
	result := s.planAndRun(asSet(), stay)
	s.wroteNothingBut("/thole-")
	s.says(s.noteOn(result, "data")+s.noteOn(result, "$NS")+s.noteOn(result, "database"), "a volume's data", "volume claim owned")
	for _, c := range result.Changes {
		if c.HoldsData != (c.Action == apply.Kept) {
			t.Errorf("%s holds data: %v", c.ID, c.HoldsData)
		}
	}
	if n := s.planAndRun(asSet(losingData), stay).Count(apply.Pruned); n != 3 {
		t.Errorf("%d objects were pruned, want 3", n)
	}
}

func TestOwnersOfWhatStaysAreKept(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""), configMapDoc("b", ""), configMapDoc("wanted", ""))
	for dependant, owner := range map[string]string{"wanted": "b", "b": "a"} {
		s.patch("x", "configmap/"+dependant, fmt.Sprintf(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":%q,"uid":%q}]}}`, owner, s.uid("configmap/"+owner)))
	}
	s.did(s.planAndRun(asSet(losingData), configMapDoc("wanted", "")), "configmap/wanted unchanged", "configmap/a kept", "configmap/b kept")
	s.refused(asSet(losingData), []string{"it owns configmap/wanted"}, configMapDoc("wanted", ""), configMapDoc("b, annotations: {thole.dev/recreate: always}", ""))
}

func TestPruningFailsWhileClaimsCannotBeTraced(t *testing.T) {
	s := newScene(t)
	stay := configMapDoc("a", "")
	s.run(asSet(), stay, configMapDoc("database", ""))
	s.create("", secretDoc("between"+s.ownedBy("ConfigMap", "database"), "type: Opaque"))
	s.create("", claimDoc("owned"+s.ownedBy("Secret", "between"), "slow"))
	for _, resource := range []string{"persistentvolumeclaims", "secrets"} {
		rule := s.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Resource(resource))
		s.refused(asSet(), []string{"configmap/database", "cannot be shown to own no volume claim"}, stay)
		s.refused(asSet(), []string{"cannot be shown"}, stay, configMapDoc("database, annotations: {thole.dev/recreate: always}", ""))
		rule.Remove()
	}
	s.says(s.noteOn(s.run(asSet(), stay), "database"), "volume claim owned")
}

func TestAPassingFaultInTracingClaimsPutsOffNoPruning(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""), configMapDoc("old", ""))
	s.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Resource("persistentvolumeclaims"), faultproxy.First(1))
	s.did(s.run(asSet(), configMapDoc("a", "")), "configmap/a unchanged", "configmap/old pruned")
}

func (s *scene) ownedBy(kind, name string) string {
	return fmt.Sprintf(", ownerReferences: [{apiVersion: v1, kind: %s, name: %s, uid: %s}]", kind, name, s.uid(strings.ToLower(kind)+"/"+name))
}

func TestDefinitionIsKeptForInstancesThatStay(t *testing.T) {
	s := newScene(t)
	stay := configMapDoc("a", "")
	s.run(asSet(), stay, widgetDefinitionDoc(""), widgetDoc("one", "a: 1"))
	s.says(s.noteOn(s.planAndRun(asSet(losingData), stay, widgetDoc("one", "a: 1")), "widgets.$NS.example"), "in the input")
	s.create("", widgetDoc("theirs, namespace: default", "a: 1"))
	s.says(s.noteOn(s.planAndRun(asSet(), stay), "widgets.$NS.example"), "theirs in default")
	s.remove("widgets.$NS.example/theirs in default")

	s.run(asSet(), stay, widgetDefinitionDoc(""), widgetDoc("one", "a: 1"))
	s.reconnect(thole.Config{AllowNamespaces: []string{s.ns}, AllowClusterWrites: true})
	s.says(s.noteOn(s.run(asSet(), stay), "widgets.$NS.example"), "cannot be shown to be empty")

	s.reconnect(thole.Config{})
	s.run(asSet(), stay, widgetDefinitionDoc(""), widgetDoc("one", "a: 1"))
	s.did(s.planAndRun(asSet(), stay), "configmap/a unchanged", "widget/one pruned", "customresourcedefinition/widgets.$NS.example pruned")
	s.exists(false, theDefinition)
}

func TestNamespaceIsKeptUnlessProvedEmpty(t *testing.T) {
	s := newScene(t)
	const in = ", namespace: $NS-b"
	stay := configMapDoc("a", "")
	inside := []string{workloadDoc("Deployment", "web"+in, "", ""), serviceDoc("web"+in, "selector: {app: web}, ports: [{port: 80}]")}
	s.run(asSet(), append(inside, stay, namespaceDoc("$NS-b"), namespaceDoc("$NS"))...)
	s.eventually("the controllers have added to it", func() bool {
		pods, err := thole.ForKind[unstructured.Unstructured](s.admin, "pods").In(s.ns + "-b").List(t.Context())
		return err == nil && len(pods.Items) > 0 && s.uid("endpoints/web in $NS-b") != ""
	})
	result := s.planAndRun(asSet(losingData), inside...)
	s.says(s.noteOn(result, "$NS-b"), "in the input")
	s.says(s.noteOn(result, "$NS"), "record of the set")

	s.create("", secretDoc("theirs"+in, "type: Opaque"))
	s.says(s.noteOn(&s.plan(asSet(), stay).Result, "$NS-b"), "it holds secret/theirs in $NS-b")
	rule := s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Verb("list"), faultproxy.Resource("secrets"))
	s.says(s.noteOn(&s.plan(asSet(), stay).Result, "$NS-b"), "cannot be shown to be empty")
	rule.Remove()
	s.remove("secret/theirs in $NS-b")
	s.did(s.planAndRun(asSet(), stay), "configmap/a created", "deployment/web pruned", "service/web pruned", "namespace/$NS-b pruned", "namespace/$NS kept")
}

func TestDeleteSet(t *testing.T) {
	s := newScene(t)
	options := apply.DeleteOptions{Namespace: s.ns + "-b"}
	s.run(asSet(func(o *apply.Options) { o.Namespace = options.Namespace }), namespaceDoc("$NS-b"), configMapDoc("a", ""), claimDoc("data", "slow"))
	result, err := apply.DeleteSet(t.Context(), s.client, "app", options)
	s.must(err)
	s.did(result, "persistentvolumeclaim/data kept", "configmap/a deleted", "namespace/$NS-b kept")
	options.AllowDataLoss = true
	result, err = apply.DeleteSet(t.Context(), s.client, "app", options)
	s.must(err)
	s.did(result, "persistentvolumeclaim/data deleted", "namespace/$NS-b deleted")
	_, err = apply.DeleteSet(t.Context(), s.client, "app", options)
	s.is(err, apply.ErrNoSet)

	s.run(asSet(), configMapDoc("a", ""))
	_, err = apply.DeleteSet(t.Context(), s.client, "app", apply.DeleteOptions{})
	s.must(err)
	s.exists(false, "configmap/a", "configmap/thole-set-app")
}

func TestDeleteRunsInReverseAndWaitsForFinalizers(t *testing.T) {
	s := newScene(t)
	documents := []string{
		widgetDefinitionDoc(""), accountDoc, deploymentDoc("", ""), claimDoc("data", "slow"), widgetDoc("one, finalizers: [example.invalid/operator]", "a: 1"),
		configMapDoc(dependsOn("follower", "/ServiceAccount/new"), ""),
	}
	s.run(apply.Options{}, documents...)
	result, err := apply.Delete(t.Context(), s.client, s.load(documents...), apply.DeleteOptions{Progress: func(e apply.Event) {
		if strings.Contains(e.Reason, "example.invalid/operator") {
			if s.uid("deployment/web") == "" {
				t.Error("the operator went before its resource was finalized")
			}
			s.patch("operator", theWidget, `{"metadata":{"finalizers":null}}`)
		}
	}})
	s.must(err)
	s.did(result, "widget/one deleted", "deployment/web deleted", "persistentvolumeclaim/data deleted", "configmap/follower deleted",
		"serviceaccount/new deleted", "customresourcedefinition/widgets.$NS.example deleted")
	result, err = apply.Delete(t.Context(), s.client, s.load(documents...), apply.DeleteOptions{})
	if s.must(err); result.Count(apply.Absent) != len(documents) {
		t.Errorf("got %q", actionsOf(result))
	}
	_, err = apply.Delete(t.Context(), s.client, s.load(`{apiVersion: apps/v1, kind: Deploymnt, metadata: {name: web}}`), apply.DeleteOptions{})
	s.is(err, thole.ErrUnknownKind)
}

func TestStuckNamespaceIsReportedWithItsCondition(t *testing.T) {
	s := newScene(t)
	s.create("", namespaceDoc("$NS-b"), configMapDoc("a, namespace: $NS-b, finalizers: [example.invalid/hold]", ""))
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	_, err := apply.Delete(ctx, s.client, s.load(namespaceDoc("$NS-b")), apply.DeleteOptions{Progress: func(e apply.Event) {
		if strings.Contains(e.Reason, "example.invalid/hold") {
			stop()
		}
	}})
	s.says(fmt.Sprint(err), "namespace/$NS-b: still being deleted", "NamespaceFinalizersRemaining", "configmap/a")
}
