package gitops_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/manifest"
)

// appScene is a scene with a repository whose entry path is "cluster". In every text, $NS stands for the namespace.
type appScene struct {
	*scene
	repository *gittest.Repository

	mu sync.Mutex
	// rounds counts them by the application's name.
	rounds map[string]int
}

func newAppScene(t *testing.T, first files) *appScene {
	t.Parallel()
	s := &appScene{scene: newScene(t), repository: gittest.New(t), rounds: map[string]int{}}
	s.push(first)
	return s
}

const entry = "cluster/apps.yaml"

// flux returns a Kustomization for the folder of its name. It takes more of the spec, as entries of a flow map.
func flux(name string, spec ...string) string {
	text := strings.Join(spec, ", ")
	for key, value := range map[string]string{"prune": "true", "path": "./" + name, "targetNamespace": "$NS"} {
		if !strings.Contains(text, key+":") {
			text = fmt.Sprintf("%s: %s, %s", key, value, text)
		}
	}
	return fmt.Sprintf("---\napiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: %s, namespace: $NS}\n"+
		"spec: {interval: 10m, sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}, %s}\n", name, text)
}

// helmRelease returns a HelmRelease for the chart in the folder "chart".
func helmRelease(name string, spec ...string) string {
	return fmt.Sprintf("---\napiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: %s, namespace: $NS}\n"+
		"spec: {interval: 10m, chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}}}, %s}\n", name, strings.Join(spec, ", "))
}

// withChart adds the folder "chart", whose ConfigMap has the release's name and the value of the expression.
func withChart(expression string, more files) files {
	more["chart/Chart.yaml"] = "{apiVersion: v2, name: chart, version: 1.0.0}"
	more["chart/templates/map.yaml"] = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\ndata:\n  k: {{ " + expression + " | quote }}\n"
	return more
}

// argo returns an Application for the folder of its name.
func (s *appScene) argo(name string, spec ...string) string {
	return fmt.Sprintf("---\napiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {name: %s, namespace: $NS}\n"+
		"spec: {project: default, source: {repoURL: %q, path: %[1]s}, destination: {server: 'https://kubernetes.default.svc', namespace: $NS}, %[3]s}\n",
		name, s.source().URL, strings.Join(spec, ", "))
}

func dependsOn(name string) string { return "dependsOn: [{name: " + name + "}]" }

// healthyWith makes an application ready once there is a ConfigMap of the name.
func healthyWith(name string) string {
	return "healthChecks: [{apiVersion: v1, kind: ConfigMap, name: " + name + "}]"
}

// failing is a mark for a ConfigMap that can never be ready.
const failing = `annotations: {thole.dev/ready-when: "false", thole.dev/failed-when: "true"}`

func (s *appScene) expand(text string) string {
	return strings.ReplaceAll(text, "$NS", s.admin.Namespace())
}

func (s *appScene) push(changes files) string {
	changes = maps.Clone(changes)
	for name, text := range changes {
		changes[name] = s.expand(text)
	}
	return s.repository.Push(changes)
}

// create applies objects as somebody else.
func (s *appScene) create(manager, text string) {
	s.Helper()
	objects, err := manifest.Load(strings.NewReader(s.expand(text)))
	if err == nil {
		_, err = apply.Run(s.Context(), s.admin, objects, apply.Options{FieldManager: manager, Force: apply.ForceAlways})
	}
	testkit.Check(s.T, err)
}

func (s *appScene) source() gitops.Git {
	return gitops.Git{URL: "file://" + s.repository.Bare, Path: "cluster"}
}

func (s *appScene) options(changes []func(*gitops.Options)) gitops.Options {
	opts := gitops.Options{Set: "s", Apps: &gitops.Apps{}, Interval: 200 * time.Millisecond, LeaseDuration: time.Minute, Report: func(round gitops.Round) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.rounds[round.Application.Name]++
	}}
	for _, change := range changes {
		change(&opts)
	}
	return opts
}

// try syncs once, as a new process would.
func (s *appScene) try(changes ...func(*gitops.Options)) error {
	s.proxy.Forget()
	_, err := s.once(s.source(), s.options(changes))
	return err
}

func (s *appScene) sync(changes ...func(*gitops.Options)) {
	s.Helper()
	testkit.Check(s.T, s.try(changes...))
}

// fails expects an error that holds each of the texts.
func (s *appScene) fails(err error, texts ...string) {
	s.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), s.expand(text)) {
			s.Fatalf("got %v, want an error with %q", err, text)
		}
	}
}

func (s *appScene) start(changes ...func(*gitops.Options)) *running {
	return s.run(s.source(), s.options(changes))
}

// awaitStates takes names and states in turn, which must be those of all the applications but the entry.
func (s *appScene) awaitStates(r *running, pairs ...string) {
	s.Helper()
	var got []gitops.Application
	defer func() {
		if s.Failed() {
			for _, a := range got {
				s.Logf("%s is %s: %s", a.ID, a.State, a.Reason)
			}
		}
	}()
	s.eventually(fmt.Sprint("the states are ", pairs), func() bool {
		got = r.Applications()
		return len(got) == len(pairs)/2+1 && !slices.ContainsFunc(got[1:], func(a gitops.Application) bool {
			i := slices.Index(pairs, a.Name)
			return i < 0 || pairs[i+1] != string(a.State)
		})
	})
}

// awaitCommit waits until everything is in sync with the commit.
func (s *appScene) awaitCommit(r *running, commit string) {
	s.Helper()
	s.eventually("all is in sync with "+commit, func() bool {
		text := r.metrics()
		return strings.Contains(text, `thole_sync_revision_info{revision="`+commit) && strings.Contains(text, s.expand(`thole_sync_in_sync{set="$NS/s"} 1`))
	})
}

// takeRounds returns the applications that have had rounds since it was last called.
func (s *appScene) takeRounds() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.rounds)
	return strings.Join(slices.Sorted(maps.Keys(s.rounds)), " ")
}

func (s *appScene) statusOf(set string) gitops.Status {
	status, _ := gitops.ReadStatus(s.Context(), s.admin, "", set) // There may be no record.
	return status
}

func (s *appScene) object(name string) *corev1.ConfigMap {
	s.Helper()
	object, err := thole.For[corev1.ConfigMap](s.admin).Get(s.Context(), name)
	testkit.Check(s.T, err)
	return object
}

// expectMember takes "" for no set.
func (s *appScene) expectMember(name string, uid types.UID, set string) {
	s.Helper()
	object := s.object(name)
	testkit.Equal(s.T, "the UID of "+name, object.UID, uid)
	testkit.Equal(s.T, "the set of "+name, strings.TrimPrefix(object.Annotations["thole.dev/set"], s.expand("$NS/")), set)
}

// writes returns the sync's, but for its Lease and its questions.
func (s *appScene) writes() []faultproxy.Request {
	return s.proxy.Requests(faultproxy.Writes, faultproxy.Not(faultproxy.Resource("leases", "selfsubjectreviews", "selfsubjectaccessreviews")))
}

func (s *appScene) expectNoWrites() {
	s.Helper()
	if writes := s.writes(); len(writes) > 0 {
		s.Errorf("it has written: %v", writes)
	}
}

// order returns the ConfigMaps among the names, in the order of the requests with the verb.
func (s *appScene) order(verb string, names ...string) string {
	var got []string
	for _, r := range s.proxy.Requests(faultproxy.Writes, faultproxy.Verb(verb)) {
		if slices.Contains(names, r.Name) {
			got = append(got, r.Name)
		}
	}
	return strings.Join(got, " ")
}
