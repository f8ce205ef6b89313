package apply_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/status"
)

func TestPruningFollowsASuccessfulWait(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("old", ""))
	failing := failingJob("a")
	result, err := s.try(asSet(waiting), failing)
	s.is(err, status.ErrFailed)
	s.did(result, "job/a created", "configmap/old skipped")
	s.tracks("[ConfigMap Job.batch] [$NS]")

	var once sync.Once
	s.did(s.run(asSet(waiting, func(o *apply.Options) {
		o.Progress = func(e apply.Event) {
			if e.Phase == apply.PhaseWaiting && e.ID.Name == "b" {
				once.Do(func() {
					if s.uid("configmap/old") == "" || s.get("configmap/thole-set-app").GetAnnotations()["thole.dev/lease"] == "" {
						t.Error("the run did not wait under its lease, before pruning")
					}
					s.patch("x", "job/b", `{"spec":{"suspend":false}}`)
				})
			}
		}
	}), jobDoc("b", "suspend: true,", "b")), "job/b created", "job/a pruned", "configmap/old pruned")
}

func TestRenamedServiceTakesItsAddressesAlong(t *testing.T) {
	s := newScene(t)
	spec := s.run(asSet(), serviceDoc("old", "type: NodePort, ports: [{port: 80}]"), configMapDoc("other", "")).Objects()[1].Object["spec"].(map[string]any)
	port := fmt.Sprintf("type: NodePort, ports: [{port: 80, nodePort: %d}]", spec["ports"].([]any)[0].(map[string]any)["nodePort"])
	address := fmt.Sprintf("clusterIP: %s, ", spec["clusterIP"])

	s.refused(asSet(), []string{"sessionAffinity"}, serviceDoc("new", "sessionAffinity: Wrong, "+address+port))
	s.wroteNothingBut("/thole-")
	s.did(s.planAndRun(asSet(waiting), serviceDoc("new", address+port)), "service/new created", "service/old pruned", "configmap/other pruned")
	s.did(s.planAndRun(asSet(), serviceDoc("third", port)), "service/third created", "service/new pruned")

	s.patch("x", "service/third", `{"metadata":{"annotations":{"thole.dev/prune":"disabled"}}}`)
	s.refused(asSet(), []string{"already allocated"}, serviceDoc("fourth", port))
	s.exists(true, "service/third")
}

func (s *scene) wroteNothingBut(path string) {
	s.Helper()
	for _, r := range s.proxy.Requests(faultproxy.Writes, faultproxy.Not(faultproxy.Path(path))) {
		if r.Status < 400 {
			s.Errorf("wrote: %s %s", r.Verb, r.Path)
		}
	}
}

func TestMarksMeanWhatTheyDoInTheirTools(t *testing.T) {
	const argo, flux = "argocd.argoproj.io/sync-options", "kustomize.toolkit.fluxcd.io/"
	for _, c := range []struct {
		key, value                string
		written, pruned, dissolve bool
	}{
		{argo, "Prune=confirm", true, false, false},
		{argo, "ServerSideApply=true,Delete=false", true, true, false},
		{argo, "Delete=confirm", true, true, false},
		{flux + "reconcile", "disabled", false, false, false},
		{flux + "ssa", "Ignore", false, false, false},
		{flux + "ssa", "IfNotPresent", false, true, true},
		{flux + "ssa", "Override", true, true, true},
		{"client.lifecycle.config.k8s.io/mutation", "ignore", false, true, true},
	} {
		t.Run(c.key+" "+c.value, func(t *testing.T) {
			s := newScene(t)
			other := func(o *apply.Options) { o.Set = "other" }
			s.run(asSet(), configMapDoc("a", ""))
			s.run(asSet(other), configMapDoc("b", ""))
			for _, name := range []string{"configmap/a", "configmap/b"} {
				s.patch("x", name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, c.key, c.value))
			}
			result := s.planAndRun(asSet(forcing), configMapDoc(fmt.Sprintf("a, annotations: {%s: %q}", c.key, c.value), "key: new"))
			if s.has("configmap/a", "data.key", map[bool]string{true: "new", false: "value"}[c.written]); !c.written {
				s.says(result.Changes[0].Note, c.value)
			}
			s.planAndRun(asSet(losingData), accountDoc)
			s.exists(!c.pruned, "configmap/a")
			_, err := apply.DeleteSet(t.Context(), s.client, "other", apply.DeleteOptions{AllowDataLoss: true})
			s.must(err)
			s.exists(!c.dissolve, "configmap/b")
		})
	}
}

func TestMarksThatLimitWriting(t *testing.T) {
	s := newScene(t)
	documents := func(value string) []string {
		return []string{
			configMapDoc("once, annotations: {kustomize.toolkit.fluxcd.io/ssa: IfNotPresent}", "key: "+value),
			configMapDoc("never, annotations: {kustomize.toolkit.fluxcd.io/ssa: Ignore}", "key: "+value),
			configMapDoc("drifts, annotations: {helm.toolkit.fluxcd.io/driftDetection: disabled}", "key: "+value),
			configMapDoc("shared, annotations: {kustomize.toolkit.fluxcd.io/ssa: Merge}", "key: "+value),
		}
	}
	s.did(s.run(asSet(), documents("a")...), "configmap/once created", "configmap/never ignored", "configmap/drifts created", "configmap/shared created")
	s.patch("x", "configmap/drifts", `{"data":{"key":"edited"}}`)
	s.patch("kubectl-client-side-apply", "configmap/shared", `{"data":{"more":"x"}}`)
	s.did(s.run(asSet(forcing), documents("a")...), "configmap/once ignored", "configmap/never ignored", "configmap/drifts ignored", "configmap/shared unchanged")
	s.did(s.run(asSet(forcing), documents("b")...), "configmap/once ignored", "configmap/never ignored", "configmap/drifts updated", "configmap/shared updated")
	s.has("configmap/shared", "data", "map[key:b more:x]")
}

