package release_test

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
)

var (
	// byChance differs in every rendering.
	byChance = configMap("chance", `printf "%s %s %d %v" (randAlphaNum 16) uuidv4 .Release.Revision now.UnixNano`)
	none     release.Options
)

func TestAChartSeesAnInstallAndThenUpgrades(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{
		"templates/a.yaml":    configMap("a", `printf "%s %s %d %t %t %v" .Release.Name .Release.Service .Release.Revision .Release.IsInstall .Release.IsUpgrade .Values.size`),
		"templates/NOTES.txt": "Revision {{ .Release.Revision }}",
	})
	s.deploy(values("size: 1"))
	testkit.Equal(t, "install", s.value("a"), "app Helm 1 true false 1")
	s.deploy(values("size: 2"))
	testkit.Equal(t, "upgrade", s.value("a"), "app Helm 2 false true 2")

	r, _, err := s.prepare(t.Context(), values("size: 2"))
	testkit.Check(t, err)
	testkit.Equal(t, "stored notes", r.Notes, "Revision 2")
	stored, _, err := apply.ReadRevision(t.Context(), s.admin, s.ns, "app", 2)
	testkit.Check(t, err)
	testkit.Equal(t, "source", stored.Source.Chart+" "+stored.Source.Version, "shop 1.0.0")
	testkit.Equal(t, "values", len(stored.Source.Values), 1)
}

func TestAFailedInstallIsStillAnInstall(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/a.yaml": configMap("a", ".Release.IsInstall"), "templates/b.yaml": configMap("{{ .Values.name }}", "1")})
	if _, err := s.try(values("name: Not_Valid")); err == nil {
		t.Fatal("the install should fail")
	}
	s.deploy(values("name: valid"))
	testkit.Equal(t, "IsInstall", s.value("a"), "true")
}

func TestChanceChangesNothingUntilTheInputDoes(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/chance.yaml": byChance, "templates/ca.yaml": configMap("ca", `(genCA "shop" 1).Cert`)})
	s.deploy(none)
	first := s.value("chance")
	s.wantSettled(none)

	testkit.Check(t, s.kind("configmap").Delete(t.Context(), "chance"))
	s.deploy(none)
	testkit.Equal(t, "a repair", s.value("chance"), first)
	testkit.Equal(t, "revisions", len(s.history()), 1)

	s.write(map[string]string{"templates/ca.yaml": ""})
	for what, opts := range map[string]release.Options{"another chart": none, "other values": values("a: 1"), "other processing": {ProcessKey: "b"}} {
		before := s.value("chance")
		if s.deploy(opts); s.value("chance") == before {
			t.Errorf("%s was not rendered", what)
		}
		s.wantSettled(opts)
	}
}

func TestARevisionIsUsedAgainAfterAFailureOrARollback(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/chance.yaml": byChance, "templates/b.yaml": configMap("{{ .Values.name }}", "1")})
	good, bad, next := values("name: good"), values("name: Not_Valid"), values("name: next")
	s.deploy(good)
	first := s.value("chance")
	for range 2 {
		if _, err := s.try(bad); err == nil {
			t.Fatal("the upgrade should fail")
		}
	}
	testkit.Equal(t, "revisions after the same failure twice", len(s.history()), 2)
	s.deploy(good)
	testkit.Equal(t, "after going back to the values that were deployed", s.value("chance"), first)

	s.deploy(next)
	second := s.value("chance")
	_, err := apply.Rollback(t.Context(), s.client, "app", 0, apply.Options{})
	testkit.Check(t, err)
	s.wantNoDifference(good)

	// A sync holds a rollback only for as long as its source gives the objects that were rolled back from.
	r, run, err := s.prepare(t.Context(), next)
	testkit.Check(t, err)
	run.KeepHold = true
	_, err = apply.Run(t.Context(), s.client, r.Objects, run)
	testkit.Check(t, err)
	testkit.Equal(t, "under the hold", s.value("chance"), first)
	s.deploy(next)
	testkit.Equal(t, "without the hold", s.value("chance"), second)
}

// ownSecret keeps its password as charts usually do. The rest of it changes in every rendering.
const ownSecret = `{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
apiVersion: v1
kind: Secret
metadata:
  name: db
  annotations: {made: {{ now.UnixNano | quote }}}
stringData:
  password: {{ if $old }}{{ $old.data.password | b64dec | quote }}{{ else }}{{ randAlphaNum 16 | quote }}{{ end }}
  hash: {{ htpasswd "a" "b" | quote }}
`

