package chart_test

import (
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
	"github.com/thole-dev/thole/manifest/chart"
)

var database = files{"Chart.yaml": chartFile("db", "0.0.0"), "templates/a.yaml": showing(".Chart.Version")}

// ownHome keeps a test from the user's logins, repositories and cache. It returns the folder that stands for them all.
func ownHome(t *testing.T) string {
	t.Helper()
	home := t.TempDir()
	for name, path := range map[string]string{
		"HELM_REPOSITORY_CONFIG": "repositories.yaml", "HELM_REGISTRY_CONFIG": "helm.json", "DOCKER_CONFIG": "", "THOLE_CACHE_DIR": "cache", "PATH": "bin",
	} {
		t.Setenv(name, filepath.Join(home, path))
	}
	return home
}

// repository serves a folder, and notes each request.
type repository struct {
	*httptest.Server
	dir string

	mu       sync.Mutex
	requests []string
}

// serve refuses a request without the login, unless that is empty.
func serve(t *testing.T, dir, login string, start func(http.Handler) *httptest.Server) *repository {
	r := &repository{dir: dir}
	r.Server = start(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		user, secret, _ := request.BasicAuth()
		r.mu.Lock()
		r.requests = append(r.requests, strings.TrimSpace(filepath.Base(request.URL.Path)+" "+user))
		r.mu.Unlock()
		if login != "" && user+":"+secret != login {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		content, _ := os.ReadFile(filepath.Join(dir, filepath.Base(request.URL.Path)))
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		http.StripPrefix("/charts", http.FileServer(http.Dir(dir))).ServeHTTP(w, request)
	}))
	t.Cleanup(r.Close)
	return r
}

// asked returns the requests since its last call.
func (r *repository) asked() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer func() { r.requests = nil }()
	return strings.Join(r.requests, ", ")
}

// publish has Helm pack the chart db into dir, and index all that is there.
func publish(t *testing.T, dir string, versions ...string) {
	t.Helper()
	for _, version := range versions {
		testkit.Helm(t, "package", database.onDisk(t), "--version", version, "--destination", dir)
	}
	testkit.Helm(t, "repo", "index", dir)
}

// versionOf returns the version that is loaded, or the error.
func versionOf(t *testing.T, loader chart.Loader, source chart.Source) string {
	t.Helper()
	c, err := loader.Load(t.Context(), source)
	if err != nil {
		wantError(t, err)
		return err.Error()
	}
	return c.Version()
}

