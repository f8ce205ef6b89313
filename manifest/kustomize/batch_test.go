package kustomize

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
)

// randomTree draws names, namespaces and images from small sets, so that objects refer to each other, rightly and nearly.
func randomTree(random *rand.Rand) map[string]string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	fill := func(text string) string {
		for _, hole := range []struct {
			name    string
			choices []string
		}{
			{"NAME", []string{"a", "b", "c", "d", "e", "f", "p-a", "a-s", "default"}},
			{"SPACE", []string{"default", "one", "two", "three"}},
			{"IMAGE", []string{"web", "web:1", "web2", "r.invalid/web", "r.invalid:5000/web", "db"}},
		} {
			for strings.Contains(text, hole.name) {
				text = strings.Replace(text, hole.name, pick(hole.choices...), 1)
			}
		}
		return text
	}
	const rbac = "rbac.authorization.k8s.io"
	const binding = "roleRef: {apiGroup: " + rbac + ", kind: %s, name: NAME}\nsubjects: [{kind: ServiceAccount, name: NAME, namespace: SPACE}, {kind: ServiceAccount, name: NAME}]"
	kinds := [][3]string{
		{"v1", "ConfigMap", "data: {k: NAME}"},
		{"v1", "Secret", ""},
		{"v1", "ServiceAccount", ""},
		{"v1", "ServiceAccount", "imagePullSecrets: [{name: NAME}]"},
		{"v1", "Service", "spec: {selector: {app: NAME}}"},
		{"v1", "Pod", "spec: {containers: [{name: c}, {name: d, image: IMAGE}], priorityClassName: NAME}"},
		{"apps/v1", "Deployment", "spec: {template: {spec: {serviceAccountName: NAME, containers: [{image: IMAGE, envFrom: [{configMapRef: {name: NAME}}]}]}}}"},
		{"scheduling.k8s.io/v1", "PriorityClass", ""},
		{"networking.k8s.io/v1", "Ingress", "spec: {tls: [{secretName: NAME}]}"},
		{rbac + "/v1", "Role", "rules: [{resourceNames: [NAME, NAME]}]"},
		{rbac + "/v1", "ClusterRole", "rules: [{resourceNames: [NAME]}]"},
		{rbac + "/v1", "RoleBinding", fmt.Sprintf(binding, "Role")},
		{rbac + "/v1", "ClusterRoleBinding", fmt.Sprintf(binding, "ClusterRole")},
		{"admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "webhooks: [{clientConfig: {service: {name: NAME, namespace: SPACE}}}]"},
		{"apiregistration.k8s.io/v1", "APIService", "spec: {service: {name: NAME, namespace: SPACE}}"},
		{"a.invalid/v1", "Widget", "spec: {containers: [{image: IMAGE}]}"},
	}
	files := map[string]string{}
	taken := map[string]string{}
	var write func(dir string, depth int)
	write = func(dir string, depth int) {
		listed := []string{"all.yaml"}
		files[dir+"all.yaml"] = "# objects\n"
		for range 3 + random.IntN(5) {
			kind, name := kinds[random.IntN(len(kinds))], fill("NAME")
			// A name that is used again may stay apart by its namespace or prefix, or be a duplicate.
			if in, used := taken[kind[1]+name]; !used || in != dir && random.IntN(5) == 0 {
				taken[kind[1]+name] = dir
				files[dir+"all.yaml"] += fill(fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s%s}\n%s\n",
					kind[0], kind[1], name, pick("", ", namespace: SPACE"), kind[2]))
			}
		}
		for i := range []int{3, random.IntN(2), 0}[depth] {
			listed = slices.Insert(listed, random.IntN(len(listed)+1), fmt.Sprint("base", i))
			write(fmt.Sprint(dir, "base", i, "/"), depth+1)
		}
		files[dir+"kustomization.yaml"] = fill(strings.Join([]string{
			"resources: [" + strings.Join(listed, ", ") + "]",
			pick("", "namespace: SPACE"),
			pick("", "", "namePrefix: p-", "nameSuffix: -s"),
			pick("", "labels: [{pairs: {team: NAME}, includeSelectors: true}]", "labels: [{pairs: {tier: NAME}, includeTemplates: true}]"),
			pick("", "", "commonAnnotations: {nginx.ingress.kubernetes.io/auth-secret: NAME}"),
			pick("", "images: [{name: absent, newTag: x}, {name: IMAGE, newName: IMAGE}, {name: IMAGE, newTag: '1'}, {name: 'd.*', digest: 'sha256:0'}]"),
			pick("", "", "", "sortOptions: {order: fifo}", "sortOptions: {order: legacy, legacySortOptions: {orderFirst: [Pod], orderLast: [Secret]}}"),
		}, "\n"))
	}
	write("", 0)
	return files
}

