package apps_test

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
)

// from is a Kustomization of the root of a source of the same name.
func from(kind, name, spec string) string {
	return kustomization(name, "path: ./, sourceRef: {kind: "+kind+", name: "+name+"}") + source(kind, name, spec)
}

// fetching returns the repository with a fetcher. Its tests name only servers of their own.
func (r repo) fetching(t *testing.T) (apps.Env, *apps.Fetcher) {
	t.Helper()
	env, fetcher := r.env(), &apps.Fetcher{}
	env.Fetch = fetcher.Fetch
	t.Cleanup(func() { testkit.Check(t, fetcher.Close()) })
	return env, fetcher
}

var entry = apps.Entry("cluster", "ops", "root")

func TestWhichSourcesAreTheRepositoryItself(t *testing.T) {
	t.Parallel()
	for spec, itself := range map[string]bool{
		`url: "https://git.invalid/team/fleet"`: true, `url: "ssh://git@GIT.invalid:22/team/fleet.git", ref: {branch: main}`: true,
		`url: "https://git.invalid/team/fleet/", ref: {name: refs/heads/main}`: true,
		`url: "https://git.invalid/team/fleet2"`:                               false,
		`url: "https://git.invalid/team/fleet", ref: {branch: other}`:          false,
		`url: "https://git.invalid/team/fleet", ref: {branch: main, tag: v1}`:  false,
		`url: "https://git.invalid/team/fleet", ref: {semver: "1.x"}`:          false,
	} {
		o := walk(t, repo{"cluster/apps.yaml": kustomization("web", "sourceRef: {kind: GitRepository, name: git}") + source("GitRepository", "git", spec), "web/a.yaml": configMap("a", "")})
		if itself {
			o.has("web", "a")
		} else {
			testkit.Equal(t, spec, errors.Is(o.failure("web", "would have to be fetched"), apps.ErrNotExpanded), true)
		}
	}
}

func TestFluxsRulesLeaveFilesOut(t *testing.T) {
	t.Parallel()
	other := repo{
		"a.yaml": configMap("a", ""), "b.yaml": configMap("b", ""), "docs/c.yaml": configMap("c", ""), "sub/d.yaml": configMap("d", ""), "sub/e.yaml": configMap("e", ""),
		".git/f.yaml": "not: a manifest", ".sourceignore": "\ufeffdocs/\r\n# b.yaml\r\n", "sub/.sourceignore": "/e.yaml",
	}
	const url = `url: "https://other.invalid/a", `
	env := repo{"cluster/apps.yaml": from("GitRepository", "files", url) + from("GitRepository", "rules", url+`ignore: "/*\n!/sub\n!b.yaml", suspend: true`) +
		from("GitRepository", "sparse", url+"sparseCheckout: [sub/]") + from("OCIRepository", "defaults", `url: "oci://other.invalid/b"`) +
		from("GitRepository", "joined", url+"sparseCheckout: [docs], include: [{repository: {name: files}, fromPath: sub, toPath: x/y}]") +
		from("GitRepository", "loop", url+"include: [{repository: {name: loop}}]"),
	}.env()
	env.Sources = map[string]fs.FS{
		"https://other.invalid/a.git": other.fs(),
		"oci://other.invalid/b":       repo{"a.yaml": configMap("a", ""), ".sops.yaml": "creation_rules: []", ".github/workflows/ci.yml": "on: push"}.fs(),
	}
	o := walkFrom(t, entry, env)
	o.has("files", "a", "b", "d")
	o.has("rules", "b", "d", "e")
	o.has("sparse", "d")
	o.has("defaults", "a")
	o.has("joined", "c", "d")
	o.fails("loop", "is made of itself")
	testkit.Equal(t, "suspended", [2]bool{o.of("files").Suspended, o.of("rules").Suspended}, [2]bool{false, true})
}

