package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/secrettest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func writeFiles(t *testing.T, dir string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		testkit.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testkit.Check(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

// runningSync is a process that syncs the set "s" from a link, which is pointed at one folder after another.
type runningSync struct {
	t                *testing.T
	client           *thole.Client
	kubeconfig, link string
	revision         int
	// stop ends the process, and returns its log.
	stop func() string
}

func startSync(t *testing.T, commandLine func(args ...string) []string) *runningSync {
	s := &runningSync{t: t, client: sandboxtest.Client(t), kubeconfig: sandboxtest.Kubeconfig(t), link: filepath.Join(t.TempDir(), "source")}
	argv := commandLine("sync", "--applyset", "s", "-f", s.link, "--interval", "50ms", "--leader-elect=false", "--log-level", "debug")
	var log strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+s.kubeconfig, "HOME="+t.TempDir()), &log, &log
	testkit.Check(t, cmd.Start())
	s.stop = sync.OnceValue(func() string {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the sync's log:\n%.20000s", &log)
		}
		return log.String()
	})
	t.Cleanup(func() { s.stop() })
	s.recovers()
	return s
}

func (s *runningSync) point(dir string) {
	testkit.Check(s.t, os.Symlink(dir, s.link+".new"))
	testkit.Check(s.t, os.Rename(s.link+".new", s.link))
}

func (s *runningSync) status() gitops.Status {
	status, _ := gitops.ReadStatus(s.t.Context(), s.client, "", "s") // There may be no record yet.
	return status
}

func (s *runningSync) awaitError(cause string) {
	s.t.Helper()
	testkit.Eventually(s.t, "the sync reports "+cause, func() bool { return strings.Contains(s.status().Error, cause) })
}

func (s *runningSync) applied() bool {
	stored, err := thole.For[corev1.ConfigMap](s.client).Get(s.t.Context(), "good")
	return err == nil && stored.Data["revision"] == fmt.Sprint(s.revision)
}

// refuses demands that the sync reports the folder's fault, and prunes nothing.
func (s *runningSync) refuses(dir, cause string) {
	s.t.Helper()
	s.point(dir)
	s.awaitError(cause)
	testkit.Equal(s.t, "the last good revision stands", s.applied(), true)
}

// recovers demands that the sync applies a new, good revision.
func (s *runningSync) recovers() {
	s.t.Helper()
	s.revert()()
}

// revert points the sync at a new, good revision. The function that it returns waits until that is applied.
func (s *runningSync) revert() (await func()) {
	s.revision++
	dir := s.t.TempDir()
	writeFiles(s.t, dir, map[string]string{"a.yaml": fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: good}, data: {revision: '%d'}}", s.revision)})
	before := s.status().Revision
	s.point(dir)
	return func() {
		s.t.Helper()
		testkit.Eventually(s.t, "a good revision is applied", func() bool {
			status := s.status()
			return s.applied() && status.Error == "" && status.Revision != before
		})
	}
}

func TestWhatFeedsASecretIsShownNowhere(t *testing.T) {
	t.Parallel()
	sync := startSync(t, func(args ...string) []string { return append([]string{"thole"}, args...) })
	check := func(where, text string) {
		t.Helper()
		if secrettest.Leaks(text) {
			t.Errorf("%s shows the value:\n%.3000s", where, text)
		}
	}
	run := func(args ...string) (output string, failed bool) {
		p := newProcess(t, sync.kubeconfig, "", append([]string{"thole"}, args...)...)
		failed = p.exitCode(t) != 0
		return p.stdout.String() + p.stderr.String(), failed
	}
	seeds, refused := testkit.Size(t, "THOLE_SLIPS", 40), 0
	for seed := range seeds {
		dir := t.TempDir()
		writeFiles(t, dir, secrettest.Broken(uint64(seed)))
		plain := filepath.Join(dir, secrettest.Manifests[0]) + "," + filepath.Join(dir, secrettest.Manifests[1])
		for _, args := range [][]string{{"apply", "--dry-run", "-o", "json", "-f", plain}, {"diff", "-k", dir}, {"validate", "-k", dir}} {
			output, failed := run(args...)
			check(fmt.Sprint("seed ", seed, ": ", args), output)
			if failed && args[0] == "validate" {
				refused++
			}
		}
		before := sync.status()
		sync.point(dir)
		testkit.Eventually(t, "the sync has tried the revision", func() bool {
			status := sync.status()
			return status.Error != "" || status.Revision != before.Revision
		})
		stored, failed := run("get", "configmaps,events", "-o", "json")
		testkit.Equal(t, "the record and the Events are read", !failed && strings.Contains(stored, "thole-set-s"), true)
		check(fmt.Sprint("seed ", seed, ": the record or an Event"), stored)
		sync.recovers()
	}
	check("the sync's log", sync.stop())
	if refused < seeds/3 || refused == seeds {
		t.Errorf("%d of %d inputs are refused, which tells little", refused, seeds)
	}
}