// buildWhole is kustomize with nothing of ours around it.
func buildWhole(texts map[string]string) ([]string, error) {
	files := filesys.MakeFsInMemory()
	for name, text := range texts {
		if err := files.WriteFile(filepath.Join("/top", name), []byte(text)); err != nil {
			return nil, err
		}
	}
	built, err := run(files, "/top")
	var all []string
	for _, object := range built {
		fields, mapErr := object.Map()
		text, jsonErr := toJSON(fields)
		all, err = append(all, text), errors.Join(err, mapErr, jsonErr)
	}
	return all, err
}

func buildBatches(texts map[string]string, size int) ([]string, error) {
	r := readerOf(texts)
	top, err := r.load(mountPoint, 0)
	if err != nil {
		return nil, err
	}
	d, err := r.divide(top, size)
	if err != nil {
		return nil, err
	}
	docs, err := r.buildDivision(d)
	var all []string
	for _, doc := range docs {
		all = append(all, doc.JSON)
	}
	return all, err
}

func TestBatchesGiveWhatKustomizeGives(t *testing.T) {
	testkit.Slow(t)
	seeds := uint64(testkit.Size(t, "THOLE_TREES", 20))
	var compared uint64
	for seed := range seeds {
		files := randomTree(rand.New(rand.NewPCG(seed, 0)))
		got, err := buildBatches(files, 1+int(seed%2))
		if errors.Is(err, errNotInBatches) {
			continue
		}
		want, wantErr := buildWhole(files)
		if (err == nil) != (wantErr == nil) || !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %s (%v)\nwant %s (%v)\nfor %v", seed, got, err, want, wantErr, files)
		}
		if err == nil {
			compared++
		}
	}
	if t.Logf("%d of %d trees were built in batches", compared, seeds); compared < seeds/3 {
		t.Error("too few to tell")
	}
}

func TestBatchesFollowIndirectReferences(t *testing.T) {
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: r, namespace: one}, "
	for name, c := range map[string]struct{ settings, referrer, want string }{
		"a binding's subject in another namespace": {
			"", role + "kind: RoleBinding, subjects: [{kind: ServiceAccount, name: a, namespace: two}]}", `"name":"p-a","namespace":"two"}]`,
		},
		"a name that is rewritten twice": {"", role + "kind: Role, rules: [{resourceNames: [a]}]}", `["p-p-a"]`},
		"an annotation that the kustomization sets": {
			"commonAnnotations: {nginx.ingress.kubernetes.io/auth-secret: p-a}",
			"{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: i, namespace: one}}", `auth-secret":"p-p-a"`,
		},
	} {
		files := map[string]string{
			"kustomization.yaml": "namePrefix: p-\nresources: [all.yaml]\n" + c.settings,
			"all.yaml": c.referrer + `
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, namespace: two}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: one}}
---
{apiVersion: v1, kind: Secret, metadata: {name: p-a, namespace: one}}
` + application("other") + application("another"),
		}
		got, err := buildBatches(files, 1)
		want, wantErr := buildWhole(files)
		if err := errors.Join(err, wantErr); err != nil || !slices.Equal(got, want) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%s: got %s\nwant %s, with %s; error %v", name, got, want, c.want, err)
		}
	}
}

