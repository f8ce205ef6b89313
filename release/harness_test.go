package release_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// No controller runs, so only the tools under test change anything.
func TestMain(m *testing.M) {
	os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE")) // Charts are rendered in processes of their own.
	os.Exit(sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly()))
}

// scene is one test's namespace and chart. The release is called "app". thole and Helm go through the proxy, and all else around it.
type scene struct {
	*testing.T
	ns, dir, home string
	admin, client *thole.Client
	proxy         *faultproxy.Proxy
}

func newScene(t *testing.T, files map[string]string) *scene {
	t.Helper()
	s := &scene{T: t, ns: sandboxtest.Namespace(t), dir: t.TempDir(), home: t.TempDir(), admin: sandboxtest.Client(t), proxy: faultproxy.Start(t, sandboxtest.RESTConfig(t))}
	s.client = testkit.Must(thole.Connect(thole.Config{REST: s.proxy.RESTConfig(), Namespace: s.ns}))
	s.write(map[string]string{"Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}"})
	s.write(files)
	return s
}

// write changes files of the chart. An empty text removes one, and $NS stands for the namespace.
func (s *scene) write(files map[string]string) {
	s.Helper()
	for name, text := range files {
		path := filepath.Join(s.dir, name)
		testkit.Check(s, os.MkdirAll(filepath.Dir(path), 0o700))
		if text == "" {
			testkit.Check(s, os.Remove(path))
		} else {
			testkit.Check(s, os.WriteFile(path, []byte(strings.ReplaceAll(text, "$NS", s.ns)), 0o600))
		}
	}
}

// configMap is a template whose one value is that of an expression.
func configMap(name, expression string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\ndata:\n  key: {{ " + expression + " | quote }}\n"
}

func values(text string) release.Options {
	return release.Options{Render: chart.Options{Values: testkit.Must(chart.ParseValues("values", []byte(text)))}}
}

func (s *scene) prepare(ctx context.Context, opts release.Options) (*release.Release, apply.Options, error) {
	c, err := chart.Loader{}.Load(ctx, chart.Source{Chart: s.dir})
	if err != nil {
		return nil, apply.Options{}, err
	}
	opts.Render.Release = "app"
	r, err := release.Prepare(ctx, s.client, c, opts)
	if err != nil {
		return nil, apply.Options{}, err
	}
	run := apply.Options{Prune: true}
	r.Configure(&run)
	return r, run, nil
}

func (s *scene) try(opts release.Options) (*apply.Result, error) {
	r, run, err := s.prepare(s.Context(), opts)
	if err != nil {
		return nil, err
	}
	return apply.Run(s.Context(), s.client, r.Objects, run)
}

func (s *scene) deploy(opts release.Options) {
	s.Helper()
	_, err := s.try(opts)
	testkit.Check(s, err)
}

// wantNoDifference checks that a plan shows no change and no hook.
func (s *scene) wantNoDifference(opts release.Options) {
	s.Helper()
	r, run, err := s.prepare(s.Context(), opts)
	testkit.Check(s, err)
	plan, err := apply.NewPlan(s.Context(), s.client, r.Objects, run)
	testkit.Check(s, err)
	for _, change := range plan.Changes {
		if change.Action.Modifies() || change.After != nil {
			s.Errorf("%s would be %s:\n%s", change.ID, change.Action, change.Diff())
		}
	}
}

// wantSettled checks that deploying again would change nothing, and writes nothing.
func (s *scene) wantSettled(opts release.Options) {
	s.Helper()
	s.wantNoDifference(opts)
	s.proxy.Forget()
	s.deploy(opts)
	if writes := s.proxy.Requests(faultproxy.Writes); len(writes) > 0 {
		s.Errorf("an unchanged chart wrote: %v", writes)
	}
}

func (s *scene) history() []apply.Revision {
	s.Helper()
	revisions, err := apply.History(s.Context(), s.admin, s.ns, "app")
	testkit.Check(s, err)
	return revisions
}

func (s *scene) kind(name string) thole.Resource[unstructured.Unstructured] {
	return thole.ForKind[unstructured.Unstructured](s.admin, name)
}

// get returns nil for an object that does not exist.
func (s *scene) get(kind, name string) *unstructured.Unstructured {
	s.Helper()
	found, err := s.kind(kind).Get(s.Context(), name)
	if !apierrors.IsNotFound(err) {
		testkit.Check(s, err)
	}
	return found
}

// value returns that of a ConfigMap made by [configMap], or "absent".
func (s *scene) value(name string) string {
	s.Helper()
	if found := s.get("configmap", name); found != nil {
		return nested.Text(found.Object, "data", "key")
	}
	return "absent"
}

// edit changes an object as a person would.
func (s *scene) edit(kind, name, patch string) {
	s.Helper()
	_, err := s.kind(kind).Patch(s.Context(), name, "application/strategic-merge-patch+json", []byte(patch), thole.FieldManager("kubectl-edit"))
	testkit.Check(s, err)
}

func (s *scene) tryHelm(program string, args ...string) (string, error) {
	cmd := exec.CommandContext(s.Context(), program, append(args, "--namespace", s.ns)...)
	cmd.Env = []string{"HOME=" + s.home, "HELM_QPS=1000", "HELM_BURST_LIMIT=1000", "KUBECONFIG=" + s.proxy.Kubeconfig(s.ns)}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (s *scene) helm(program string, args ...string) string {
	s.Helper()
	out, err := s.tryHelm(program, args...)
	if err != nil {
		s.Fatalf("helm %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return out
}
