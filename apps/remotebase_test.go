package apps_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
)

func TestRemoteBasesAndFilesAreSources(t *testing.T) {
	t.Parallel()
	var version, downloads atomic.Int32
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, found := map[string]string{
			"/release.yaml": configMap(fmt.Sprint("release-", version.Load()), ""),
			"/patch.yaml":   configMap("one", "colour: red"),
		}[r.URL.Path]
		tag := fmt.Sprintf(`"%d"`, version.Load())
		if w.Header().Set("ETag", tag); !found {
			http.NotFound(w, r)
			return
		} else if r.Header.Get("If-None-Match") != tag {
			downloads.Add(1)
		}
		http.ServeContent(w, r, "a.yaml", time.Time{}, strings.NewReader(text))
	}))
	defer site.Close()
	git := gittest.New(t)
	git.Push(map[string]string{
		"config/default/kustomization.yaml": "resources: [../base, '" + site.URL + "/release.yaml']",
		"config/base/kustomization.yaml":    "resources: [a.yaml]", "config/base/a.yaml": configMap("one", ""),
		"config/broken/kustomization.yaml": "\nresources: [absent.yaml]",
	})
	git.Git("tag", "v1")
	git.Push(map[string]string{"config/base/a.yaml": configMap("two", "")})
	secure, server := git.ServeHTTPS("")
	plain := httptest.NewServer(server.Config.Handler)
	defer plain.Close()
	upstream := strings.NewReplacer(server.URL, plain.URL, "'", "%27").Replace(secure)

	names := func(address string) string { return fmt.Sprintf("\nresources: [%q]", address) }
	r := repo{
		"cluster/apps.yaml": kustomization("pinned", "namePrefix: my-") + kustomization("newest", "") + kustomization("broken", "") + kustomization("missing", "") +
			kustomization("climbs", "") + kustomization("disk", "") + kustomization("tenant", "path: pinned, serviceAccountName: tenant") + kustomization("own", "") +
			application("argo", "source: "+folder("pinned", "")),
		"pinned/kustomization.yaml":  names(upstream+"//config/default?ref=v1") + "\npatches: [{path: '" + site.URL + "/patch.yaml'}]",
		"newest/kustomization.yaml":  names(upstream + "//config/base"),
		"broken/kustomization.yaml":  names(upstream + "//config/broken?ref=v1"),
		"missing/kustomization.yaml": names(site.URL + "/missing.yaml?token=hunter2"),
		"climbs/kustomization.yaml":  names(upstream + "//../newest"),
		"disk/kustomization.yaml":    names("file://" + git.Bare + "//config/base"),
		"own/kustomization.yaml":     names(ownURL + "//newest?ref=main"),
	}
	env, fetcher := r.fetching(t)
	o := walkFrom(t, entry, env)
	o.has("pinned", "my-one", "my-release-0")
	o.field("pinned", "my-one", "data.colour", "red")
	o.has("argo", "shop/one", "shop/release-0")
	o.has("newest", "two")
	o.has("own", "two")
	o.fails("broken", "@v1>/config/broken/kustomization.yaml:2", "absent.yaml")
	if err := o.failure("missing", "missing/kustomization.yaml:2", "/missing.yaml", "404"); strings.Contains(err.Error(), "hunter2") {
		t.Error(err)
	}
	o.fails("climbs", "leaves that repository")
	o.fails("disk", "on the local disk")
	o.fails("tenant", "nothing remote is fetched")
	testkit.Equal(t, "downloads", downloads.Load(), 2)

	refresh := func() (moved int) {
		for _, key := range o.of("pinned").Reads.Remotes {
			if testkit.Must(fetcher.Refresh(t.Context(), key)) {
				moved++
			}
		}
		return moved
	}
	testkit.Equal(t, "moved", refresh(), 0)
	testkit.Equal(t, "downloads while nothing changes", downloads.Load(), 2)
	version.Add(1)
	testkit.Equal(t, "moved", refresh(), 2)
	walkFrom(t, entry, env).has("pinned", "my-one", "my-release-1")

	offline := r.env()
	offline.Sources = map[string]fs.FS{upstream: repo{"config/base/kustomization.yaml": "resources: [a.yaml]", "config/base/a.yaml": configMap("mapped", "")}.fs()}
	o = walkFrom(t, entry, offline)
	o.has("newest", "mapped")
	testkit.Equal(t, "a file is not expanded offline", errors.Is(o.failure("missing", "would have to be fetched"), apps.ErrNotExpanded), true)
}