func TestAnArtifactGeneratorCopiesAsFluxDoes(t *testing.T) {
	t.Parallel()
	for copies, want := range map[string]string{
		`{from: "@repo/base/**", to: "@artifact/web/"}`:                                                                    "a b",
		`{from: "@repo/base/**", to: "@artifact/web/", exclude: [b.yaml]}`:                                                 "a",
		`{from: "@repo/base/**", to: "@artifact/web/", exclude: ["deep/**"]}`:                                              "a",
		`{from: "@repo/base/*.yaml", to: "@artifact/web"}`:                                                                 "a",
		`{from: "@repo/base/deep", to: "@artifact/web/"}, {from: "@repo/over/a.yaml", to: "@artifact/web"}`:                "b over",
		`{from: "@repo/base/**", to: "@artifact/web/"}, {from: "@repo/over/a.yaml", to: "@artifact/web/a.yaml"}`:           "b over",
		`{from: "@repo/base/a.yaml", to: "@artifact/web/"}, {from: "@repo/part/**", to: "@artifact/web", strategy: Merge}`: "merged/a",
		`{from: "@repo/absent/**", to: "@artifact/web/"}`:                                                                  "error: copy from @repo/absent/**",
		`{from: "@repo/base/*.json", to: "@artifact/web/"}`:                                                                "error: no file matches",
		`{from: "@repo/../**", to: "@artifact/web/"}`:                                                                      "error: leads outside",
		`{from: "@other/base/**", to: "@artifact/web/"}`:                                                                   `error: no source has the alias "other"`,
		`{from: "@repo/a.tgz", to: "@artifact/", strategy: Extract}`:                                                       `error: "Extract" is not supported`,
	} {
		o := walk(t, repo{
			"cluster/apps.yaml": kustomization("web", "sourceRef: {kind: ExternalArtifact, name: made}") + object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "generator",
				"spec: {sources: [{alias: repo, kind: GitRepository, name: flux-system, namespace: flux-system}], artifacts: [{name: made, copy: ["+copies+"]}]}"),
			"base/a.yaml": configMap("a", ""), "base/deep/b.yaml": configMap("b", ""), "over/a.yaml": configMap("over", ""), "part/a.yaml": "metadata: {namespace: merged}",
		})
		if message, fails := strings.CutPrefix(want, "error: "); fails {
			o.fails("web", message)
		} else {
			o.has("web", strings.Fields(want)...)
		}
	}
}

func TestAnApplicationReadsNoFileOutsideItsSource(t *testing.T) {
	t.Parallel()
	top := repo{
		"private/a.yaml": configMap("private", ""), "private/kustomization.yaml": "resources: [a.yaml]",
		"repo/cluster/apps.yaml": kustomization("climbs", "") + kustomization("link", "") + kustomization("linked", "") + kustomization("component", "path: ./inside, components: [../../private]") +
			kustomization("remote", "") + kustomization("inside", "") + helmRelease("chart", "chart: {spec: {chart: ../private, "+fromItself+"}}") +
			application("argo", "source: "+folder("link", "")) + kustomization("git", "") + kustomization("alias", ""),
		"repo/climbs/kustomization.yaml": "resources: [../../private/a.yaml]", "repo/link/b.yaml": configMap("b", ""), "repo/inside/b.yaml": configMap("b", ""),
		"repo/remote/kustomization.yaml": "resources: ['https://git.invalid/base']", "repo/shared.yaml": configMap("shared", ""),
		"repo/git/kustomization.yaml": "configMapGenerator: [{name: a, files: [../.git/config]}]", "repo/.git/config": "[remote]",
	}.write(t)
	for link, target := range map[string]string{"link/a.yaml": "../../private/a.yaml", "linked": "../private", "inside/a.yaml": "../shared.yaml", "alias": "inside"} {
		testkit.Check(t, os.Symlink(target, filepath.Join(top, "repo", link)))
	}
	checkout := testkit.Must(apps.OpenCheckout(filepath.Join(top, "repo"), nil))
	defer checkout.Close()
	env := checkout.Env()
	env.URLs = []string{ownURL}
	o := walkFrom(t, entry, env)
	for _, set := range []string{"climbs", "link", "linked", "component", "remote", "chart", "argo", "git"} {
		o.fails(set)
	}
	testkit.Equal(t, "a remote base is not expanded", errors.Is(o.errs["remote"], apps.ErrNotExpanded), true)
	o.has("inside", "b", "shared")
	o.has("alias", "b", "shared")
	testkit.Equal(t, "the link's target was read", strings.Contains(fmt.Sprint(o.of("inside").Reads.Files), "shared.yaml"), true)
}