func TestCreatedNamespaceIsNoMember(t *testing.T) {
	s := newScene(t)
	options := asSet(func(o *apply.Options) { o.Namespace, o.CreateNamespace = s.ns+"-new", true })
	s.did(s.planAndRun(options, configMapDoc("a", "")), "namespace/$NS-new created", "configmap/a created")
	s.did(s.run(options, configMapDoc("a", "")), "configmap/a unchanged")
	s.askedNothing()
	_, err := apply.DeleteSet(t.Context(), s.client, "app", apply.DeleteOptions{Namespace: options.Namespace})
	s.must(err)
	s.exists(true, "namespace/$NS-new")

	s.becomeNamespaceAdmin()
	s.did(s.run(apply.Options{CreateNamespace: true}, configMapDoc("a", "")), "configmap/a created")
}

func TestClientDryRunOfADeleteOnlyReads(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	s.proxy.Forget()
	result, err := apply.DeleteSet(t.Context(), s.client, "app", apply.DeleteOptions{ClientDryRun: true})
	s.must(err)
	s.did(result, "configmap/a deleted")
	result, err = apply.Delete(t.Context(), s.client, s.load(configMapDoc("a", ""), accountDoc), apply.DeleteOptions{ClientDryRun: true})
	s.must(err)
	s.did(result, "serviceaccount/new absent", "configmap/a deleted")
	s.askedNothing()
}

func TestQuotaIsInForceBeforeAPodIsSent(t *testing.T) {
	s := newScene(t)
	result, _ := s.try(asSet(), podDoc("a", "image: registry.invalid/a"), `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 0}}}`)
	s.did(result, "resourcequota/q created", "pod/a failed")
	s.says(result.Changes[1].Err.Error(), "exceeded quota")
}

func TestJobThatVanishedUnseenIsNotReady(t *testing.T) {
	s := newScene(t)
	job := jobDoc("a", "ttlSecondsAfterFinished: 0,", "a")
	s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Resource("events"))
	s.run(asSet(), job)
	s.eventually("it has deleted itself", func() bool { return s.get("job/a") == nil })
	s.did(s.run(asSet(recreating), job), "job/a unchanged")
	_, err := s.try(asSet(waiting), job)
	s.is(err, status.ErrFailed)
	s.wroteNothing()
	if set, err := apply.ReadSet(t.Context(), s.admin, "", "app"); err != nil || len(set.UnfinishedJobs) != 1 {
		t.Errorf("got %+v, %v", set, err)
	}
	s.did(s.run(asSet(waiting, recreating), job), "job/a created")
	s.eventually("it has deleted itself again", func() bool { return s.get("job/a") == nil })
	s.did(s.run(asSet(waiting, recreating), job), "job/a unchanged")
}

func TestFailedJobRunsAgainWhenRecreating(t *testing.T) {
	s := newScene(t)
	job := failingJob("a")
	done := jobDoc("done", "", "a")
	s.run(asSet(waiting), done)
	_, err := s.try(asSet(waiting), done, job)
	s.is(err, status.ErrFailed)
	s.did(s.run(asSet(), done, job), "job/done unchanged", "job/a unchanged")
	s.did(s.planAndRun(asSet(recreating), done, job), "job/done unchanged", "job/a recreated")
}

func TestObjectThatIsOnlyCreatedIsStillAMember(t *testing.T) {
	s := newScene(t)
	const once = "a, annotations: {kustomize.toolkit.fluxcd.io/ssa: IfNotPresent"
	other := func(o *apply.Options) { o.Set = "other" }
	s.run(asSet(other), secretDoc(once+"}", "stringData: {k: placeholder}"))
	s.patch("x", "secret/a", `{"data":{"k":"cmVhbA=="}}`)
	s.refused(asSet(), []string{`the set "$NS/other"`}, secretDoc(once+"}", "stringData: {k: placeholder}"))
	s.planAndRun(asSet(forcing), secretDoc(once+"}", "stringData: {k: placeholder}"))
	s.did(s.run(asSet(other), accountDoc), "serviceaccount/new created")
	s.did(s.planAndRun(asSet(), secretDoc(once+", thole.dev/prune: disabled}", "stringData: {k: placeholder}")), "secret/a updated")
	s.did(s.run(asSet(), configMapDoc("b", "")), "configmap/b created", "secret/a kept")
	s.has("secret/a", "data.k", "cmVhbA==")

	failing := failingJob(once + "}")
	for range 2 {
		_, err := s.try(asSet(waiting), failing)
		s.is(err, status.ErrFailed)
		s.exists(true, "configmap/b")
	}
}

// failingJob passes its deadline at once.
func failingJob(name string) string {
	return strings.Replace(jobDoc(name, "activeDeadlineSeconds: 1,", "a"), "restartPolicy", "nodeSelector: {absent: node}, restartPolicy", 1)
}