func TestRepositories(t *testing.T) {
	dir := t.TempDir()
	publish(t, dir, "1.2.0", "1.10.0", "2.0.0", "3.0.0-rc.1")

	t.Run("a version or the highest of a range is taken", func(t *testing.T) {
		ownHome(t)
		address := serve(t, dir, "", httptest.NewServer).URL + "/charts"
		for wanted, want := range map[string]string{
			"": "2.0.0", "1.2.0": "1.2.0", "v1.2.0": "1.2.0", "^1": "1.10.0", "~1.2": "1.2.0", ">=1 <2": "1.10.0", ">0.0.0-0": "3.0.0-rc.1",
			"9.x": address + `/db: no version fits "9.x"; the highest is 3.0.0-rc.1`, "newest": address + `/db: "newest" is neither a version nor a range of versions`,
		} {
			testkit.Equal(t, wanted, versionOf(t, chart.Loader{}, chart.Source{Chart: "db", Repository: address, Version: wanted}), want)
		}
		testkit.Equal(t, "by URL", versionOf(t, chart.Loader{}, chart.Source{Chart: address + "/db-1.2.0.tgz"}), "1.2.0")
		for want, source := range map[string]chart.Source{
			"the repository has no such chart":  {Chart: "web", Repository: address},
			"/other/index.yaml answered 404":    {Chart: "db", Repository: address + "/other?token=" + password},
			`version 1.2.0, which does not fit`: {Chart: address + "/db-1.2.0.tgz", Version: "2"},
		} {
			_, err := chart.Loader{}.Load(t.Context(), source)
			wantError(t, err, want)
		}
	})

	t.Run("an archive is fetched once, and a new version is seen at once", func(t *testing.T) {
		home, own := ownHome(t), t.TempDir()
		testkit.Check(t, os.CopyFS(own, os.DirFS(dir)))
		r := serve(t, own, "", httptest.NewServer)
		source := chart.Source{Chart: "db", Repository: r.URL + "/charts/", Version: "^2"}
		for _, want := range []string{"index.yaml, db-2.0.0.tgz", "index.yaml"} {
			testkit.Equal(t, "version", versionOf(t, chart.Loader{}, source), "2.0.0")
			testkit.Equal(t, "requests", r.asked(), want)
		}
		for _, file := range testkit.Must(filepath.Glob(filepath.Join(home, "cache", "charts", "*", "*"))) {
			testkit.Check(t, os.WriteFile(file, []byte("damaged"), 0o600))
		}
		testkit.Equal(t, "version with a damaged cache", versionOf(t, chart.Loader{}, source), "2.0.0")
		testkit.Equal(t, "requests with a damaged cache", r.asked(), "index.yaml, db-2.0.0.tgz")
		testkit.Equal(t, "version without a cache", versionOf(t, chart.Loader{CacheDir: filepath.Join(own, "index.yaml")}, source), "2.0.0")

		publish(t, own, "2.1.0")
		archive := filepath.Join(own, "db-2.1.0.tgz")
		testkit.Check(t, errors.Join(os.Rename(archive, archive+".real"), os.WriteFile(archive, pack(), 0o600)))
		_, err := chart.Loader{}.Load(t.Context(), source)
		wantError(t, err, "but is listed with sha256:")
		testkit.Check(t, os.Rename(archive+".real", archive))
		testkit.Equal(t, "new version", versionOf(t, chart.Loader{}, source), "2.1.0")

		r.asked()
		if _, err := (chart.Loader{Offline: true}).Load(t.Context(), source); !errors.Is(err, chart.ErrOffline) || r.asked() != "" {
			t.Errorf("offline: %v", err)
		}
	})

	t.Run("a full cache loses what was used longest ago, and nothing that is not its own", func(t *testing.T) {
		ownHome(t)
		r, loader := serve(t, dir, "", httptest.NewServer), chart.Loader{CacheDir: t.TempDir()}
		fetch := func(version string) string {
			testkit.Equal(t, "version", versionOf(t, loader, chart.Source{Chart: "db", Repository: r.URL + "/charts", Version: version}), version)
			return r.asked()
		}
		age := func(file string, hours int) {
			testkit.Check(t, os.Chtimes(file, time.Time{}, time.Now().Add(-time.Duration(hours)*time.Hour)))
		}
		fetch("1.2.0")
		fetch("1.10.0")
		for _, file := range testkit.Must(filepath.Glob(filepath.Join(loader.CacheDir, "*", "*"))) {
			age(file, 100)
		}
		archive := strings.Repeat("a", 64) + ".tgz"
		names := []string{"oci-new/" + archive, "https-recent/" + archive, "oci-old/" + archive, "oci-old/.part-1", "oci-new/app.tgz", "backup/" + archive}
		for i, name := range names {
			file := filepath.Join(loader.CacheDir, name)
			testkit.Check(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, nil, 0o600), os.Truncate(file, 100<<20)))
			age(file, i+1)
		}
		fetch("1.2.0")
		fetch("2.0.0")
		for name, want := range map[string]bool{names[0]: true, names[1]: true, "oci-old": false, names[4]: true, names[5]: true} {
			_, err := os.Stat(filepath.Join(loader.CacheDir, name))
			testkit.Equal(t, name+" is there", err == nil, want)
		}
		testkit.Equal(t, "requests for one that was used again", fetch("1.2.0"), "index.yaml")
		testkit.Equal(t, "requests for one that was not", fetch("1.10.0"), "index.yaml, db-1.10.0.tgz")
	})

	t.Run("a login and a certificate authority are given, or come from Helm's file", func(t *testing.T) {
		home := ownHome(t)
		r := serve(t, dir, "ada:"+password, httptest.NewTLSServer)
		ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.Certificate().Raw})
		source := chart.Source{Chart: "db", Repository: r.URL + "/charts"}
		_, err := chart.Loader{}.Load(t.Context(), source)
		wantError(t, err, "certificate")
		if _, err := (chart.Loader{Access: chart.Access{CA: ca}}).Load(t.Context(), source); !errors.Is(err, chart.ErrAccessDenied) {
			t.Errorf("without a login: %v", err)
		}
		testkit.Equal(t, "given", versionOf(t, chart.Loader{Access: chart.Access{CA: ca, Username: "ada", Password: password}}, source), "2.0.0")
		inURL := chart.Source{Chart: "db", Repository: strings.Replace(source.Repository, "//", "//ada:"+password+"@", 1), Version: "1.2.0"}
		testkit.Equal(t, "in the URL", versionOf(t, chart.Loader{Access: chart.Access{InsecureSkipVerify: true}}, inURL), "1.2.0")

		testkit.Helm(t, "repo", "add", "ours", source.Repository, "--username", "ada", "--password", password,
			"--ca-file", write(t, "ca.pem", string(ca)), "--repository-config", filepath.Join(home, "repositories.yaml"))
		testkit.Equal(t, "by URL", versionOf(t, chart.Loader{}, source), "2.0.0")
		testkit.Equal(t, "by name", versionOf(t, chart.Loader{}, chart.Source{Chart: "ours/db", Version: "1"}), "1.10.0")
		app := files{"Chart.yaml": chartFile("app", "1.0.0", "dependencies: [{name: db, version: 1.x, repository: '@ours'}]")}.source()
		testkit.Equal(t, "by name in a dependency", versionOf(t, chart.Loader{}, app), "1.0.0")
		for want, source := range map[string]chart.Source{"certificate": source, "no such file": {Chart: "ours/db"}, "nor a name that Helm knows": app} {
			_, err = chart.Loader{Isolated: true}.Load(t.Context(), source)
			wantError(t, err, want)
		}
	})

	t.Run("a login goes to no other server", func(t *testing.T) {
		ownHome(t)
		other := serve(t, dir, "", httptest.NewServer)
		index := fmt.Sprintf("{apiVersion: v1, entries: {db: [{version: 1.2.0, urls: ['%s/charts/db-1.2.0.tgz']}, {version: 2.0.0, urls: [db-2.0.0.tgz]}], app: [{version: 1.0.0, urls: [/app.tgz]}]}}", other.URL)
		mux := http.NewServeMux()
		mux.HandleFunc("/index.yaml", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, index) })
		mux.Handle("/db-2.0.0.tgz", http.RedirectHandler(other.URL+"/charts/db-2.0.0.tgz", http.StatusFound))
		mux.HandleFunc("/app.tgz", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(pack(named("app/Chart.yaml", chartFile("app", "1.0.0", "dependencies: [{name: db, version: 1.10.0, repository: '"+other.URL+"/charts'}]"))))
		})
		server := httptest.NewServer(mux)
		defer server.Close()
		loader := chart.Loader{Access: chart.Access{Username: "ada", Password: password}}
		for _, source := range []chart.Source{{Chart: "db", Version: "1.2.0"}, {Chart: "db", Version: "2.0.0"}, {Chart: "app", Version: "1.0.0"}} {
			source.Repository = server.URL
			testkit.Equal(t, "version", versionOf(t, loader, source), source.Version)
		}
		testkit.Equal(t, "requests", other.asked(), "db-1.2.0.tgz, db-2.0.0.tgz, index.yaml, db-1.10.0.tgz")
		loader.Access.PassCredentials = true
		versionOf(t, loader, chart.Source{Chart: "db", Version: "1.2.0", Repository: server.URL})
		testkit.Equal(t, "requests when that is asked for", other.asked(), "db-1.2.0.tgz ada")
	})

	t.Run("dependencies come from the charts folder, the lock or their range", func(t *testing.T) {
		ownHome(t)
		r := serve(t, dir, "", httptest.NewServer)
		needing := func(versions ...string) string {
			text := "dependencies:"
			for i, version := range versions {
				text += fmt.Sprintf("\n- {name: db, alias: db%d, version: '%s', repository: '%s/charts'}", i, version, r.URL)
			}
			return chartFile("app", "1.0.0", text)
		}
		render := func(dir string) string {
			before := fmt.Sprint(filepath.Glob(filepath.Join(dir, "*")))
			c, err := chart.Loader{}.Load(t.Context(), chart.Source{Chart: dir})
			testkit.Equal(t, "the chart's folder", fmt.Sprint(filepath.Glob(filepath.Join(dir, "*"))), before)
			if err != nil {
				return strings.TrimPrefix(err.Error(), dir)
			}
			result := testkit.Must(c.Render(pooled, chart.Options{}))
			return strings.TrimSpace(shown(result) + " " + strings.TrimPrefix(warningsOf(result), dir))
		}
		testkit.Equal(t, "ranges", render(files{"Chart.yaml": needing("1.x", "2.x", "^1")}.onDisk(t)), "db0=1.10.0 db1=2.0.0 db2=1.10.0")
		testkit.Equal(t, "requests", r.asked(), "index.yaml, db-1.10.0.tgz, db-2.0.0.tgz")
		testkit.Equal(t, "no such version", render(files{"Chart.yaml": needing("7.x")}.onDisk(t)),
			"/Chart.yaml:5: dependency db: "+r.URL+`/charts/db: no version fits "7.x"; the highest is 3.0.0-rc.1`)

		app := files{"Chart.yaml": needing("1.2.0")}.onDisk(t)
		need := func(version string) {
			testkit.Check(t, os.WriteFile(filepath.Join(app, "Chart.yaml"), []byte(needing(version)), 0o600))
		}
		testkit.Helm(t, "dependency", "update", app)
		r.asked()
		testkit.Equal(t, "in the charts folder", render(app)+r.asked(), "db0=1.2.0")
		need("2.x")
		testkit.Equal(t, "another version in the charts folder", render(app),
			`db=1.2.0 /Chart.yaml:5: the charts folder has db in a version that does not fit "2.x"; as with Helm, it is used all the same`)
		testkit.Check(t, os.RemoveAll(filepath.Join(app, "charts")))
		testkit.Equal(t, "an old lock", render(app), `/Chart.yaml:5: dependency db: Chart.lock has no version of it that fits "2.x"; renew that file with 'helm dependency update'`)
		need("1.x")
		testkit.Equal(t, "locked", render(app), "db0=1.2.0")
		if _, err := (chart.Loader{Offline: true}).Load(t.Context(), chart.Source{Chart: app}); !errors.Is(err, chart.ErrOffline) {
			t.Errorf("offline: %v", err)
		}
	})
}

