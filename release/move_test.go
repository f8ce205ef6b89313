package release_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
)

// shop has what makes moving a release hard: chance in a pod template, defaults, a Secret, hooks, and CRDs of its own.
func shop() map[string]string {
	return map[string]string{
		"values.yaml": "{tag: latest, colour: grey, old: true}",
		"templates/web.yaml": `apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: {colour: {{ .Values.colour }} {{ if .Values.old }}, old: "yes"{{ end }} }
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {roll: {{ ternary (randAlpha 9) "never" (eq .Values.colour "any") | quote }} }
    spec:
      containers:
      - {name: app, image: "registry.invalid/web:{{ .Values.tag }}", ports: [{containerPort: 80}], env: [{name: A, value: a}, {name: B, value: b}]}
`,
		"templates/settings.yaml": configMap("settings", ".Values.colour"),
		"templates/old.yaml":      "{{ if .Values.old }}\n" + configMap("old", "1") + "{{ end }}",
		"templates/db.yaml":       "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: {{ .Values.colour }} }}",
		"templates/hook.yaml":     "{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}}",
		"templates/test.yaml":     "{apiVersion: v1, kind: ConfigMap, metadata: {name: test-{{ randAlpha 5 | lower }}, annotations: {helm.sh/hook: test}}}",
		"crds/widgets.yaml":       crd("first"),
	}
}

// pods returns all that would restart the pods of web if it changed.
func (s *scene) pods() string {
	s.Helper()
	web := s.get("deployment", "web")
	return string(web.GetUID()) + string(testkit.Must(json.Marshal(nested.Map(web.Object, "spec", "template"))))
}

// editRecord changes the JSON in one of Helm's Secrets.
func (s *scene) editRecord(name string, edit func(string) string) {
	s.Helper()
	testkit.Must(thole.For[corev1.Secret](s.admin).Modify(s.Context(), name, func(secret *corev1.Secret) error {
		text := testkit.Must(io.ReadAll(testkit.Must(gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"]))))))
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err := io.WriteString(w, edit(string(text)))
		err = errors.Join(err, w.Close())
		secret.Data["release"] = base64.StdEncoding.AppendEncode(nil, packed.Bytes())
		return err
	}))
}

func (s *scene) helmRecords() int {
	s.Helper()
	return len(testkit.Must(s.kind("secrets").List(s.Context(), thole.Labels("owner=helm"))).Items)
}

var (
	reusing = release.Options{ReuseValues: true}
	quickly = release.MoveOptions{LeaseDuration: 200 * time.Millisecond}
)

func eachHelm(t *testing.T, test func(s *scene, helm string)) {
	t.Parallel()
	for _, name := range []string{"helm3", "helm"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newScene(t, shop()), testkit.Peer(t, name))
		})
	}
}