// application is four objects that refer to each other.
func application(name string) string {
	return strings.ReplaceAll(`---
apiVersion: v1
kind: ServiceAccount
metadata: {name: APP}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: APP}
data: {LOG_LEVEL: info}
---
apiVersion: v1
kind: Service
metadata: {name: APP}
spec:
  selector: {app: APP}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: APP}
spec:
  selector: {matchLabels: {app: APP}}
  template:
    metadata: {labels: {app: APP}}
    spec:
      serviceAccountName: APP
      containers:
      - name: app
        image: registry.invalid/APP:1.0
        envFrom: [{configMapRef: {name: APP}}]
        resources: {requests: {cpu: 100m, memory: 64Mi}}
`, "APP", name)
}

// fleets are the ways in which a kustomization comes to have many applications.
var fleets = map[string]func(applications int) map[string]string{
	"one-file": func(n int) map[string]string {
		var all, images strings.Builder
		for i := range n {
			all.WriteString(application(fmt.Sprint("app-", i)))
			fmt.Fprintf(&images, "- {name: registry.invalid/app-%d, newTag: '2.%[1]d'}\n", i)
		}
		return map[string]string{"all.yaml": all.String(), "kustomization.yaml": fleetSettings + "namespace: shop\nresources: [all.yaml]\nimages:\n" + images.String()}
	},
	"many-bases": func(n int) map[string]string {
		files := map[string]string{"kustomization.yaml": fleetSettings + "namespace: shop\nresources:\n"}
		for i := range n {
			name := fmt.Sprint("app-", i)
			files["kustomization.yaml"] += "- " + name + "\n"
			files[name+"/all.yaml"] = application(name)
			files[name+"/kustomization.yaml"] = "resources: [all.yaml]\nimages: [{name: registry.invalid/" + name + ", newTag: '2'}]\n"
		}
		return files
	},
	"one-base-in-many-namespaces": func(n int) map[string]string {
		files := map[string]string{"kustomization.yaml": fleetSettings + "resources:\n", "base/all.yaml": application("web"), "base/kustomization.yaml": "resources: [all.yaml]\n"}
		for i := range n {
			name := fmt.Sprint("tenant-", i)
			files["kustomization.yaml"] += "- " + name + "\n"
			files[name+"/kustomization.yaml"] = "resources: [../base]\nnamespace: " + name + "\n"
		}
		return files
	},
}

const fleetSettings = "labels: [{pairs: {team: shop}, includeSelectors: true}]\n"

// Allocations stand for time here, as they are the same on every run.
func TestCostGrowsInProportion(t *testing.T) {
	testkit.Slow(t)
	for name, fleet := range fleets {
		cost := func(applications int) float64 {
			files := fleet(applications)
			return testing.AllocsPerRun(1, func() {
				if objects, err := builtHere(files).load(); err != nil || len(objects) != 4*applications {
					t.Fatalf("%s: got %d objects, error %v", name, len(objects), err)
				}
			})
		}
		if ratio := cost(240) / cost(24); ratio > 12 {
			t.Errorf("%s: ten times the objects take %.1f times the allocations", name, ratio)
		}
	}
}

