package gitops_test

import (
	"strings"
	"testing"
	"time"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func TestAnotherReleaseNameIsAnInstall(t *testing.T) {
	repository := withChart(".Release.IsInstall", files{entry: helmRelease("web")})
	repository["chart/templates/hooks.yaml"] = configMap("install", "1", "annotations: {helm.sh/hook: pre-install}") +
		configMap("upgrade", "1", "annotations: {helm.sh/hook: pre-upgrade}")
	repository["chart/templates/bad.yaml"] = "{{ if .Values.bad }}\n" + configMap("Not_Valid", "1") + "{{ end }}"
	s := newAppScene(t, repository)
	s.sync()
	hooksFor := func(spec string) (ran string) {
		s.push(files{entry: helmRelease("web", spec)})
		err := s.try()
		testkit.Equal(t, "a failure with "+spec, err != nil, strings.Contains(spec, "bad"))
		for _, name := range []string{"install", "upgrade"} {
			if s.proxy.Count(faultproxy.Writes, func(r faultproxy.Request) bool { return strings.Contains(string(r.Body), `"name":"`+name+`"`) }) > 0 {
				ran += name
			}
		}
		return ran
	}
	testkit.Equal(t, "hooks of another release", hooksFor("releaseName: other"), "install")
	s.expect("other", "true")
	testkit.Equal(t, "hooks of other values", hooksFor("releaseName: other, values: {a: 1}"), "upgrade")
	s.expect("other", "false")
	testkit.Equal(t, "hooks of a release that fails", hooksFor("releaseName: third, values: {bad: true}"), "install")
	testkit.Equal(t, "hooks of the release that still runs", hooksFor("releaseName: other, values: {a: 2}"), "upgrade")
	s.expect("other", "false")
}

func TestARenamedHelmReleaseGoesOnWithUpgrades(t *testing.T) {
	repository := withChart(".Release.IsInstall", files{entry: helmRelease("web")})
	repository["chart/templates/bad.yaml"] = "{{ if .Values.bad }}\n" + configMap("worse_name", "1") + "{{ end }}"
	repository["chart/templates/map.yaml"] += `{{ $owner := lookup "v1" "ConfigMap" .Release.Namespace "web" | dig "metadata" "annotations" "meta.helm.sh/release-name" "none" }}` +
		"\n" + configMap("owner", "{{ $owner }}")
	s := newAppScene(t, repository)
	s.sync()
	s.push(files{entry: helmRelease("second", "releaseName: web", "values: {a: 1}")})
	s.sync()
	s.expect("web", "false", "owner", "web")

	s.push(files{entry: helmRelease("third", "releaseName: web", "values: {bad: true}")})
	s.fails(s.try(), "worse_name")
	s.push(files{entry: helmRelease("third", "releaseName: web")})
	s.sync()
	s.expect("web", "false", "owner", "web")
}

func TestARollbackIsNoDriftToAnApplicationThatLetsDriftBe(t *testing.T) {
	s := newAppScene(t, withChart(".Values.k", files{"argo/all.yaml": configMap("argo", "1") + configMap("drifts", "1")}))
	commit := func(value string) string {
		return s.push(files{
			entry:           helmRelease("flux", "values: {k: "+value+"}") + s.argo("argo", "syncPolicy: {automated: {}}"),
			"argo/all.yaml": configMap("argo", value) + configMap("drifts", "1"),
		})
	}
	each := func(do func(set string)) { do("flux"); do("argo") }
	rollBack := func(set string) { testkit.Must(apply.Rollback(t.Context(), s.admin, set, 0, apply.Options{})) }
	resume := func(set string) { testkit.Must(apply.Resume(t.Context(), s.admin, "", set)) }
	r := s.start()
	s.awaitCommit(r, commit("1"))
	s.awaitCommit(r, commit("2"))

	each(rollBack)
	s.awaitStates(r, "flux", "held", "argo", "held")
	each(resume)
	each(func(name string) { s.await(name, "2") })
	s.awaitStates(r, "flux", "synced", "argo", "synced")

	// Looking for a rollback repairs nothing, also while the newest commit cannot be read.
	s.push(files{"argo/all.yaml": configMap("argo", "{", "{")})
	s.awaitStates(r, "flux", "synced", "argo", "failed")
	s.edit("drifts", `{"data": {"k": "drift"}}`)
	s.edit("flux", `{"data": {"k": "drift"}}`)
	time.Sleep(time.Second)
	s.expect("drifts", "drift", "flux", "drift")
	s.awaitCommit(r, commit("3"))
	r.stop()

	each(rollBack)
	each(resume)
	s.sync()
	s.expect("flux", "3", "argo", "3")

	// A source that goes back too is in place without another revision.
	each(rollBack)
	commit("2")
	s.sync()
	s.edit("drifts", `{"data": {"k": "drift"}}`)
	s.sync()
	s.expect("flux", "2", "argo", "2", "drifts", "drift")
}

func TestARenamedHelmReleaseKeepsWhatItsHooksHaveMade(t *testing.T) {
	repository := withChart("1", files{entry: helmRelease("web")})
	repository["chart/templates/hooks.yaml"] = configMap("key", "{{ randAlphaNum 12 }}", "annotations: {helm.sh/hook: pre-install}") +
		configMap("later", "{{ .Values.a }}", "annotations: {helm.sh/hook: '{{ if .Values.a }}pre-upgrade{{ else }}pre-install{{ end }}'}") +
		"{{ if .Release.IsInstall }}\n" + configMap("once", "1", "annotations: {helm.sh/hook: pre-install}") + "{{ end }}"
	repository["chart/templates/dropped.yaml"] = "{{ if not .Values.drop }}\n" + configMap("dropped", "1") + "{{ end }}"
	s := newAppScene(t, repository)
	s.sync()
	key := s.value("key")

	// The old set is removed by another process than has seen its objects move.
	s.push(files{entry: helmRelease("second", "releaseName: web", "values: {drop: true}")})
	s.sync(func(o *gitops.Options) { o.Apps.Names = []string{"second"} })
	s.sync()
	s.expect("key", key, "once", "1", "dropped", absent, "thole-set-web", absent)

	s.push(files{entry: helmRelease("second", "releaseName: web", "values: {a: 2}")})
	s.sync()
	s.expect("key", key, "later", "2")
}

func TestDriftStaysUntilTheObjectsChange(t *testing.T) {
	commit := func(spec ...string) string {
		return helmRelease("web", append(spec, dependsOn("base"))...) + helmRelease("base")
	}
	s := newAppScene(t, withChart(".Values.k", files{entry: commit("values: {k: 1}")}))
	s.sync()
	s.edit("web", `{"data": {"k": "drift"}}`)
	for name, text := range map[string]string{
		"another timeout":        commit("values: {k: 1}", "timeout: 1m"),
		"a misspelt field":       commit("values: {k: 1}", "timout: 1m"),
		"a dependency that left": helmRelease("web", "values: {k: 1}", dependsOn("base")),
	} {
		s.push(files{entry: text})
		testkit.Equal(t, "a failure with "+name, s.try() != nil, name != "another timeout")
		s.push(files{entry: commit("values: {k: 1}")})
		s.sync()
		testkit.Equal(t, "after "+name, s.value("web"), "drift")
	}
	s.push(files{entry: commit("values: {k: 2}")})
	s.sync()
	s.expect("web", "2")

	// What a revision that has failed has changed is no drift.
	s.push(files{entry: commit("values: {k: 3}"), "chart/templates/bad.yaml": "{{ if eq .Release.Name `web` }}\n" + configMap("Not_Valid", "1") + "{{ end }}"})
	s.fails(s.try(), "Not_Valid")
	s.push(files{entry: commit("values: {k: 2}"), "chart/templates/bad.yaml": ""})
	s.sync()
	s.expect("web", "2")
}

func TestAnApplicationThatLetsDriftBeTakesWhatItHasShared(t *testing.T) {
	s := newAppScene(t, files{"first/all.yaml": configMap("shared", "1"), "lets/all.yaml": configMap("shared", "1") + configMap("own", "1")})
	first := s.argo("first", "syncPolicy: {automated: {prune: true}}")
	s.push(files{entry: first})
	s.sync()
	uid := s.object("shared").UID
	s.push(files{entry: first + s.argo("lets", "syncPolicy: {automated: {}}")})
	s.sync()
	s.edit("own", `{"data": {"k": "drift"}}`)
	s.push(files{"first/all.yaml": configMap("rest", "1")})
	s.sync()
	s.expectMember("shared", uid, "lets")
	s.expect("own", "drift")
}