func TestAReleaseMovesFromHelmAndBackWithoutARestart(t *testing.T) {
	eachHelm(t, func(s *scene, helm string) {
		t, ctx := s.T, s.Context()
		s.helm(helm, "install", "app", s.dir, "--set", "colour=blue")
		// Helm 3 leaves the imagePullPolicy that the first tag has brought, and owns it.
		s.helm(helm, "upgrade", "app", s.dir, "--set", "colour=teal,tag=2")
		pods, hook := s.pods(), s.get("configmap", "hook").GetUID()
		if _, err := s.try(none); !errors.Is(err, release.ErrInHelm) {
			t.Fatalf("deploying over Helm's release: %v", err)
		}

		moved, err := release.Import(ctx, s.client, "app", quickly)
		testkit.Check(t, err)
		testkit.Equal(t, "imported", moved, release.Moved{Revisions: 2, Objects: 5})
		testkit.Equal(t, "Helm's records", s.helmRecords(), 0)
		s.wantNoneOf("meta.helm.sh", "managed-by", `"manager":"helm`)
		s.wantNoDifference(reusing)
		s.deploy(reusing)
		s.wantSettled(reusing)
		testkit.Equal(t, "the hook", s.get("configmap", "hook").GetUID(), hook)

		s.write(map[string]string{"crds/widgets.yaml": crd("second")})
		dropping := values("old: false")
		dropping.ReuseValues = true
		s.deploy(dropping)
		testkit.Equal(t, "after an upgrade", s.value("settings")+" "+s.value("old")+" "+s.shortName(), "teal absent second")
		testkit.Equal(t, "the dropped label", s.get("deployment", "web").GetLabels()["old"], "")
		testkit.Equal(t, "the revision", s.history()[2].Number, 3)
		testkit.Equal(t, "pods under thole", s.pods(), pods)

		moved, err = release.Export(ctx, s.client, "app", quickly)
		testkit.Check(t, err)
		testkit.Equal(t, "exported", moved, release.Moved{Revisions: 3, Objects: 4})
		s.wantHelms(helm, 3)
		s.edit("secret", "db", `{"data": {"added": "b3RoZXJz"}}`)
		s.helm(helm, "upgrade", "app", s.dir, "--reuse-values")
		testkit.Equal(t, "the Secret", fmt.Sprint(s.get("secret", "db").Object["data"]), "map[added:b3RoZXJz password:dGVhbA==]")
		s.helm(helm, "rollback", "app", "2")
		testkit.Equal(t, "after Helm's rollback", s.value("old")+" "+s.get("deployment", "web").GetLabels()["old"], "1 yes")
		s.helm(helm, "upgrade", "app", s.dir, "--reuse-values", "--set", "colour=red,old=false")
		testkit.Equal(t, "after Helm's upgrade", s.value("settings")+" "+s.value("old")+s.get("deployment", "web").GetLabels()["old"], "red absent")
		testkit.Equal(t, "pods under Helm", s.pods(), pods)
		s.helm(helm, "uninstall", "app")
		testkit.Equal(t, "after Helm's uninstall", s.value("settings")+" "+s.shortName(), "absent second")
	})
}

// wantHelms checks that the release is Helm's alone, at that revision.
func (s *scene) wantHelms(helm string, revision int) {
	s.Helper()
	if list := s.helm(helm, "list", "-o", "json"); !strings.Contains(list, fmt.Sprintf(`"revision":"%d"`, revision)) || !strings.Contains(list, `"status":"deployed","chart":"shop-1.0.0"`) {
		s.Errorf("helm list: %s", list)
	}
	s.wantNoneOf("thole", "applyset")
}

// wantNoneOf checks the metadata of everything in the namespace.
func (s *scene) wantNoneOf(words ...string) {
	s.Helper()
	for _, kind := range []string{"configmaps", "secrets", "deployments"} {
		for _, o := range testkit.Must(s.kind(kind).List(s.Context())).Items {
			text := string(testkit.Must(json.Marshal(o.Object["metadata"])))
			for _, word := range words {
				if strings.Contains(text, word) {
					s.Errorf("%s %s still has %q: %s", kind, o.GetName(), word, text)
				}
			}
		}
	}
}

