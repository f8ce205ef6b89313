//go:build unix

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// emptyCache hides every control plane that the machine has.
func emptyCache(t *testing.T) {
	t.Setenv("THOLE_CACHE_DIR", t.TempDir())
	t.Setenv("THOLE_ASSETS", "")
	t.Setenv("KUBEBUILDER_ASSETS", "")
}

func folderWith(t *testing.T, script string, names ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestTheStampedVersionIsThePinnedOne(t *testing.T) {
	if !strings.Contains(controlPlaneMod, "\tk8s.io/kubernetes "+kubernetesVersion+"\n") {
		t.Errorf("module.mod does not require k8s.io/kubernetes %s", kubernetesVersion)
	}
}

func TestStartBuildsNothing(t *testing.T) {
	emptyCache(t)
	if _, err := Start(t.Context(), Options{}); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("got %v", err)
	}
}

func TestPrebuiltPrograms(t *testing.T) {
	emptyCache(t)
	t.Setenv("KUBEBUILDER_ASSETS", folderWith(t, "", etcd, apiServer))
	wantLacks := func(want ...string) {
		t.Helper()
		s, err := plan(Options{})
		var got []string
		for _, line := range (&Cluster{state: s}).Lacks() {
			part, _, _ := strings.Cut(line, ":")
			got = append(got, part)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("lacks %q, %v; want %q", got, err, want)
		}
	}
	wantLacks("no controller manager", "no scheduler", "no simulated node")
	t.Setenv("THOLE_ASSETS", folderWith(t, "", etcd, apiServer, controllers, scheduler))
	wantLacks("no simulated node")

	incomplete := folderWith(t, "", apiServer)
	if _, err := plan(Options{Assets: incomplete}); !strings.Contains(fmt.Sprint(err), filepath.Join(incomplete, etcd)) {
		t.Errorf("without etcd: %v", err)
	}
}

// These stand a script in for the go command, since the real build takes minutes.
// Every test of a cluster runs on what the real one built.

func TestInstallsAtOnceBuildOnce(t *testing.T) {
	emptyCache(t)
	builds := filepath.Join(t.TempDir(), "builds")
	t.Setenv("PATH", folderWith(t, `[ "$1" = list ] || { [ -s go.sum ] && echo >>'`+builds+`' && : >controlplane; }`, "go"))
	var mu sync.Mutex
	var said []string
	var installs sync.WaitGroup
	for range 3 {
		installs.Go(func() {
			dir, err := Install(t.Context(), func(line string) { mu.Lock(); defer mu.Unlock(); said = append(said, line) })
			if err != nil || !isInstalled(dir) {
				t.Errorf("got %q, %v", dir, err)
			}
		})
	}
	installs.Wait()
	if log, _ := os.ReadFile(builds); len(log) != 1 || !strings.Contains(strings.Join(said, "\n"), "about 10 minutes") {
		t.Errorf("built %d times, saying %q", len(log), said)
	}
}

func TestAFailedInstallSaysWhyAndCountsForNothing(t *testing.T) {
	for want, path := range map[string]string{
		"needs Go":      t.TempDir(),
		"no space left": folderWith(t, `[ "$1" = list ] || { : >controlplane; echo no space left >&2; exit 1; }`, "go"),
	} {
		emptyCache(t)
		t.Setenv("PATH", path)
		if _, err := Install(t.Context(), nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := plan(Options{}); !errors.Is(err, ErrNotInstalled) {
			t.Errorf("afterwards: %v", err)
		}
	}
}
