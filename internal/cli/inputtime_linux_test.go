//go:build long

package cli

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

// This takes over two minutes, with both cores busy.
func TestTheLimitsOfTimeEndWhatNoTimeoutDoes(t *testing.T) {
	t.Parallel()
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	endless, remote := t.TempDir(), t.TempDir()
	writeFiles(t, endless, endlessBuild())
	writeFiles(t, remote, map[string]string{"kustomization.yaml": "resources: [" + silent.URL + "/a.yaml]"})
	sync := startSync(t, capped)
	start := func(flag, input string) *process {
		p := newProcess(t, sync.kubeconfig, "", capped("validate", flag, input)...)
		testkit.Check(t, p.Start())
		return p
	}
	fails := func(p *process, cause string) {
		if p.exitCode(t) != 1 || !strings.Contains(p.stderr.String(), cause) {
			t.Errorf("%v: got %s, want %q", p.Args, &p.stderr, cause)
		}
	}
	sync.point(endless)
	download, remoteResource, build := start("-f", silent.URL), start("-k", remote), start("-k", endless)
	fails(download, "Timeout")
	fails(remoteResource, "Timeout")
	// By now the sync is in the midst of its build.
	await := sync.revert()
	fails(build, "more than 2 minutes")
	await()
	testkit.Equal(t, "the sync has reported the limit", strings.Contains(sync.stop(), "more than 2 minutes"), true)
}