func TestAnImportLeavesDriftAndChanceAsTheyAre(t *testing.T) {
	eachHelm(t, func(s *scene, helm string) {
		t, ctx := s.T, s.Context()
		s.helm(helm, "install", "app", s.dir, "--set", "colour=any")
		pods := s.pods()
		r, _, err := s.prepare(ctx, release.Options{FromHelm: true, ReuseValues: true})
		testkit.Check(t, err)
		testkit.Equal(t, "Helm's own objects are used again", r.Reused && r.InHelm, true)

		s.edit("deployment", "web", `{"spec": {"template": {"spec": {"containers": [{"name": "app", "env": [{"name": "B", "$patch": "delete"}]}]}}}}`)
		s.edit("configmap", "settings", `{"data": {"key": "edited"}}`)
		testkit.Check(t, s.kind("configmap").Delete(ctx, "old"))
		drifted := s.pods()
		testkit.Must(release.Import(ctx, s.client, "app", quickly))
		testkit.Equal(t, "pods", s.pods(), drifted)
		testkit.Equal(t, "drift", s.value("settings")+" "+s.value("old"), "edited absent")

		_, err = s.try(values("colour: any"))
		if _, conflict := errors.AsType[*apply.ConflictError](err); !conflict {
			t.Errorf("an apply should find the edit: %v", err)
		}
		testkit.Equal(t, "pods after a repair", s.pods(), pods)

		// A change beside what is left to chance is a change.
		s.write(map[string]string{"templates/new.yaml": configMap("new", "1")})
		r, _, err = s.prepare(ctx, reusing)
		testkit.Check(t, err)
		testkit.Equal(t, "a chart with another object is the same", r.Reused, false)
	})
}

func TestAFailedUpgradeIsImportedWithWhatItLeft(t *testing.T) {
	eachHelm(t, func(s *scene, helm string) {
		t, ctx := s.T, s.Context()
		s.helm(helm, "install", "app", s.dir, "--set", "colour=teal")
		s.write(map[string]string{"templates/left.yaml": configMap("left", "1"), "templates/bad.yaml": "{apiVersion: v1, kind: Service, metadata: {name: bad}, spec: {ports: [{port: 99999}]}}"})
		if _, err := s.tryHelm(helm, "upgrade", "app", s.dir, "--set", "colour=red"); err == nil {
			t.Fatal("the upgrade should fail")
		}
		testkit.Must(release.Import(ctx, s.client, "app", quickly))
		testkit.Equal(t, "what was left", s.value("left"), "1")
		testkit.Equal(t, "outcomes", fmt.Sprint(s.history()[0].Outcome, " ", s.history()[1].Outcome), "deployed failed")
		testkit.Must(apply.Rollback(ctx, s.client, "app", 0, apply.Options{}))
		testkit.Equal(t, "after a rollback", s.value("settings")+" "+s.value("left"), "teal absent")
	})
}

func TestAReleaseOfAnotherProgramOrAnOlderClusterIsImported(t *testing.T) {
	t.Parallel()
	fluxLabels := "{helm.toolkit.fluxcd.io/name: app, helm.toolkit.fluxcd.io/namespace: $NS}"
	secret := `{apiVersion: v1, kind: Secret, metadata: {name: db, labels: %s}, stringData: {given: {{ .Values.password }}, made: {{ randAlpha 9 | quote }} }}`
	s := newScene(t, map[string]string{
		"templates/db.yaml":        fmt.Sprintf(secret, fluxLabels),
		"templates/pdb.yaml":       "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 1}}",
		"templates/stolen.yaml":    configMap("stolen", "1"),
		"charts/sub/Chart.yaml":    "{apiVersion: v2, name: sub, version: 1.0.0}",
		"charts/sub/crds/crd.yaml": crd("first"),
	})
	ctx, helm := t.Context(), testkit.Peer(t, "helm")
	s.helm(helm, "install", "app", s.dir, "--set", "password=correct-horse")

	// Flux adds its labels after rendering, and a value that it takes from a Secret is noted as one.
	s.write(map[string]string{"templates/db.yaml": fmt.Sprintf(secret, "{}")})
	s.editRecord("sh.helm.release.v1.app.v1", func(text string) string {
		template := func(labels string) string {
			return base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(fmt.Sprintf(secret, labels), "$NS", s.ns)))
		}
		return strings.Replace(text, template(fluxLabels), template("{}"), 1)
	})
	opts := values("password: correct-horse")
	opts.FromHelm, opts.Render.Decrypted = true, []string{"correct-horse"}
	r, _, err := s.prepare(ctx, opts)
	testkit.Check(t, err)
	testkit.Equal(t, "Helm's own objects are used again", r.Reused, true)

	for kind, name := range map[string]string{"secret": "db", "poddisruptionbudget": "web"} {
		testkit.Must(s.kind(kind).Patch(ctx, name, types.JSONPatchType, []byte(`[{"op": "replace", "path": "/metadata/managedFields/0/manager", "value": "another-program"}]`)))
	}
	s.edit("configmap", "stolen", `{"metadata": {"annotations": {"meta.helm.sh/release-name": "other"}}}`)
	s.editRecord("sh.helm.release.v1.app.v1", func(text string) string {
		text = strings.Replace(text, `"manifest":"`, `"manifest":"{apiVersion: policy/v1beta1, kind: PodSecurityPolicy, metadata: {name: gone}}\n`, 1)
		return strings.Replace(text, "policy/v1,", "policy/v1beta1,", 1)
	})
	moved, err := release.Import(ctx, s.client, "app", quickly)
	testkit.Check(t, err)
	testkit.Equal(t, "objects", moved.Objects, 2)
	s.wantNoneOf("another-program", "fluxcd")
	testkit.Equal(t, "another release's object", s.get("configmap", "stolen").GetAnnotations()["meta.helm.sh/release-name"], "other")

	s.write(map[string]string{"templates/stolen.yaml": "", "templates/pdb.yaml": "", "charts/sub/crds/crd.yaml": crd("second")})
	s.deploy(reusing)
	testkit.Equal(t, "a dependency's CRD, and what is not ours", s.shortName()+" "+s.value("stolen"), "second 1")
	testkit.Equal(t, "the object of a removed version is pruned", s.get("poddisruptionbudget", "web") == nil, true)
}

