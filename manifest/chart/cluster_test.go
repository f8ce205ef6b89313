package chart_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// connect returns a client in a namespace of its own, which has the Secret "login".
func connect(t *testing.T) (*thole.Client, chart.Options) {
	t.Helper()
	c := testkit.Must(thole.Connect(thole.Config{Kubeconfig: sandboxtest.Kubeconfig(t), Namespace: sandboxtest.Namespace(t)}))
	testkit.Must(thole.For[corev1.Secret](c).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, StringData: map[string]string{"password": password}}))
	return c, chart.Options{Namespace: c.Namespace(), Cluster: testkit.Must(chart.ClusterOf(t.Context(), c))}
}

func TestAChartSeesTheClusterAsUnderHelm(t *testing.T) {
	t.Parallel()
	_, opts := connect(t)
	app := files{"templates/a.yaml": `apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  version: {{ toJson .Capabilities.KubeVersion | quote }}
  printed: {{ print .Capabilities.KubeVersion | quote }}
  {{- range .Capabilities.APIVersions }}
  {{ replace "/" "_" . }}: {{ $.Capabilities.APIVersions.Has . | quote }}
  {{- end }}
  object: {{ lookup "v1" "Secret" .Release.Namespace "login" | toJson | quote }}
  absent: {{ lookup "v1" "Secret" .Release.Namespace "absent" | toJson | quote }}
  nowhere: {{ lookup "v1" "Secret" "" "login" | toJson | quote }}
  misspelt: {{ lookup "v1" "secret" .Release.Namespace "login" | toJson | quote }}
  unknown: {{ lookup "apps/v1" "Widget" .Release.Namespace "login" | toJson | quote }}
  list: {{ omit (lookup "v1" "Secret" .Release.Namespace "") "metadata" | toJson | quote }}
  none: {{ omit (lookup "apps/v1" "Deployment" .Release.Namespace "") "metadata" | toJson | quote }}
  everywhere: {{ range (lookup "v1" "Service" "" "").items }}{{ printf "%s %T" .metadata.name (first .spec.ports).port }}{{ end }}
  cluster-scoped: {{ (lookup "v1" "Namespace" "ignored" "default").metadata.uid }}
`}
	result, err := app.render(t, opts)
	testkit.Check(t, err)
	compareWithHelm(t, result, func() []byte {
		return testkit.Helm(t, "template", app.onDisk(t), "--dry-run=server", "--namespace", opts.Namespace, "--kubeconfig", sandboxtest.Kubeconfig(t))
	})
}

func TestTheKindsOfTheCRDsFolderAreThereFromTheStart(t *testing.T) {
	t.Parallel()
	_, opts := connect(t)
	app := files{
		"crds/widgets.yaml": definition("widgets", "Widget", "example.com"),
		"templates/a.yaml":  showing(`print (.Capabilities.APIVersions.Has "example.com/v1/Widget") " " (lookup "example.com/v1" "Widget" "default" "w" | len)`),
	}
	result, err := app.render(t, opts)
	testkit.Check(t, err)
	testkit.Equal(t, "seen", shown(result), "app=true 0")
	opts.Cluster.APIVersions = append(opts.Cluster.APIVersions, "example.com/v1", "example.com/v1/Widget")
	testkit.Equal(t, "holds once they are applied", testkit.Must(result.Seen.Holds(t.Context(), opts.Cluster)), true)

	_, err = files{"templates/a.yaml": showing(`lookup "other.example.com/v1" "Widget" "" ""`)}.render(t, opts)
	wantError(t, err, "app/templates/a.yaml:6: ", "other.example.com")
}

func TestLookupsHaveTheClientsRightsAndLeakNothing(t *testing.T) {
	t.Parallel()
	c, opts := connect(t)
	app := files{"templates/a.yaml": `{{ (lookup "v1" "Secret" .Release.Namespace "login").data.password | b64dec | fail }}`}
	_, err := app.render(t, opts)
	wantError(t, err, "app/templates/a.yaml:1: (a Secret's value)")

	opts.Cluster = testkit.Must(chart.ClusterOf(t.Context(), (*thole.Client)((*conn.Conn)(c).As("nobody"))))
	if _, err = app.render(t, opts); !apierrors.IsForbidden(err) {
		t.Errorf("without the right: %v", err)
	}
}

func TestWhatWasSeenHoldsUntilAnAnswerChanges(t *testing.T) {
	t.Parallel()
	c, opts := connect(t)
	result, err := files{"templates/a.yaml": showing(`list (lookup "v1" "Secret" .Release.Namespace "login") (lookup "v1" "Secret" .Release.Namespace "login")
		(lookup "v1" "ConfigMap" .Release.Namespace "later") (.Capabilities.APIVersions.Has "asked.example.com/v1") | len`)}.render(t, opts)
	testkit.Check(t, err)
	stored := testkit.Must(json.Marshal(result.Seen))
	var seen chart.Seen
	testkit.Check(t, json.Unmarshal(stored, &seen))
	testkit.Equal(t, "lookups", len(seen.Lookups), 2)
	testkit.Equal(t, "it has the Secret", strings.Contains(string(stored), "password"), false)
	holds := func(what string, want bool, change func(*chart.Cluster)) {
		t.Helper()
		cluster := opts.Cluster
		cluster.APIVersions = slices.Clone(cluster.APIVersions)
		change(&cluster)
		testkit.Equal(t, what, testkit.Must(seen.Holds(t.Context(), cluster)), want)
	}
	otherAPI := func(c *chart.Cluster) { c.APIVersions = append(c.APIVersions, "other.example.com/v1") }
	otherVersion := func(c *chart.Cluster) { c.KubeVersion = "v1.99.0" }
	write := func(value string) func(*chart.Cluster) {
		return func(*chart.Cluster) {
			testkit.Must(thole.For[corev1.Secret](c).Modify(t.Context(), "login", func(s *corev1.Secret) error { s.Data["password"] = []byte(value); return nil }))
		}
	}
	holds("another API", true, otherAPI)
	holds("another version", true, otherVersion)
	holds("the API that was asked for", false, func(c *chart.Cluster) { c.APIVersions = append(c.APIVersions, "asked.example.com/v1") })
	holds("another password", false, write("other"))
	holds("the first password again", true, write(password))
	holds("an object that was absent", false, func(*chart.Cluster) {
		testkit.Must(thole.For[corev1.ConfigMap](c).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "later"}}))
	})
	broken := errors.New("broken")
	if _, err := seen.Holds(t.Context(), chart.Cluster{Lookup: func(context.Context, chart.Lookup) (map[string]any, error) { return nil, broken }}); !errors.Is(err, broken) {
		t.Errorf("a lookup that fails: %v", err)
	}

	for pipeline, change := range map[string]func(*chart.Cluster){
		".Capabilities.KubeVersion.Minor": otherVersion, "tpl .Values.text .": otherVersion, "toJson .Capabilities": otherVersion, `has "a/v1" .Capabilities.APIVersions`: otherAPI,
	} {
		app := files{"templates/a.yaml": showing(pipeline)}
		if strings.HasPrefix(pipeline, "tpl") {
			opts.Values = map[string]any{"text": "{{ .Capabilities.KubeVersion }}"}
		}
		seen, opts.Values = testkit.Must(app.render(t, opts)).Seen, nil
		holds(pipeline+", unchanged", true, func(*chart.Cluster) {})
		holds(pipeline, false, change)
	}
}