func TestGitSourcesAreFetchedOnceAndByTheirRefs(t *testing.T) {
	t.Parallel()
	git := gittest.New(t)
	first := git.Push(map[string]string{"a.yaml": configMap("one", "")})
	git.Git("tag", "v1.0.0")
	git.Push(map[string]string{"a.yaml": configMap("two", "")})
	git.Git("tag", "--annotate", "--message=v", "v1.10.0")
	git.Push(map[string]string{"a.yaml": configMap("three", "")})
	git.Git("tag", "v2.0.0")
	url, server := git.ServeHTTPS("token")
	url = strings.Replace(url, "'", "%27", 1)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	with := func(name, secret, ref string) string {
		return from("GitRepository", name, fmt.Sprintf("url: %q, secretRef: {name: %s}, ref: {%s}", url, secret, ref))
	}
	env, fetcher := repo{"cluster/apps.yaml": secret("login", fmt.Sprintf("username: git, password: token, ca.crt: %q", ca)) + secret("wrong", fmt.Sprintf("password: hunter2, ca.crt: %q", ca)) +
		with("branch", "login", "branch: main") + with("again", "login", "branch: main") + with("tag", "login", "tag: v1.0.0") + with("range", "login", "semver: 1.x") +
		with("commit", "login", "branch: main, commit: "+first) + with("master", "login", "") + with("refused", "wrong", "branch: main"),
	}.fetching(t)
	o := walkFrom(t, entry, env)
	for set, want := range map[string]string{"branch": "three", "again": "three", "tag": "one", "range": "two", "commit": "one"} {
		o.has(set, want)
	}
	o.fails("master", "refs/heads/master")
	if err := o.failure("refused", "access denied"); strings.Contains(err.Error(), "hunter2") {
		t.Error(err)
	}
	testkit.Equal(t, "fetches", len(fetcher.Keys()), 6)

	key := o.of("branch").Reads.Remotes[0]
	testkit.Equal(t, "moved", testkit.Must(fetcher.Refresh(t.Context(), key)), false)
	git.Push(map[string]string{"a.yaml": configMap("four", "")})
	testkit.Equal(t, "moved", testkit.Must(fetcher.Refresh(t.Context(), key)), true)
	server.Close()
	if _, err := fetcher.Refresh(t.Context(), key); err == nil {
		t.Error("a refresh from a closed server has succeeded")
	}
	walkFrom(t, entry, env).has("again", "four")
}

func TestAnAccountsSourceCannotBeOnTheLocalDisk(t *testing.T) {
	t.Parallel()
	git := gittest.New(t)
	git.Push(map[string]string{"a.yaml": configMap("one", "")})
	local := fmt.Sprintf(`url: "file://%s", ref: {branch: main}`, git.Bare)
	env, _ := repo{
		"cluster/apps.yaml": from("GitRepository", "own", local) + kustomization("tenant", "serviceAccountName: team") +
			helmRelease("path", "chart: {spec: {chart: shop, sourceRef: {kind: HelmRepository, name: path}}}") + source("HelmRepository", "path", "url: /charts"),
		"tenant/all.yaml": from("GitRepository", "theirs", local),
	}.fetching(t)
	o := walkFrom(t, entry, env)
	o.has("own", "one")
	o.fails("theirs", "is not the https or ssh URL")
	o.fails("path", "is not the URL of a registry")
}