func TestAnImportedRevisionIsUsedAgainOnlyForTheSameChart(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{
		"values.yaml": "{host: old}", "charts/sub/Chart.yaml": "{apiVersion: v2, name: sub, version: 1.0.0}", "charts/sub/values.yaml": "{host: old}",
		"templates/NOTES.txt": "The key is {{ .Values.key }}.", "templates/db.yaml": ownSecret,
		"templates/sum.yaml":          configMap("sum", `list .Release.Revision .Values.host (include "shop/templates/db.yaml" .) | toString | sha256sum`),
		"templates/own.yaml":          configMap("own", `(lookup "v1" "Secret" .Release.Namespace "db").data | default (randAlpha 9) | toString | sha256sum`),
		"templates/number.yaml":       configMap("number", ".Release.Revision"),
		"charts/sub/templates/a.yaml": configMap("sub", `printf "host=%s id=%s" .Values.host (randAlpha 9)`),
	})
	s.write(map[string]string{"Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0, dependencies: [{name: sub, version: 1.0.0}]}"})
	helm := testkit.Peer(t, "helm")
	s.helm(helm, "install", "app", s.dir, "--set", "key=correct-horse")
	s.helm(helm, "rollback", "app", "1")
	testkit.Must(release.Import(t.Context(), s.client, "app", quickly))
	opts := values("key: correct-horse")
	opts.Render.Decrypted = []string{"correct-horse"}
	reused := func() bool {
		r, _, err := s.prepare(t.Context(), opts)
		testkit.Check(t, err)
		testkit.Equal(t, "the notes show the key", strings.Contains(r.Notes, "horse"), false)
		return r.Reused
	}
	testkit.Equal(t, "the same chart", reused(), true)
	for _, file := range []string{"values.yaml", "charts/sub/values.yaml"} {
		s.write(map[string]string{file: "{host: new}"})
		testkit.Equal(t, "with another "+file, reused(), false)
		s.write(map[string]string{file: "{host: old}"})
	}
	s.edit("secret", "db", `{"data": {"password": "cm90YXRlZA=="}}`)
	testkit.Equal(t, "with a password that a person has changed", reused(), false)
}