func TestAChartThatLooksUpItsOwnSecretSettlesAtOnce(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/db.yaml": ownSecret, "templates/chance.yaml": byChance})
	password := func() string { return nested.Text(s.get("secret", "db").Object, "data", "password") }
	s.deploy(none)
	first := password()
	s.wantSettled(none)
	s.deploy(values("a: 1"))
	testkit.Equal(t, "after an upgrade", password(), first)
	s.wantSettled(values("a: 1"))

	s.edit("secret", "db", `{"data": {"password": "cm90YXRlZA=="}}`)
	s.deploy(values("a: 1"))
	testkit.Equal(t, "a password that a person has changed", password(), "cm90YXRlZA==")
	s.wantSettled(values("a: 1"))
}

func TestAChartKnowsItsOwnObjectsByHelmsMarks(t *testing.T) {
	t.Parallel()
	const owner = `{{ define "owner" }}{{ with . }}{{ dig "metadata" "labels" "app.kubernetes.io/managed-by" "" . }} ` +
		`{{ dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" . }}/{{ dig "metadata" "annotations" "meta.helm.sh/release-name" "" . }}{{ end }}{{ end }}`
	unlessAnothers := func(name string) string {
		return `{{ if has (include "owner" (lookup "v1" "ConfigMap" .Release.Namespace "` + name + `")) (list "" "Helm $NS/app") }}` + configMap(name, "randAlpha 9") + "{{ end }}"
	}
	for _, installer := range []string{"thole", "helm"} {
		t.Run(installer, func(t *testing.T) {
			s := newScene(t, map[string]string{
				"templates/_owner.tpl": owner, "templates/own.yaml": unlessAnothers("own"), "templates/taken.yaml": unlessAnothers("taken"),
				"templates/hook.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}}",
				"templates/listed.yaml": `{{ if .Values.list }}{{ $own := list }}{{ range (lookup "v1" "ConfigMap" .Release.Namespace "").items }}` +
					`{{ if eq (include "owner" .) "Helm $NS/app" }}{{ $own = append $own .metadata.name }}{{ end }}{{ end }}` + configMap("listed", "$own") + "{{ end }}",
			})
			taken := testkit.Must(manifest.Load(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "taken"}}))
			testkit.Must(apply.Run(t.Context(), s.client, taken, apply.Options{Set: "other"}))
			if installer == "helm" {
				s.helm(testkit.Peer(t, "helm"), "install", "app", s.dir)
				testkit.Must(release.Import(t.Context(), s.client, "app", quickly))
			} else {
				s.deploy(none)
			}
			first := s.value("own")
			s.deploy(none)
			testkit.Equal(t, "after another run", s.value("own"), first)
			s.wantSettled(none)
			s.deploy(values("list: true"))
			testkit.Equal(t, "after an upgrade", s.value("own") != "absent", true)
			testkit.Equal(t, "what a list shows as the chart's own", s.value("listed"), "[own]")
		})
	}
}

func TestALookupCountsWhenTheChartMakesSomethingOfIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{
		"templates/a.yaml":      configMap("a", `printf "%s %s" (dig "data" "key" "none" (lookup "v1" "ConfigMap" .Release.Namespace "given")) (randAlpha 9)`),
		"templates/listed.yaml": configMap("listed", `empty (lookup "v1" "Secret" .Release.Namespace "").kind`),
	})
	s.deploy(none)
	s.wantSettled(none)
	given := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "given"}, Data: map[string]string{"key": "found"}}
	testkit.Must(thole.For[corev1.ConfigMap](s.admin).Create(t.Context(), given))
	s.deploy(none)
	testkit.Equal(t, "what was looked up", strings.Fields(s.value("a"))[0], "found")
	s.edit("configmap", "given", `{"data": {"other": "1"}}`)
	s.wantSettled(none)
	testkit.Equal(t, "revisions", len(s.history()), 2)
}