func TestARegistry(t *testing.T) {
	registry := registrytest.Start(t)
	for _, version := range []string{"1.2.0", "1.10.0+build.5", "2.0.0-rc.1"} {
		registry.PushChart(t, database.onDisk(t), "team/charts", "--version", version)
	}
	ownHome(t)
	address := "oci://" + registry.Host + "/team/charts"
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodHead, "http://"+registry.Host+"/v2/team/charts/db/manifests/1.2.0", nil))
	request.Header.Set("Accept", "application/vnd.oci.image.manifest.v1+json")
	response := testkit.Must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	digest := response.Header.Get("Docker-Content-Digest")
	downloads := func() int { return strings.Count(registry.Log(), `"GET /v2/team/charts/db/blobs/`) }
	for source, want := range map[chart.Source]string{
		{Chart: address + "/db"}:                            "1.10.0+build.5",
		{Chart: address + "/db", Version: "~1.2"}:           "1.2.0",
		{Chart: address + "/db", Version: "v1.2.0"}:         "1.2.0",
		{Chart: address + "/db", Version: "1.10.0"}:         "1.10.0+build.5",
		{Chart: address + "/db", Version: "1.10.0+build.5"}: "1.10.0+build.5",
		{Chart: address + "/db:2.0.0-rc.1"}:                 "2.0.0-rc.1",
		{Chart: address + "/db@" + digest}:                  "1.2.0",
		{Chart: "db", Repository: address, Version: "1.2"}:  "1.2.0",

		{Chart: address + "/db@" + digest, Version: "2"}: address + "/db@" + digest + `: the chart has version 1.2.0, which does not fit "2"`,
		{Chart: address + "/db:1.2.0", Version: "2"}:     address + `/db:1.2.0: the chart has version 1.2.0, which does not fit "2"`,
		{Chart: address + "/db", Version: "7.0.0"}:       address + `/db: no version fits "7.0.0"; the highest is 2.0.0-rc.1`,
		{Chart: address + "/db:latest"}:                  address + "/db:latest: the registry does not have the chart as latest",
		{Chart: address + "/db@"}:                        address + "/db@: the tag or digest is empty",
		{Chart: address + "/web"}:                        address + "/web: the registry has nothing of this name",
	} {
		testkit.Equal(t, fmt.Sprint(source.Chart, " ", source.Version), versionOf(t, chart.Loader{}, source), want)
	}

	app := files{"Chart.yaml": chartFile("app", "1.0.0", "dependencies: [{name: db, version: ~1.2, repository: '"+address+"'}]")}
	c, err := chart.Loader{Access: chart.Access{PlainHTTP: true}}.Load(t.Context(), app.source())
	testkit.Check(t, err)
	testkit.Equal(t, "a dependency", shown(testkit.Must(c.Render(pooled, chart.Options{}))), "db=1.2.0")
	testkit.Eventually(t, "the downloads are logged", func() bool { return downloads() >= 3 })
	testkit.Equal(t, "downloads of three versions", downloads(), 3)
}