func TestADefinitionThatMovesToTheCRDsFolderIsNoLongerDeleted(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/crd.yaml": crd("first"), "templates/a.yaml": configMap("a", "1")})
	s.deploy(none)
	s.write(map[string]string{"templates/crd.yaml": "", "crds/crd.yaml": crd("first")})
	s.deploy(none)
	s.wantNoDifference(none)
	testkit.Equal(t, "its labels", len(s.get("customresourcedefinitions", "widgets."+s.ns+".example").GetLabels()), 0)
	testkit.Must(release.Export(t.Context(), s.client, "app", quickly))
	testkit.Equal(t, "Helm has it for its own", strings.Contains(s.helm(testkit.Peer(t, "helm"), "get", "manifest", "app"), "Widget"), false)
}

// killAt makes the nth request the last that reaches the server, and keeps its reply from the caller. It reports whether call got that far.
func (s *scene) killAt(n int, call func(context.Context) error) bool {
	s.Helper()
	ctx, kill := context.WithCancel(s.Context())
	defer kill()
	seen := 0
	s.proxy.Inject(faultproxy.Refuse(403, 0), func(faultproxy.Request) bool { seen++; return seen > n })
	last := s.proxy.Inject(faultproxy.After(func(faultproxy.Request) { kill() }), faultproxy.Nth(n))
	err := call(ctx)
	if s.proxy.Heal(); last.Hits() == 0 {
		testkit.Check(s, err)
	}
	return last.Hits() > 0
}

// The release goes back and forth, and each import finds the fields owned as that version of Helm had left them.
func TestAMoveThatIsKilledAtAnyRequestCanBeRunAgain(t *testing.T) {
	eachHelm(t, func(s *scene, helm string) {
		s.helm(helm, "install", "app", s.dir)
		s.helm(helm, "upgrade", "app", s.dir, "--set", "colour=any")
		pods := s.pods()
		move := func(how func(context.Context, *thole.Client, string, release.MoveOptions) (release.Moved, error)) func(context.Context) error {
			return func(ctx context.Context) error {
				_, err := how(ctx, s.client, "app", quickly)
				return err
			}
		}
		testkit.Check(s, s.client.ReloadKinds(s.Context()))
		objects := slices.Concat(testkit.Must(s.kind("configmaps").List(s.Context())).Items, []*unstructured.Unstructured{s.get("deployment", "web"), s.get("secret", "db")})
		for n, killed := 1, true; killed && !s.Failed(); n++ {
			for _, o := range objects {
				owners := testkit.Must(json.Marshal(map[string]any{"metadata": map[string]any{"managedFields": o.GetManagedFields()}}))
				testkit.Must(s.kind(o.GetKind()).Patch(s.Context(), o.GetName(), types.MergePatchType, owners))
			}
			killed = s.killAt(n, move(release.Import))
			testkit.Check(s, move(release.Import)(s.Context()))
			s.wantNoneOf("meta.helm.sh", "sh.helm.release", `"manager":"helm`, "thole-update")
			testkit.Equal(s, "revisions", len(s.history()), 2)
			testkit.Equal(s, "members", len(testkit.Must(testkit.Must(apply.ReadSet(s.Context(), s.admin, "", "app")).Members(s.Context(), s.admin))), 4)

			killed = s.killAt(n, move(release.Export)) || killed
			testkit.Check(s, move(release.Export)(s.Context()))
			s.wantNoneOf("thole", "applyset")
			testkit.Equal(s, "Helm's records", s.helmRecords(), 2)
			testkit.Equal(s, fmt.Sprint("pods after kills at request ", n), s.pods(), pods)
		}
		s.wantHelms(helm, 2)
		s.helm(helm, "rollback", "app")
		testkit.Equal(s, "after Helm's rollback", s.value("settings"), "grey")
	})
}

func TestWhatCannotBeMovedIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	s, helm := newScene(t, map[string]string{"templates/a.yaml": configMap("a", ".Values.a")}), testkit.Peer(t, "helm")
	refused := func(how func(context.Context, *thole.Client, string, release.MoveOptions) (release.Moved, error), name string, want error) {
		t.Helper()
		s.proxy.Forget()
		if _, err := how(t.Context(), s.client, name, quickly); !errors.Is(err, want) || s.proxy.Count(faultproxy.Writes) > 0 {
			t.Errorf("%s: got %v after %d writes, want %v", name, err, s.proxy.Count(faultproxy.Writes), want)
		}
	}
	refused(release.Import, "app", release.ErrNoRelease)
	refused(release.Export, "app", apply.ErrNoSet)

	long := strings.Repeat("a", 54)
	s.deploy(release.Options{Set: long})
	if _, err := release.Export(t.Context(), s.client, long, quickly); err == nil || !strings.Contains(err.Error(), "53") {
		t.Errorf("a name that is too long for Helm: %v", err)
	}
	testkit.Must(apply.DeleteSet(t.Context(), s.client, long, apply.DeleteOptions{}))

	s.deploy(values("a: " + incompressible(900_000)))
	refused(release.Export, "app", release.ErrTooLarge)

	s.write(map[string]string{"templates/a.yaml": configMap("{{ .Release.Name }}-b", "1")})
	s.helm(helm, "install", "app", s.dir)
	refused(release.Import, "app", apply.ErrSetExists)
	refused(release.Export, "app", release.ErrInHelm)

	s.helm(helm, "install", "gone", s.dir)
	s.helm(helm, "uninstall", "gone", "--keep-history")
	refused(release.Import, "gone", release.ErrNoRelease)

	// Helm cannot note that this install has ended.
	rule := s.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Verb("update"), faultproxy.Resource("secrets"))
	_, _ = s.tryHelm(helm, "install", "busy", s.dir)
	rule.Remove()
	refused(release.Import, "busy", release.ErrBusy)

	testkit.Must(s.kind("secrets").Create(t.Context(), testkit.FromYAML[unstructured.Unstructured](
		"{apiVersion: v1, kind: Secret, metadata: {name: broken, labels: {owner: helm, name: broken}}, stringData: {release: hunter2}}")))
	if _, err := release.Import(t.Context(), s.client, "broken", quickly); err == nil || !strings.Contains(err.Error(), "/broken") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a damaged record: %v", err)
	}
}

func incompressible(size int) string {
	random := make([]byte, size*3/4)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	return "x" + base64.RawURLEncoding.EncodeToString(random)
}

func TestAChartThatChangesNoObjectIsStillWhatIsExported(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{
		"templates/a.yaml": configMap("a", "1"), "templates/NOTES.txt": "old notes",
		"templates/hook.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}}",
	})
	s.deploy(none)
	hook := s.get("configmap", "hook").GetUID()
	s.write(map[string]string{"templates/NOTES.txt": "new notes"})
	s.wantNoDifference(none)
	s.deploy(none)
	s.wantSettled(none)
	testkit.Equal(t, "the hook", s.get("configmap", "hook").GetUID(), hook)

	// Such a change does not bring back the objects that were rolled back from.
	s.write(map[string]string{"templates/a.yaml": configMap("a", "2")})
	s.deploy(none)
	testkit.Must(apply.Rollback(t.Context(), s.client, "app", 0, apply.Options{}))
	s.write(map[string]string{"templates/NOTES.txt": "held notes"})
	r, run, err := s.prepare(t.Context(), none)
	testkit.Check(t, err)
	run.KeepHold = true
	for range 2 {
		testkit.Must(apply.Run(t.Context(), s.client, r.Objects, run))
	}
	testkit.Equal(t, "under the hold", s.value("a"), "1")

	testkit.Must(release.Export(t.Context(), s.client, "app", quickly))
	testkit.Equal(t, "Helm's notes", strings.TrimSpace(s.helm(testkit.Peer(t, "helm"), "get", "notes", "app")), "NOTES:\nnew notes")
}