func TestACapabilityThatChangesNoObjectMakesNoRevision(t *testing.T) {
	t.Parallel()
	for _, more := range []string{"1", "(randAlpha 9)"} {
		s := newScene(t, map[string]string{"templates/a.yaml": configMap("a", `list .Release.Revision (semverCompare ">=1.30" .Capabilities.KubeVersion.Version) `+more)})
		at := func(version string) release.Options {
			return release.Options{Render: chart.Options{Cluster: chart.Cluster{KubeVersion: version, Live: true}}}
		}
		s.deploy(at("v1.33.0"))
		s.wantSettled(at("v1.34.0"))
		s.deploy(at("v1.29.0"))
		testkit.Equal(t, "the older version is seen", strings.Fields(s.value("a"))[1], "false")
	}
}

func TestWhatTheServerAddsToAChartsOwnObjectReachesTheChart(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{
		"templates/web.yaml": "{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {run: {{ randAlpha 9 | quote }} }}, spec: {ports: [{port: 80}]}}",
		"templates/ip.yaml":  configMap("ip", `dig "spec" "clusterIP" "unknown" (lookup "v1" "Service" .Release.Namespace "web")`),
	})
	s.deploy(none)
	testkit.Equal(t, "at first", s.value("ip"), "unknown")
	s.deploy(none)
	testkit.Equal(t, "then", s.value("ip"), nested.Text(s.get("service", "web").Object, "spec", "clusterIP"))
	s.wantSettled(none)
}

func TestValuesAreReusedOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"values.yaml": "{d: old}", "templates/a.yaml": configMap("a", `printf "%v %v %v %v" .Values.m.a .Values.m.b .Values.big .Values.d`)})
	reusing := func(text string) release.Options {
		opts := values(text)
		opts.ReuseValues = true
		return opts
	}
	first := reusing("{m: {a: 1, b: 1}}")
	first.Render.Values["big"] = int64(1000000)
	s.deploy(first)
	s.wantSettled(reusing(""))
	s.write(map[string]string{"values.yaml": "{d: new}"})
	s.deploy(reusing("{m: {b: 2}}"))
	testkit.Equal(t, "reused", s.value("a"), "1 2 1000000 new")
	s.deploy(values("{m: {b: 3}}"))
	testkit.Equal(t, "not reused", s.value("a"), "<nil> 3 <nil> new")
}

func TestDecryptedValuesStayHiddenWhenTheyAreReused(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/a.yaml": configMap("a", `printf "%v %v" .Values.password .Values.n`)})
	first := values("{password: hunter2}")
	first.Render.Decrypted, first.ReuseValues = []string{"hunter2"}, true
	s.deploy(first)
	s.wantSettled(first)
	next := values("{n: 2}")
	next.ReuseValues = true
	r, _, err := s.prepare(t.Context(), next)
	testkit.Check(t, err)
	testkit.Equal(t, "shown", nested.Text(r.Objects[0].Masked().Object, "data", "key"), "(hidden)")

	// A plan stores the values, also if no object has them.
	s.write(map[string]string{"templates/a.yaml": configMap("a", ".Values.n")})
	r, run, err := s.prepare(t.Context(), next)
	testkit.Check(t, err)
	err = testkit.Must(apply.NewPlan(t.Context(), s.client, r.Objects, run)).Save(t.Context(), io.Discard, "")
	testkit.Equal(t, "a plan needs a passphrase", errors.Is(err, apply.ErrPassphrase), true)
}

func TestAStoredRevisionPrunesNothingByAnEmptyFileOfValues(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/a.yaml": configMap("a", "1"), "templates/b.yaml": "{{ if .Values.b }}" + configMap("b", "1") + "{{ end }}"})
	s.deploy(values("b: true"))
	empty := release.Options{Render: chart.Options{Empty: []string{"prod.yaml"}}}
	r, run, err := s.prepare(t.Context(), empty)
	testkit.Check(t, err)
	run.Prune = false
	testkit.Must(apply.Run(t.Context(), s.client, r.Objects, run))
	if _, err := s.try(empty); !errors.Is(err, apply.ErrEmpty) || s.value("b") != "1" {
		t.Errorf("got %v, and b is %s", err, s.value("b"))
	}
}

