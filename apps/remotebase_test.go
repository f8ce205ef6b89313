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