func TestAnExportFollowsTheHistoryOfAnUninstalledRelease(t *testing.T) {
	t.Parallel()
	s, helm := newScene(t, map[string]string{"templates/a.yaml": configMap("a", ".Values.a")}), testkit.Peer(t, "helm")
	s.helm(helm, "install", "app", s.dir, "--set", "a=earlier")
	s.helm(helm, "uninstall", "app", "--keep-history")
	s.deploy(values("a: first"))
	s.deploy(values("a: second"))

	rule := s.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Verb("patch"), faultproxy.Resource("configmaps"))
	if _, err := release.Export(t.Context(), s.client, "app", quickly); err == nil || rule.Hits() == 0 {
		t.Fatalf("the export should stop halfway: %v", err)
	}
	rule.Remove()
	testkit.Must(release.Export(t.Context(), s.client, "app", quickly))
	s.wantHelms(helm, 3)
	for revision, want := range map[string]string{"1": "earlier", "2": "first"} {
		s.helm(helm, "rollback", "app", revision)
		testkit.Equal(t, "after Helm's rollback", s.value("a"), want)
	}
}

func TestAnImportKnowsWhatAnExportKnew(t *testing.T) {
	t.Parallel()
	s, helm := newScene(t, map[string]string{
		"templates/a.yaml": configMap("a", `printf "%s %d" .Values.key .Release.Revision`), "templates/NOTES.txt": "The key is {{ .Values.key }}.",
	}), testkit.Peer(t, "helm")
	wantHidden := func(when string, opts release.Options) *release.Release {
		t.Helper()
		r, _, err := s.prepare(t.Context(), opts)
		testkit.Check(t, err)
		testkit.Equal(t, when, r.Notes+" "+nested.Text(r.Objects[0].Masked().Object, "data", "key"), "The key is (hidden). (hidden)")
		return r
	}
	secret, more := values("key: correct-horse"), values("more: 1")
	secret.Render.Decrypted, more.ReuseValues = []string{"correct-horse"}, true
	s.deploy(secret)
	s.deploy(more)
	testkit.Must(apply.Rollback(t.Context(), s.client, "app", 1, apply.Options{}))
	testkit.Must(release.Export(t.Context(), s.client, "app", quickly))
	testkit.Must(release.Import(t.Context(), s.client, "app", quickly))
	testkit.Equal(t, "the objects of the rollback are used again", wantHidden("after an import", reusing).Reused, true)
	s.wantSettled(reusing)

	testkit.Must(release.Export(t.Context(), s.client, "app", quickly))
	s.helm(helm, "upgrade", "app", s.dir, "--reuse-values")
	wantHidden("after Helm's upgrade", release.Options{FromHelm: true, ReuseValues: true})
	testkit.Must(release.Import(t.Context(), s.client, "app", quickly))
	wantHidden("after Helm's upgrade and an import", more)
	_, stored, err := apply.ReadRevision(t.Context(), s.admin, s.ns, "app", 4)
	testkit.Check(t, err)
	testkit.Equal(t, "in Helm's revision", nested.Text(stored[0].Masked().Object, "data", "key"), "(hidden)")
}

func TestValuesThatTurnOutToBeEncryptedAfterAnImportStayHidden(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/a.yaml": configMap("a", "1"), "templates/NOTES.txt": "The key is {{ .Values.key }}."})
	s.helm(testkit.Peer(t, "helm"), "install", "app", s.dir, "--set", "key=correct-horse")
	testkit.Must(release.Import(t.Context(), s.client, "app", quickly))
	secret := values("key: correct-horse")
	secret.Render.Decrypted = []string{"correct-horse"}
	s.deploy(secret)
	s.wantSettled(secret)
	r, _, err := s.prepare(t.Context(), reusing)
	testkit.Check(t, err)
	testkit.Equal(t, "notes", r.Notes, "The key is (hidden).")
}

