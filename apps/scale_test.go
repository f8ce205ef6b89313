package apps_test

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
)

// fleet has that many applications in a chain of dependencies, all of one generated artifact.
func fleet(n int) repo {
	var declarations strings.Builder
	r := repo{}
	for i := range n {
		name := fmt.Sprint("app-", i)
		declarations.WriteString(kustomization(name, fmt.Sprintf("sourceRef: {kind: ExternalArtifact, name: all}, targetNamespace: shop, dependsOn: [{name: app-%d}]", i+1)))
		r["apps/"+name+"/all.yaml"] = deployment(name, "nginx") + configMap(name, "")
	}
	r["cluster/apps.yaml"] = declarations.String() + object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "all",
		`spec: {sources: [{alias: repo, kind: GitRepository, name: flux-system}], artifacts: [{name: all, copy: [{from: "@repo/apps/**", to: "@artifact/"}]}]}`)
	return r
}

// counting counts the files that are opened, and the entries that are listed.
type counting struct {
	fs.FS
	n *atomic.Int64
}

func (c counting) Open(name string) (fs.File, error) {
	c.n.Add(1)
	return c.FS.Open(name)
}

func (c counting) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(c.FS, name)
	c.n.Add(int64(len(entries)))
	return entries, err
}

func TestAWalkReadsInProportionToItsApplications(t *testing.T) {
	t.Parallel()
	cost := func(n int) int64 {
		files := counting{os.DirFS(fleet(n).write(t)), new(atomic.Int64)}
		o := walkFrom(t, entry, apps.Env{Files: files})
		o.has("app-0", "shop/app-0", "shop/app-0")
		testkit.Equal(t, "the last", o.order[n], "app-0")
		return files.n.Load()
	}
	n := testkit.Size(t, "THOLE_APPS", 8)
	if few, many := cost(n), cost(8*n); many > 8*few {
		t.Errorf("%d applications take %d reads, and %d take %d", n, few, 8*n, many)
	}
}

func BenchmarkWalk(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			dir := b.TempDir()
			testkit.Check(b, os.CopyFS(dir, fleet(n).fs()))
			var stats runtime.MemStats
			for b.Loop() {
				for e, err := range apps.Walk(b.Context(), entry, apps.Env{Files: os.DirFS(dir)}) {
					if testkit.Check(b, err); e.Application.Name == "app-0" {
						runtime.GC()
						runtime.ReadMemStats(&stats)
					}
				}
			}
			b.ReportMetric(float64(stats.HeapAlloc)/float64(n), "kept-B/app")
		})
	}
}