func TestChartsAndArtifactsComeFromRegistriesAndRepositories(t *testing.T) {
	t.Parallel()
	registry, chart, served := registrytest.StartWithLogin(t, "team", "hunter2"), filepath.Join(standIn.write(t), "chart"), t.TempDir()
	registry.PushChart(t, chart, "charts", "--version", "1.2.0")
	open := registrytest.Start(t)
	open.PushChart(t, chart, "charts")
	registry.PushArtifact(t, "web:1.0.1", map[string]string{"a.yaml": configMap("pushed", "")})
	server := httptest.NewServer(http.FileServer(http.Dir(served)))
	defer server.Close()
	testkit.Helm(t, "package", chart, "--destination", served)
	testkit.Helm(t, "repo", "index", served)
	const login = ", secretRef: {name: login}"
	oci := `url: "oci://` + registry.Host
	env, _ := repo{"cluster/apps.yaml": secret("login", fmt.Sprintf(".dockerconfigjson: %q", registry.DockerConfig())) +
		from("OCIRepository", "artifact", oci+`/web", ref: {semver: "1.x"}`+login) +
		helmRelease("ref", "chartRef: {kind: OCIRepository, name: shop}") + source("OCIRepository", "shop", oci+`/charts/shop", ref: {tag: 1.2.0}`+login) +
		helmRelease("oci", "chartRef: {kind: HelmChart, name: shop}") + source("HelmChart", "shop", "chart: shop, version: ^1, sourceRef: {kind: HelmRepository, name: oci}") +
		source("HelmRepository", "oci", oci+`/charts", type: oci`+login) +
		helmRelease("http", "chart: {spec: {chart: shop, sourceRef: {kind: HelmRepository, name: http}}}") + source("HelmRepository", "http", fmt.Sprintf("url: %q", server.URL)) +
		application("argo", fmt.Sprintf("source: {repoURL: %q, chart: shop, targetRevision: 1.*, helm: {valueFiles: [values.yaml]}}", server.URL)) +
		application("packed", `source: {repoURL: "oci://`+open.Host+`/charts/shop", targetRevision: 1.0.0, path: .}`) +
		from("OCIRepository", "cloud", oci+`/web", provider: aws`) + from("OCIRepository", "signed", oci+`/web", verify: {provider: cosign}`),
	}.fetching(t)
	env.KubeVersion = "1.34.0"
	o := walkFrom(t, entry, env)
	o.has("artifact", "pushed")
	for set, namespace := range map[string]string{"ref": "ops", "oci": "ops", "http": "ops", "argo": "shop", "packed": "shop"} {
		sameAsHelm(t, o.of(set).Objects, namespace, set, chart)
	}
	o.fails("cloud", `spec.provider: "aws" is not supported`)
	testkit.Equal(t, "a signature check is refused", errors.Is(o.failure("signed", "spec.verify"), errors.ErrUnsupported), true)
}

func TestACheckoutKnowsItsRemotesAndCommits(t *testing.T) {
	t.Parallel()
	git := gittest.New(t)
	with := func(name, ref string) string {
		return kustomization(name, "path: ./web, sourceRef: {kind: GitRepository, name: "+name+"}") + source("GitRepository", name, fmt.Sprintf("url: %q, ref: {%s}", ownURL, ref))
	}
	git.Push(map[string]string{"cluster/apps.yaml": with("main", "branch: main") + with("pinned", "tag: v1") + with("absent", "tag: v2"), "web/a.yaml": configMap("one", "")})
	git.Git("tag", "v1")
	git.Push(map[string]string{"web/a.yaml": configMap("two", "")})
	git.Git("remote", "add", "hub", "git@git.invalid:team/fleet.git")
	git.Git("switch", "--create", "feature")
	testkit.Check(t, os.WriteFile(filepath.Join(git.Clone, "web", "a.yaml"), []byte(configMap("three", "")), 0o600))
	checkout := testkit.Must(apps.OpenCheckout(git.Clone, nil))
	defer checkout.Close()
	o := walkFrom(t, entry, checkout.Env())
	o.has("main", "three")
	o.has("pinned", "one")
	testkit.Equal(t, "not expanded", errors.Is(o.failure("absent"), apps.ErrNotExpanded), true)
	for revision, want := range map[string]string{"HEAD": "two", "HEAD~1": "one", "origin/main^": "one", "main~0": "two", "v1": "one"} {
		walkFrom(t, entry, testkit.Must(checkout.EnvAt(revision))).has("main", want)
	}
	for _, revision := range []string{"HEAD~2", "HEAD^2", "absent"} {
		if _, err := checkout.EnvAt(revision); err == nil {
			t.Errorf("%s was found", revision)
		}
	}
}