func TestAPlanForAReleaseThatIsStillHelmsShowsWhatWouldBePruned(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{
		"templates/a.yaml": configMap("stays", "1"), "templates/old.yaml": configMap("old", "1"), "templates/stolen.yaml": configMap("stolen", "1"),
		"templates/marked.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: marked, annotations: {helm.sh/resource-policy: keep}}}",
		"templates/data.yaml":   "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
		"templates/role.yaml":   "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}}",
	})
	s.helm(testkit.Peer(t, "helm"), "install", "app", s.dir)
	s.edit("configmap", "stolen", `{"metadata": {"annotations": {"meta.helm.sh/release-name": "other"}}}`)
	s.write(map[string]string{"templates/old.yaml": "", "templates/stolen.yaml": "", "templates/marked.yaml": "", "templates/data.yaml": "", "templates/role.yaml": ""})
	leaving := func(changes []apply.Change) (lines []string) {
		for _, c := range changes {
			if c.Name != "stays" {
				lines = append(lines, fmt.Sprint(c.Kind, " ", c.Name, " ", c.Action))
			}
		}
		return slices.Sorted(slices.Values(lines))
	}
	r, run, err := s.prepare(t.Context(), release.Options{FromHelm: true})
	testkit.Check(t, err)
	want := fmt.Sprint([]string{"ClusterRole " + s.ns + " pruned", "ConfigMap marked kept", "ConfigMap old pruned", "PersistentVolumeClaim data kept"})
	testkit.Equal(t, "the plan", fmt.Sprint(leaving(testkit.Must(apply.NewPlan(t.Context(), s.client, r.Objects, run)).Changes)), want)
	testkit.Equal(t, "after the plan", s.value("old"), "1")
	run.Prune = false
	testkit.Equal(t, "without pruning", len(leaving(testkit.Must(apply.NewPlan(t.Context(), s.client, r.Objects, run)).Changes)), 0)

	run.Prune = true
	testkit.Must(release.Import(t.Context(), s.client, "app", quickly))
	testkit.Equal(t, "the run", fmt.Sprint(leaving(testkit.Must(apply.Run(t.Context(), s.client, r.Objects, run)).Changes)), want)
}

func TestAnImportKeepsLargeNumbersAsHelmPrintedThem(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{
		"given.yaml":        "float: 2000000",
		"templates/a.yaml":  configMap("a", `printf "%v %v %v" .Values.aws.account (first .Values.sizes) .Values.float`),
		"templates/db.yaml": "{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {pin: {{ .Values.pin | toString | b64enc }} }}",
	})
	s.helm(testkit.Peer(t, "helm"), "install", "app", s.dir, "--values", s.dir+"/given.yaml", "--set", "aws.account=123456789012,sizes={1000000},pin=87654321")
	testkit.Must(release.Import(t.Context(), s.client, "app", quickly))
	s.wantNoDifference(reusing)
	s.write(map[string]string{"templates/b.yaml": configMap("b", "1")})
	s.deploy(reusing)
	testkit.Equal(t, "after an upgrade", s.value("a"), "123456789012 1000000 2e+06")
}

func TestAnExportLeavesOutTheRevisionsOfAnEarlierRelease(t *testing.T) {
	t.Parallel()
	s := newScene(t, map[string]string{"templates/a.yaml": configMap("a", ".Release.Name")})
	shop := testkit.Must(chart.Loader{}.Load(t.Context(), chart.Source{Chart: s.dir}))
	earlier := testkit.Must(release.Prepare(t.Context(), s.admin, shop, release.Options{Set: "app", Render: chart.Options{Release: "earlier"}}))
	var options apply.Options
	earlier.Configure(&options)
	testkit.Must(apply.Run(t.Context(), s.admin, earlier.Objects, options))
	s.deploy(none)

	moved, err := release.Export(t.Context(), s.admin, "app", release.MoveOptions{})
	testkit.Check(t, err)
	testkit.Equal(t, "exported", moved, release.Moved{Revisions: 1, Objects: 1})
}
