package apps_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

func (r repo) write(t *testing.T) string {
	dir := t.TempDir()
	testkit.Check(t, os.CopyFS(dir, r.fs()))
	return dir
}

// fluxBuild returns what Flux makes of a Kustomization, which is given as it stands in the repository.
func fluxBuild(t *testing.T, root string, kustomization manifest.Object) []manifest.Object {
	t.Helper()
	file := filepath.Join(t.TempDir(), "kustomization.json")
	testkit.Check(t, os.WriteFile(file, testkit.Must(json.Marshal(kustomization.Object)), 0o600))
	cmd := exec.CommandContext(t.Context(), testkit.Peer(t, "flux"), "build", "kustomization", kustomization.GetName(), "-n", kustomization.GetNamespace(),
		"--dry-run", "--kustomization-file", file, "--path", filepath.Join(root, nested.Text(kustomization.Object, "spec", "path")))
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + os.DevNull}, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("flux build: %v: %s", err, &stderr)
	}
	return testkit.Must(manifest.Load(out))
}

// lines returns a line of JSON for each object that is applied, without the labels by which Flux knows its own.
func lines(objects []manifest.Object) string {
	var all []string
	for _, o := range objects {
		if strings.Contains(o.GetAPIVersion(), "fluxcd.io/") {
			continue
		}
		o.Unstructured = o.DeepCopy()
		labels := nested.Map(o.Object, "metadata", "labels")
		delete(labels, "kustomize.toolkit.fluxcd.io/name")
		if delete(labels, "kustomize.toolkit.fluxcd.io/namespace"); len(labels) == 0 {
			o.SetLabels(nil)
		}
		all = append(all, string(testkit.Must(json.Marshal(o.Object))))
	}
	slices.Sort(all)
	return strings.Join(all, "\n")
}

// sameAsFlux follows the Kustomizations down as Flux builds them, and returns the HelmReleases that it comes across.
func sameAsFlux(t *testing.T, o *outcome, objects []manifest.Object, rootOf func(manifest.Object) string) (built int, releases []manifest.Object) {
	for _, k := range objects {
		if k.GetKind() == apps.KindHelmRelease {
			releases = append(releases, k)
		}
		if k.GetKind() != apps.KindKustomization || errors.Is(o.errs[k.GetName()], apps.ErrNotExpanded) {
			continue
		}
		theirs := fluxBuild(t, rootOf(k), k)
		testkit.Equal(t, k.GetName(), lines(o.of(k.GetName()).Objects), lines(theirs))
		children := slices.DeleteFunc(slices.Clone(theirs), func(o manifest.Object) bool {
			return o.GetKind() != apps.KindKustomization && o.GetKind() != apps.KindHelmRelease
		})
		testkit.Equal(t, "children of "+k.GetName(), len(o.of(k.GetName()).Children), len(children))
		n, more := sameAsFlux(t, o, children, rootOf)
		built, releases = built+1+n, append(releases, more...)
	}
	return built, releases
}

// sameAsHelm compares a release with "helm template". Its objects have been given their namespace.
func sameAsHelm(t *testing.T, ours []manifest.Object, namespace string, args ...string) {
	t.Helper()
	theirs := testkit.Must(manifest.Load(testkit.Helm(t, append([]string{"template", "--include-crds", "--kube-version", "1.34.0", "-n", namespace}, args...)...)))
	for _, o := range theirs {
		if !strings.HasPrefix(o.GetKind(), "Cluster") && o.GetKind() != "CustomResourceDefinition" {
			o.SetNamespace(cmp.Or(o.GetNamespace(), namespace))
		}
	}
	testkit.Equal(t, "objects", lines(ours), lines(theirs))
}

// standIn is a chart that shows all of its values, for a repository's charts, which are not at hand.
var standIn = repo{
	"chart/crds/crd.yaml":      crd("standin.example.com"),
	"chart/templates/job.yaml": object("rbac.authorization.k8s.io/v1", "ClusterRole", `"{{ .Release.Name }}", annotations: {helm.sh/hook: pre-install}`, "rules: []"),
}.withChart()

func crd(group string) string {
	return object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "things."+group, `spec: {group: `+group+`, scope: Namespaced, names: {kind: Thing, plural: things},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}`)
}

