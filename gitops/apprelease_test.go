package gitops_test

import (
	"strings"
	"testing"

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