func TestARegistryWithALogin(t *testing.T) {
	registry := registrytest.StartWithLogin(t, "ada", password)
	registry.PushChart(t, database.onDisk(t), "charts", "--version", "1.2.0")
	home := ownHome(t)
	source := chart.Source{Chart: "oci://" + registry.Host + "/charts/db"}
	allowed := func(what string, loader chart.Loader) { testkit.Equal(t, what, versionOf(t, loader, source), "1.2.0") }
	denied := func(what string, loader chart.Loader) {
		_, err := loader.Load(t.Context(), source)
		if wantError(t, err); !errors.Is(err, chart.ErrAccessDenied) {
			t.Errorf("%s: %v", what, err)
		}
	}
	allowed("a given login", chart.Loader{Isolated: true, Access: chart.Access{Username: "ada", Password: password}})
	allowed("a given Docker configuration", chart.Loader{Isolated: true, Access: chart.Access{DockerConfig: registry.DockerConfig()}})
	denied("no login, though the chart is in the cache", chart.Loader{})
	denied("a wrong login", chart.Loader{Access: chart.Access{Username: "ada", Password: password + "x"}})

	docker := filepath.Join(home, "config.json")
	testkit.Check(t, os.WriteFile(docker, registry.DockerConfig(), 0o600))
	allowed("Docker's file", chart.Loader{})
	denied("Docker's file, isolated", chart.Loader{Isolated: true})

	testkit.Check(t, os.WriteFile(docker, []byte(`{"credsStore": "test"}`), 0o600))
	helper := fmt.Sprintf("#!/bin/sh\necho '{\"Username\": \"ada\", \"Secret\": %q}'\n", password)
	testkit.Check(t, errors.Join(os.Mkdir(filepath.Join(home, "bin"), 0o700), os.WriteFile(filepath.Join(home, "bin", "docker-credential-test"), []byte(helper), 0o700)))
	allowed("Docker's helper", chart.Loader{})
	denied("a helper in a given configuration", chart.Loader{Isolated: true, Access: chart.Access{DockerConfig: []byte(`{"credsStore": "test"}`)}})

	testkit.Check(t, os.Remove(docker))
	testkit.Helm(t, "registry", "login", registry.Host, "--plain-http", "--username", "ada", "--password", password, "--registry-config", filepath.Join(home, "helm.json"))
	allowed("Helm's file", chart.Loader{})
	denied("Helm's file, isolated", chart.Loader{Isolated: true})
}