func onDisk(tb testing.TB, files map[string]string) string {
	dir := tb.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

func kubectlKustomize(tb testing.TB, dir string) []byte {
	kubectl := exec.CommandContext(tb.Context(), testkit.Peer(tb, "kubectl"), "kustomize", dir)
	kubectl.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
	text, err := kubectl.Output()
	if err != nil {
		tb.Fatal(err)
	}
	return text
}

func sameAsKubectl(t *testing.T, dir string) {
	want, loadErr := manifest.Load(kubectlKustomize(t, dir))
	got, err := Build(t.Context(), dir)
	if err := errors.Join(loadErr, err); err != nil || len(got) != len(want) {
		t.Fatalf("got %d objects, kubectl %d; error %v", len(got), len(want), err)
	}
	for i := range got {
		if !reflect.DeepEqual(got[i].Object, want[i].Object) {
			t.Fatalf("object %d, from %s, is %s %s and differs from kubectl's %s %s", i, got[i].Source, got[i].GetKind(), got[i].GetName(), want[i].GetKind(), want[i].GetName())
		}
	}
}

func TestAFolderOfPluginsGivesWhatKubectlGives(t *testing.T) {
	const builtin = "apiVersion: builtin\nmetadata: {name: p}\n"
	dir := onDisk(t, map[string]string{
		"kustomization.yaml":            "{resources: [a.yaml], generators: [generate, retarget], transformers: [change]}",
		"a.yaml":                        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
		"settings.env":                  "colour=red\n",
		"patch.yaml":                    "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {patched: 'yes'}}",
		"generate/kustomization.yaml":   "resources: [p.yaml]",
		"generate/p.yaml":               builtin + "kind: ConfigMapGenerator\nenvs: [settings.env]",
		"retarget/kustomization.yaml":   `{resources: [p.yaml], patches: [{target: {name: p}, patch: '[{"op": "replace", "path": "/envs/0", "value": "settings.env"}]'}]}`,
		"retarget/p.yaml":               builtin + "kind: SecretGenerator\nenvs: [absent.env]",
		"change/kustomization.yaml":     "resources: [p.yaml, sub]",
		"change/p.yaml":                 builtin + "kind: PatchTransformer\npath: patch.yaml",
		"change/sub/kustomization.yaml": "resources: [p.yaml]",
		"change/sub/p.yaml":             builtin + "kind: PrefixTransformer\nprefix: x-\nfieldSpecs: [{path: metadata/name}]",
	})
	sameAsKubectl(t, dir)
	want, wantErr := Build(t.Context(), dir)
	got, err := BuildFS(t.Context(), os.DirFS(dir), ".")
	same := func(a, b manifest.Object) bool { return reflect.DeepEqual(a.Object, b.Object) }
	if err := errors.Join(wantErr, err); err != nil || !slices.EqualFunc(got, want, same) || len(got) != 3 {
		t.Errorf("got %v, want %v; error %v", got, want, err)
	}
}

func TestFleetsAgreeWithKubectl(t *testing.T) {
	for name, fleet := range fleets {
		t.Run(name, func(t *testing.T) { sameAsKubectl(t, onDisk(t, fleet(40))) })
	}
}

func TestCorpusAgreesWithKubectl(t *testing.T) {
	corpus := testkit.Corpus(t)
	files := map[string]string{"kustomization.yaml": fleetSettings + "namePrefix: x-\nresources:\n"}
	for _, project := range []string{"kube-prometheus-0.18", "ingress-nginx", "online-boutique"} {
		files["kustomization.yaml"] += "- " + project + "\n"
		paths, _ := filepath.Glob(filepath.Join(corpus, project, "*.yaml"))
		more, _ := filepath.Glob(filepath.Join(corpus, project, "*", "*.yaml"))
		files[project+"/kustomization.yaml"] = "nameSuffix: -y\nresources:\n"
		for _, path := range append(paths, more...) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			files[project+"/"+filepath.Base(path)] = string(text)
			files[project+"/kustomization.yaml"] += "- " + filepath.Base(path) + "\n"
		}
	}
	files["ingress-nginx/kustomization.yaml"] += "namespace: edge\n"
	if _, err := buildBatches(files, batchSize); err != nil {
		t.Errorf("not built in batches: %v", err)
	}
	sameAsKubectl(t, onDisk(t, files))
}