func TestARemoteBaseReadsNothingOfTheRepositoryThatNamesIt(t *testing.T) {
	t.Parallel()
	const upstream = "https://git.invalid/org/upstream.git"
	bases := repo{
		"inside/kustomization.yaml": "resources: [../shared, '" + upstream + "//other']",
		"shared/kustomization.yaml": "configMapGenerator: [{name: shared, options: {disableNameSuffixHash: true}}]",
		"other/kustomization.yaml":  "resources: [a.yaml]", "other/a.yaml": configMap("private", ""),
	}
	r := repo{
		"cluster/apps.yaml": kustomization("inside", ""), "inside/kustomization.yaml": "resources: ['" + upstream + "//inside']",
		"private/kustomization.yaml": "resources: [a.yaml]", "private/a.yaml": configMap("private", "colour: red"),
		"private/chart/Chart.yaml": "{apiVersion: v2, name: chart, version: 1.0.0}",
	}
	ways := map[string]string{
		"base":      "resources: [../../private]",
		"file":      "resources: [../../private/a.yaml]",
		"generator": "configMapGenerator: [{name: copy, files: ['/<files>/private/a.yaml']}]",
		"chart":     "{helmGlobals: {chartHome: ../../private}, helmCharts: [{name: chart}]}",
		"plugin":    "{resources: [../other], transformers: ['{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: ../../private/a.yaml}']}",
		"folder":    "{resources: [../other], transformers: [../plugins]}",
		"capitals":  "{resources: [../other], transformers: ['{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, Path: ../../private/a.yaml}']}",
		"filed":     "{resources: [../other], transformers: [../plugin.yaml]}",
	}
	bases["plugin.yaml"] = "{apiVersion: builtin, kind: PatchStrategicMergeTransformer, metadata: {name: p}, paths: [../../private/a.yaml]}"
	bases["plugins/kustomization.yaml"], bases["plugins/p.yaml"] = "resources: [p.yaml]", bases["plugin.yaml"]
	for name, text := range ways {
		bases[name+"/kustomization.yaml"], r[name+"/kustomization.yaml"] = text, "resources: ['"+upstream+"//"+name+"']"
		r["cluster/apps.yaml"] += kustomization(name, "")
	}
	env := r.env()
	env.Sources = map[string]fs.FS{upstream: bases.fs()}
	o := walkFrom(t, entry, env)
	o.has("inside", "private", "shared")
	for name := range ways {
		o.fails(name, name+"/kustomization.yaml:1", "outside the repository of this remote base")
	}
}

func TestAFolderOfTransformersMayBeRemote(t *testing.T) {
	t.Parallel()
	const upstream = "https://git.invalid/org/upstream.git"
	env := repo{
		"cluster/apps.yaml": kustomization("web", ""), "web/a.yaml": configMap("a", ""),
		"web/kustomization.yaml": "{resources: [a.yaml], transformers: ['" + upstream + "//prefix?ref=v1']}",
	}.env()
	env.Sources = map[string]fs.FS{upstream: repo{
		"prefix/kustomization.yaml": "resources: [p.yaml]",
		"prefix/p.yaml":             "{apiVersion: builtin, kind: PrefixTransformer, metadata: {name: p}, prefix: x-, fieldSpecs: [{path: metadata/name}]}",
	}.fs()}
	walkFrom(t, entry, env).has("web", "x-a")
}

func TestFaultsOfRemoteAddressesAreNamedWithoutPasswords(t *testing.T) {
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, configMap("one", "")) }))
	defer site.Close()
	login := func(password string) string { return strings.Replace(site.URL, "://", "://me:"+password+"@", 1) }
	for name, c := range map[string]struct{ resources, spec, want string }{
		"a slash in a file's password": {login("hunter2/x") + "/a.yaml", "", "the URL is not valid"},
		"a slash in a base's password": {"git::" + login("hunter2/x") + "/org/repo.git//base", "", "the URL is not valid"},
		"a tenant's password":          {login("hunter2?x") + "/a.yaml", "serviceAccountName: tenant", "the URL is not valid"},
		"no such folder":               {ownURL + "//absent", "", "has no folder absent"},
		"an object twice":              {login("hunter2") + "/a.yaml', '" + site.URL + "/b.yaml", "", "already registered id"},
	} {
		t.Run(name, func(t *testing.T) {
			env, _ := repo{"cluster/apps.yaml": kustomization("web", c.spec), "web/kustomization.yaml": "resources: ['" + c.resources + "']"}.fetching(t)
			err := walkFrom(t, entry, env).failure("web", "web/kustomization.yaml", c.want)
			if text := err.Error(); strings.Contains(text, "hunter2") || strings.Contains(text, "'git'") {
				t.Error(err)
			}
		})
	}
}