func TestAGitSourceIsReachedOverSSHWithItsSecret(t *testing.T) {
	t.Parallel()
	git := gittest.New(t)
	git.Push(map[string]string{"a.yaml": configMap("one", "")})
	server := git.ServeSSH()
	_, key, err := ed25519.GenerateKey(nil)
	testkit.Check(t, err)
	server.Authorize(string(ssh.MarshalAuthorizedKey(testkit.Must(ssh.NewPublicKey(key.Public())))))
	identity := pem.EncodeToMemory(testkit.Must(ssh.MarshalPrivateKey(key, "")))
	address := fmt.Sprintf("url: %q, ref: {branch: main}, ", server.URL(server.Address))
	env, _ := repo{"cluster/apps.yaml": secret("key", fmt.Sprintf("identity: %q, known_hosts: %q", identity, server.KnownHost(server.Address))) +
		from("GitRepository", "keyed", address+"secretRef: {name: key}") + from("GitRepository", "keyless", address+"secretRef: {name: absent}"),
	}.fetching(t)
	o := walkFrom(t, entry, env)
	o.has("keyed", "one")
	testkit.Equal(t, "not expanded", errors.Is(o.failure("keyless", "needs an SSH key"), apps.ErrNotExpanded), true)
}

func TestAFolderOfPackedChartsGivesTheNewestInARange(t *testing.T) {
	t.Parallel()
	packed := t.TempDir()
	chart := filepath.Join(repo{"chart/templates/version.yaml": configMap("version", `is: "{{ .Chart.Version }}"`)}.withChart().write(t), "chart")
	for _, version := range []string{"1.9.0", "1.10.0", "v2.0.0", "3.0.0-rc.1"} {
		testkit.Helm(t, "package", chart, "--version", version, "--destination", packed)
	}
	with := func(name, version string) string {
		return helmRelease(name, "chart: {spec: {chart: shop, version: '"+version+"', sourceRef: {kind: HelmRepository, name: charts}}}")
	}
	env := repo{"cluster/apps.yaml": source("HelmRepository", "charts", `url: "https://charts.invalid"`) + source("OCIRepository", "shop", `url: "oci://charts.invalid/shop", ref: {semver: "<1.10"}`) +
		with("range", "1.x") + with("any", "") + with("early", ">=1.0.0-0") + with("none", "4.x") + helmRelease("oci", "chartRef: {kind: OCIRepository, name: shop}")}.env()
	env.Sources = map[string]fs.FS{"https://charts.invalid": os.DirFS(packed), "oci://charts.invalid/shop": os.DirFS(packed)}
	o := walkFrom(t, entry, env)
	for set, want := range map[string]string{"range": "1.10.0", "any": "v2.0.0", "early": "3.0.0-rc.1", "oci": "1.9.0"} {
		o.field(set, "version", "data.is", want)
	}
	o.fails("none", "has no such chart")
}

func TestAFolderStandsForTheRepositoryOfADependency(t *testing.T) {
	t.Parallel()
	const mapped = "https://charts.invalid/stable"
	umbrella := func(name, repository string) string {
		return "{apiVersion: v2, name: umbrella, version: 1.0.0, dependencies: [{name: " + name + ", version: 1.x, repository: '" + repository + "'}]}"
	}
	r := repo{
		"umbrella/Chart.yaml": umbrella("shop", mapped), "umbrella/values.yaml": "shop: {colour: red}",
		"lacking/Chart.yaml": umbrella("till", mapped), "elsewhere/Chart.yaml": umbrella("shop", "https://other.invalid"),
		"overlay/kustomization.yaml": "helmCharts: [{name: shop, releaseName: overlay, repo: '" + mapped + "/'}]",
	}
	for _, name := range []string{"umbrella", "lacking", "elsewhere", "overlay"} {
		r["cluster/apps.yaml"] += application(name, "source: "+folder(name, ""))
	}
	charts := repo{}
	for name, text := range (repo{}).withChart() {
		charts[strings.Replace(name, "chart/", "shop/", 1)] = text
	}
	env := r.env()
	env.Sources = map[string]fs.FS{mapped: charts.fs()}
	o := walkFrom(t, apps.Entry("cluster", "ops", "root"), env)
	o.values("umbrella", "umbrella", "{colour: red, global: {}}")
	o.values("overlay", "overlay", "{colour: grey}")
	o.fails("lacking", "dependency till", "has no such chart")
	testkit.Equal(t, "another repository is not expanded", errors.Is(o.failure("elsewhere"), apps.ErrNotExpanded), true)
}
