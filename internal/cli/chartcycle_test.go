package cli

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// TestAChartsWholeLife takes each of the project's charts, or each in the folder THOLE_CHARTS. They
// go one by one, since they may have the same cluster-wide objects. Each needs values that change an object, in its ci folder.
func TestAChartsWholeLife(t *testing.T) {
	t.Parallel()
	folder, helms := os.Getenv("THOLE_CHARTS"), []string{"helm", "helm3"}
	if folder == "" {
		folder, helms = "../../manifest/chart/testdata/charts", helms[:1] // Package release tests both.
	}
	found := testkit.Must(filepath.Glob(filepath.Join(folder, "*", "Chart.yaml")))
	if len(found) == 0 {
		t.Fatal("there is no chart")
	}
	for _, file := range found {
		dir := filepath.Dir(file)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			var values []string
			t.Run("life cycle", func(t *testing.T) { values = newChartScene(t, dir).lifeCycle() })
			for _, helm := range helms {
				t.Run("move from "+helm, func(t *testing.T) { newChartScene(t, dir).move(testkit.Peer(t, helm), values) })
			}
		})
	}
}

// chartScene is a chart and a namespace. The release is called "demo".
type chartScene struct {
	*testing.T
	dir, ns, kubectl string
	env              []string
}

func newChartScene(t *testing.T, dir string) *chartScene {
	s := &chartScene{T: t, dir: dir, ns: sandboxtest.Namespace(t), kubectl: testkit.Peer(t, "kubectl")}
	s.env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + sandboxtest.Kubeconfig(t), "HELM_QPS=1000", "HELM_BURST_LIMIT=1000"}
	return s
}

// try returns the standard output, and an error with all that was printed.
func (s *chartScene) try(program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(s.Context(), program, slices.Concat(args, []string{"--namespace", s.ns})...)
	cmd.Env, cmd.Stderr = s.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", filepath.Base(program), strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), err
}

func (s *chartScene) run(program string, args ...string) string {
	s.Helper()
	out, err := s.try(program, args...)
	testkit.Check(s, err)
	return out
}

// chart returns the arguments of an apply or a diff.
func (s *chartScene) chart(verb string, more ...string) []string {
	return append([]string{verb, "--chart", s.dir, "--applyset", "demo", "--prune"}, more...)
}

var (
	// beyondTheCluster matches the refusals of values that need another program's kinds, or a new installation.
	beyondTheCluster = regexp.MustCompile(`the server has no kind|is immutable, so`)
	changedObject    = regexp.MustCompile(`"action": *"(created|updated|pruned)"`)
	ranHook          = regexp.MustCompile(`"action": *"ran"`)
)

// lifeCycle installs the chart, upgrades to each file of values and rolls back, and deletes it. It returns the flags of one upgrade.
func (s *chartScene) lifeCycle() (changing []string) {
	hooks := strings.Join(regexp.MustCompile(`helm.sh/hook: .*`).FindAllString(s.rendered(), -1), "\n")
	out := s.run("thole", s.chart("apply", "-o", "json")...)
	testkit.Equal(s, "the install ran hooks", ranHook.MatchString(out), strings.Contains(hooks, "-install"))
	s.run("thole", s.chart("diff")...)
	upgrades := 0
	for _, file := range testkit.Must(filepath.Glob(filepath.Join(s.dir, "ci", "*.y*ml"))) {
		values := []string{"--values", file}
		if _, err := s.try("thole", s.chart("diff", values...)...); err == nil {
			continue // They are the defaults.
		} else if cause := beyondTheCluster.FindString(err.Error()); cause != "" {
			s.Logf("no upgrade to %s: %s", filepath.Base(file), cause)
			continue
		}
		if out = s.run("thole", s.chart("apply", "-o", "json", "--values", file)...); changing == nil && changedObject.MatchString(out) {
			changing = values
		}
		s.run("thole", s.chart("diff", values...)...)
		s.run("thole", "rollback", "--applyset", "demo")
		s.run("thole", s.chart("diff")...)
		if upgrades++; changing != nil && os.Getenv("THOLE_CHARTS") == "" {
			break // One will do for the project's own.
		}
	}
	if s.Logf("%d upgrades and rollbacks", upgrades); changing == nil {
		s.Error("no file in the chart's ci folder changes an object")
	}
	s.run("thole", "delete", "--applyset", "demo")
	s.wantOnlyDataLeft()
	return changing
}

// move takes the release from Helm and gives it back.
func (s *chartScene) move(helm string, values []string) {
	upgrade := append([]string{"upgrade", "--install", "demo", s.dir}, values...)
	s.run(helm, upgrade...)
	installed := s.pods()
	s.run(helm, upgrade...)
	pods := s.pods()

	s.run("thole", "release", "import", "demo")
	testkit.Equal(s, "Helm's releases after the import", s.run(helm, "list", "--short"), "")
	s.run("thole", s.chart("diff", "--reuse-values")...)
	s.run("thole", s.chart("apply", "--reuse-values")...)
	testkit.Equal(s, "pods under thole", s.pods(), pods)

	s.run("thole", "release", "export", "demo")
	testkit.Equal(s, "Helm's releases after the export", s.run(helm, "list", "--short"), "demo\n")
	testkit.Equal(s, "pods after the export", s.pods(), pods)
	// Some charts restart their pods with each upgrade, also where Helm has had them all along.
	if s.run(helm, "upgrade", "demo", s.dir, "--reuse-values"); installed == pods {
		testkit.Equal(s, "pods after Helm's upgrade", s.pods(), pods)
	}
	s.run(helm, "rollback", "demo")
	testkit.Equal(s, "pods after Helm's rollback", s.pods(), pods)
	s.run(helm, "uninstall", "demo")
	s.wantOnlyDataLeft(values...)
}

// pods returns all that would restart a pod if it changed.
func (s *chartScene) pods() string {
	return s.run(s.kubectl, "get", "deployments,statefulsets,daemonsets", "-o", `jsonpath={range .items[*]}{.metadata.uid} {.spec.template}{"\n"}{end}`)
}

func (s *chartScene) rendered(values ...string) string {
	return s.run("thole", append([]string{"render", "--chart", s.dir, "--applyset", "demo", "--kube-version", "1.37"}, values...)...)
}

// wantOnlyDataLeft checks that the chart's objects are gone, but for those that Helm or thole keeps, and then deletes those too.
func (s *chartScene) wantOnlyDataLeft(values ...string) {
	s.Helper()
	file := filepath.Join(s.TempDir(), "objects.yaml")
	testkit.Check(s, os.WriteFile(file, []byte(s.rendered(values...)), 0o600))
	// kubectl fails for a kind that is gone, and still shows the others.
	left, _ := s.try(s.kubectl, "get", "-f", file, "--ignore-not-found", "--no-headers", "-o",
		`custom-columns=:.kind,:.metadata.name,:.metadata.annotations.helm\.sh/hook,:.metadata.annotations.helm\.sh/resource-policy,:.metadata.deletionTimestamp`)
	for line := range strings.Lines(left) {
		if f := strings.Fields(line); f[0] != "CustomResourceDefinition" && f[0] != "PersistentVolumeClaim" && strings.Count(line, "<none>") == 3 {
			s.Errorf("%s %s is still there", f[0], f[1])
		}
	}
	_, _ = s.try(s.kubectl, "delete", "-f", file, "--ignore-not-found", "--wait=false")
	// The server may overlook a CRD that is being deleted for five minutes.
	_, _ = s.try(s.kubectl, "patch", "-f", file, "--type", "merge", "--patch", `{"metadata": {"finalizers": null}}`)
}