func TestTheCorpusIsWhatFluxAndHelmMakeOfIt(t *testing.T) {
	t.Parallel()
	chart := filepath.Join(standIn.write(t), "chart")
	for _, c := range []struct {
		repository, cluster   string
		built, releases, away int
	}{
		{"flux-kustomize-helm", "staging", 3, 3, 0}, {"flux-kustomize-helm", "production", 3, 3, 0},
		{"flux-multi-tenancy", "staging", 3, 0, 2}, {"flux-multi-tenancy", "production", 3, 0, 2},
	} {
		t.Run(c.repository+" "+c.cluster, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir() // Flux writes into the folders that it builds.
			testkit.Check(t, os.CopyFS(root, os.DirFS(filepath.Join(testkit.Corpus(t), "repos", c.repository))))
			env := apps.Env{Files: os.DirFS(root), KubeVersion: "1.34.0", Sources: map[string]fs.FS{}}
			for _, url := range []string{"https://stefanprodan.github.io/podinfo", "oci://quay.io/jetstack/charts/cert-manager", "oci://docker.io/envoyproxy/gateway-helm"} {
				env.Sources[url] = os.DirFS(chart)
			}
			entry := "clusters/" + c.cluster
			o := walkFrom(t, apps.Entry(entry, "flux-system", "root"), env)
			away := 0
			for set, err := range o.errs {
				if errors.Is(err, apps.ErrNotExpanded) {
					away++
				} else if err != nil {
					t.Errorf("%s: %v", set, err)
				}
			}
			top := testkit.Must(manifest.Loader{Subfolders: manifest.SkipSubfolders}.Load(t.Context(), filepath.Join(root, entry)))
			// Each generated artifact is the folder of its name.
			built, releases := sameAsFlux(t, o, top, func(k manifest.Object) string {
				return filepath.Join(root, strings.TrimPrefix(nested.Text(k.Object, "spec", "sourceRef", "name"), "flux-system"))
			})
			for _, r := range releases {
				values := filepath.Join(t.TempDir(), "values.json")
				testkit.Check(t, os.WriteFile(values, testkit.Must(json.Marshal(nested.Map(r.Object, "spec", "values"))), 0o600))
				sameAsHelm(t, o.of(r.GetName()).Objects, r.GetNamespace(), r.GetName(), chart, "--values", values)
			}
			testkit.Equal(t, "built, releases and not expanded", [3]int{built, len(releases), away}, [3]int{c.built, c.releases, c.away})
		})
	}
}

func TestAKustomizationIsWhatFluxBuilds(t *testing.T) {
	t.Parallel()
	const in = ", namespace: ops"
	patch := `patches: [{target: {kind: Deployment}, patch: '[{"op": "replace", "path": "/spec/replicas", "value": 3}]'},
  {patch: '{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {added: "by a patch"}}'}]`
	r := repo{
		"cluster/apps.yaml": kustomization("plain"+in, "path: ./plain") +
			kustomization("renamed"+in, "path: ./overlay, targetNamespace: shop, namePrefix: a-, nameSuffix: -z, components: [../component]") +
			kustomization("patched"+in, "path: ./plain, targetNamespace: shop, "+patch+", images: [{name: nginx, newName: mirror/nginx, digest: 'sha256:abc'}]") +
			kustomization("marked"+in, "path: /overlay/, commonMetadata: {labels: {team: a}, annotations: {note: b}}, images: [{name: nginx, newName: other, newTag: '3'}]") +
			kustomization("missing"+in, "path: overlay, components: [../absent, ../component], ignoreMissingComponents: true") +
			kustomization("variables"+in, `postBuild: {substitute: {COUNT: "2", WHERE: "eu-west.1"}}`) +
			kustomization("untouched"+in, "path: ./variables") + kustomization("empty"+in, ""),
		"plain/web.yaml":                 deployment("web", "nginx:1"),
		"plain/deep/er/settings.yml":     configMap("settings", "a: b"),
		"plain/notes.json":               `{"not": "read"}`,
		"plain/built/kustomization.yaml": "{resources: [listed.yaml], namePrefix: own-}",
		"plain/built/listed.yaml":        configMap("listed", ""),
		"plain/built/not-listed.yaml":    configMap("not-listed", ""),
		"overlay/kustomization.yaml":     "{namespace: own, namePrefix: own-, resources: [../plain/web.yaml], images: [{name: nginx, newTag: '2'}], configMapGenerator: [{name: made, files: [../plain/notes.json]}]}",
		"component/kustomization.yaml":   "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, replicas: [{name: web, count: 7}]}",
		"empty/kustomization.yaml":       "{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization, resources: []}",
		"variables/all.yaml": object("example.com/v1", "Thing", "thing", `spec: {count: "${COUNT}", host: "${WHERE/./-}.${ZONE:=example}", kept: "$${HOME} $HOME"}`) +
			configMap("raw, annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}", `script: "${COUNT}"`),
	}
	root := r.write(t)
	built, _ := sameAsFlux(t, walk(t, r), testkit.Must(manifest.Load([]byte(r["cluster/apps.yaml"]))), func(manifest.Object) string { return root })
	testkit.Equal(t, "built", built, 8)
}

func TestArgoCDsChartsAreWhatHelmRenders(t *testing.T) {
	t.Parallel()
	r := repo{
		"cluster/apps.yaml": application("shop", "source: "+folder("chart", `helm: {releaseName: web, valueFiles: [../values/a.yaml, /values/b.yaml], values: "{big: 1000000, list: [1]}",
  parameters: [{name: text, value: "7", forceString: true}, {name: "list[1]", value: "a,b"}, {name: count, value: "8"}, {name: many, value: "{x,y}"}, {name: app, value: "$ARGOCD_APP_NAME$$"}],
  fileParameters: [{name: in.file, path: ../values/a.yaml}]}`)),
		"values/a.yaml": "{colour: red, nested: {a: 1, b: 1}}",
		"values/b.yaml": "{colour: null, nested: {b: 2}}",
	}
	for name, text := range standIn {
		r[name] = text
	}
	r["inline.yaml"] = "{big: 1000000, list: [1]}"
	root := r.write(t) + "/"
	sameAsHelm(t, walk(t, r).of("shop").Objects, "shop", "web", root+"chart", "-f", root+"values/a.yaml", "-f", root+"values/b.yaml", "-f", root+"inline.yaml",
		"--set-string", "text=7", "--set", `list[1]=a\,b`, "--set", "count=8", "--set", "many={x,y}", "--set", "app=shop$", "--set-file", "in.file="+root+"values/a.yaml")
}