func TestAHistoryThatCannotBeReadGivesNoNewRandomValues(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/chance.yaml": byChance})
	s.deploy(none)
	first := s.value("chance")
	rule := s.proxy.Inject(faultproxy.Refuse(500, 0), faultproxy.Resource("secrets"))
	if _, err := s.try(none); err == nil || s.value("chance") != first {
		t.Errorf("a failing server: %v, and %q became %q", err, first, s.value("chance"))
	}
	rule.Remove()

	// What is gone for good must not keep the chart from being deployed, unless its values are needed.
	testkit.Check(t, s.kind("secrets").DeleteAll(t.Context()))
	if _, err := s.try(release.Options{ReuseValues: true}); !errors.Is(err, release.ErrNoValues) {
		t.Errorf("reusing values that are gone: %v", err)
	}
	r, _, err := s.prepare(t.Context(), none)
	testkit.Check(t, err)
	testkit.Equal(t, "warnings", len(r.Warnings), 1)
	s.deploy(none)
	s.wantSettled(none)
}

func TestARevisionInTheFirstFormatIsUsedAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"values.yaml": "{a: 1}", "templates/chance.yaml": configMap("chance", `printf "%s %v" (randAlpha 9) (lookup "v1" "Namespace" "" "default").kind`)})
	// The lookup has changed since, as this is another cluster.
	source := apply.Source{Chart: "shop", Version: "1.0.0", Values: map[string]any{"a": 2}, Detail: testkit.Must(os.ReadFile("testdata/detail-v1.json"))}
	objects := testkit.Must(manifest.Load(strings.NewReader("{apiVersion: v1, kind: ConfigMap, metadata: {name: chance}, data: {key: stored}}")))
	testkit.Must(apply.Run(t.Context(), s.client, objects, apply.Options{Set: "app", Source: source}))

	opts := release.Options{Render: chart.Options{Namespace: "shop"}, SetNamespace: s.ns, ReuseValues: true}
	r, run, err := s.prepare(t.Context(), opts)
	testkit.Check(t, err)
	if !r.Reused {
		t.Errorf("every chart would get new random values when thole is upgraded; it now stores\n%s", run.Source.Detail)
	}
}

func crd(shortName string) string {
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.example}, spec: {group: $NS.example,
  scope: Namespaced, names: {plural: widgets, kind: Widget, shortNames: [` + shortName + `]},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
}

func (s *scene) shortName() string {
	s.Helper()
	found := s.get("customresourcedefinitions", "widgets."+s.ns+".example")
	if found == nil {
		return "absent"
	}
	return nested.At[[]any](found.Object, "spec", "names", "shortNames")[0].(string)
}

func TestDefinitionsAreUpgradedAndNeverDeleted(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{
		"crds/widgets.yaml": crd("first"), "templates/chance.yaml": byChance,
		"templates/has.yaml": configMap("has", `.Capabilities.APIVersions.Has "$NS.example/v1"`),
	})
	s.deploy(none)
	testkit.Check(t, s.client.ReloadKinds(t.Context()))
	s.wantSettled(none)
	s.write(map[string]string{"crds/widgets.yaml": crd("second")})
	s.deploy(none)
	testkit.Equal(t, "after an upgrade", s.shortName(), "second")
	s.write(map[string]string{"crds/widgets.yaml": ""})
	s.deploy(none)
	testkit.Equal(t, "after it left the chart", s.shortName(), "second")
	_, err := apply.Rollback(t.Context(), s.client, "app", 0, apply.Options{})
	testkit.Check(t, err)
	_, err = apply.DeleteSet(t.Context(), s.client, "app", apply.DeleteOptions{AllowDataLoss: true})
	testkit.Check(t, err)
	testkit.Equal(t, "after a rollback and a deletion", s.shortName()+" "+s.value("has"), "second absent")
}

func TestTheSetMayHaveAnotherNameAndNamespaceThanTheRelease(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/a.yaml": configMap("a", `printf "%s %s" .Release.Name .Release.Namespace`)})
	opts := release.Options{Set: s.ns, SetNamespace: "default", ProcessKey: "label", Process: func(objects []manifest.Object) ([]manifest.Object, error) {
		objects[0].SetLabels(map[string]string{"processed": "yes"})
		return objects, nil
	}}
	s.deploy(opts)
	testkit.Equal(t, "the object", s.value("a")+" "+s.get("configmap", "a").GetLabels()["processed"], "app "+s.ns+" yes")
	testkit.Must(apply.ReadSet(t.Context(), s.admin, "default", s.ns))
	s.wantSettled(opts)
}

func TestANameThatCannotBeAskedForIsBlamedOnItsTemplate(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/a.yaml": configMap("a/b", "1")})
	if _, err := s.try(none); err == nil || !strings.Contains(err.Error(), "templates/a.yaml") {
		t.Errorf("got %v", err)
	}
}
