package offline_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
	"github.com/thole-dev/thole/validate/offline"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

func check(t *testing.T, options offline.Options, inputs ...any) offline.Result {
	t.Helper()
	result, err := offline.Objects(t.Context(), testkit.Must(manifest.Load(inputs...)), options)
	testkit.Check(t, err)
	return result
}

// In the file, a comment that starts with "!" gives the field and message expected on its line.
func TestEveryFaultIsFoundOnItsLine(t *testing.T) {
	t.Parallel()
	const file = "testdata/faults.yaml"
	var want, got strings.Builder
	for i, line := range strings.Split(string(testkit.Must(os.ReadFile(file))), "\n") {
		if _, fault, ok := strings.Cut(line, "#! "); ok {
			fmt.Fprintf(&want, "%d %s\n", i+1, fault)
		}
	}
	result := check(t, offline.Options{CRDs: testkit.Must(manifest.Load("testdata/crd.yaml"))}, file)
	for _, f := range result.Faults {
		fmt.Fprintf(&got, "%d %s: %s\n", f.Source.Line, f.Field, f.Message)
	}
	testkit.Equal(t, "faults", "\n"+got.String(), "\n"+want.String())
	testkit.Equal(t, "not checked", len(result.NotChecked), 0)
}

// server gives a real API server's verdict on single objects.
type server struct {
	t *testing.T
	*thole.Client
}

func newServer(t *testing.T, objects []manifest.Object) server {
	s := server{t, testkit.Must(thole.Connect(thole.Config{REST: sandboxtest.RESTConfig(t), Warn: func(thole.Warning) {}}))}
	s.install(objects)
	return s
}

// install applies the CRDs and Namespaces among the objects.
func (s server) install(objects []manifest.Object) {
	_, err := apply.Run(s.t.Context(), s.Client, slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool {
		return builtin.StageOf(o.GroupVersionKind().GroupKind()) != builtin.StageContainers
	}), apply.Options{Wait: true})
	testkit.Check(s.t, err)
}

// refusal returns why the server would not take the objects, or nil.
func (s server) refusal(objects ...manifest.Object) error {
	_, err := apply.Run(s.t.Context(), s.Client, objects, apply.Options{DryRun: apply.DryRunServer})
	return err
}

// agree checks the objects together, and compares the verdict on each with the server's. It returns how many are refused.
func (s server) agree(objects, crds []manifest.Object) (refused int) {
	result := check(s.t, offline.Options{CRDs: crds}, objects)
	testkit.Equal(s.t, "not checked", fmt.Sprint(result.NotChecked), "[]")
	if result.Faults == nil && s.refusal(objects...) == nil {
		return 0
	}
	for _, o := range objects {
		var ours []string
		for _, f := range result.Faults {
			if f.Source.File == o.Source.File && f.Kind == o.GetKind() && f.Name == o.GetName() {
				ours = append(ours, f.String())
			}
		}
		err := s.refusal(o)
		if (err != nil) != (ours != nil) {
			s.t.Errorf("%s: the server says %v, and we say %q", o.Source, err, ours)
		}
		if err != nil {
			refused++
		}
		// Of a custom resource, each of the server's reasons is one of ours.
		if status, ok := errors.AsType[*apierrors.StatusError](err); ok && builtin.Custom(o.GroupVersionKind()) && status.ErrStatus.Details != nil {
			for _, cause := range status.ErrStatus.Details.Causes {
				reason := cause.Message[max(0, len(cause.Message)-20):]
				if !strings.Contains(cause.Message, "rules were not checked") && !strings.Contains(strings.Join(ours, "\n"), reason) {
					s.t.Errorf("%s: the server says %q, and we say %q", o.Source, cause.Message, ours)
				}
			}
		}
	}
	return refused
}

func TestTheVerdictOnTheCorpusIsTheServers(t *testing.T) {
	t.Parallel()
	corpus := testkit.Corpus(t)
	load := func(name string) []manifest.Object { return testkit.Must(manifest.Load(filepath.Join(corpus, name))) }
	gateway := load("gateway-api")
	s := newServer(t, slices.Concat(gateway, load("kube-prometheus-0.17"), load("ingress-nginx")))
	for _, file := range testkit.Must(os.ReadDir(filepath.Join(corpus, "gateway-api-invalid"))) {
		testkit.Equal(t, file.Name()+": refused", s.agree(load("gateway-api-invalid/"+file.Name()), gateway), 1)
	}
	for _, project := range []string{"gateway-api", "ingress-nginx", "online-boutique", "kube-prometheus-0.17"} {
		testkit.Equal(t, project+": refused", s.agree(load(project), nil), 0)
	}
	newer := load("kube-prometheus-0.18")
	s.install(newer)
	testkit.Equal(t, "kube-prometheus-0.18: refused", s.agree(newer, nil), 0)
}

func TestTheVerdictOnOurOwnFaultsIsTheServers(t *testing.T) {
	t.Parallel()
	testkit.Slow(t)
	crds := testkit.Must(manifest.Load("testdata/crd.yaml"))
	testkit.Equal(t, "some are refused", newServer(t, crds).agree(testkit.Must(manifest.Load("testdata/faults.yaml")), crds) > 10, true)
}

func TestAValueThatTheSchemaAsksForAndTheServerDoesNotMayBeLeftOut(t *testing.T) {
	t.Parallel()
	objects := testkit.Must(manifest.Load([]byte(`{apiVersion: v1, kind: PodTemplate, metadata: {name: a}, template: {spec: {
  securityContext: {sysctls: [{name: kernel.shm_rmid_forced}]},
  containers: [{name: a, image: a, livenessProbe: {httpGet: {port: 80, httpHeaders: [{name: Accept}]}}}]}}}`)))
	testkit.Equal(t, "refused", newServer(t, testkit.Must(manifest.Load("testdata/crd.yaml"))).agree(objects, nil), 0)
}

func object(apiVersion, kind string) []byte {
	return fmt.Appendf(nil, "apiVersion: %s\nkind: %s\nmetadata: {name: a}\n", apiVersion, kind)
}

func TestAVersionOfKubernetesDecidesWhichAPIsAreServed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ version, apiVersion, kind, want string }{
		{"", "batch/v1beta1", "CronJob", "CronJob in batch/v1beta1 was removed in Kubernetes 1.25; use batch/v1"},
		{"1.24", "batch/v1beta1", "CronJob", ""},
		{"v1.25.3-gke.1", "batch/v1beta1", "CronJob", "was removed in Kubernetes 1.25"},
		{"1.34", "extensions/v1beta1", "Ingress", "was removed in Kubernetes 1.22; use networking.k8s.io/v1"},
		{"1.34", "policy/v1beta1", "PodSecurityPolicy", "was removed in Kubernetes 1.25; use Pod Security admission"},
		{"1.26", "autoscaling/v2beta2", "HorizontalPodAutoscaler", "was removed in Kubernetes 1.26; use autoscaling/v2"},
		{"1.25", "autoscaling/v2beta2", "HorizontalPodAutoscaler", "not checked"},
		{"1.32", "flowcontrol.apiserver.k8s.io/v1beta1", "FlowSchema", "was removed in Kubernetes 1.26; use flowcontrol.apiserver.k8s.io/v1"},
		{"1.34", "apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "was removed in Kubernetes 1.22"},
		{"1.33", "resource.k8s.io/v1", "DeviceClass", "is served only from Kubernetes 1.34"},
		{"", "resource.k8s.io/v1", "DeviceClass", ""},
		{"", "networking.k8s.io/v1beta1", "IPAddress", ""},
		{"1.37", "networking.k8s.io/v1beta1", "IPAddress", "was removed in Kubernetes 1.37"},
		{"", "apps/v2", "Robot", `Kubernetes has no kind "Robot" in apps/v2`},
		{"1.99", "apps/v2", "Robot", "not checked"},
		{"", "test.invalid/v1", "Robot", "not checked"},
	} {
		result, got := check(t, offline.Options{KubeVersion: c.version}, object(c.apiVersion, c.kind)), ""
		for _, fault := range result.Faults {
			got += fault.Message
		}
		if len(result.NotChecked) > 0 {
			got += "not checked"
		}
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%v: got %q", c, got)
		}
	}
	_, err := offline.Objects(t.Context(), nil, offline.Options{KubeVersion: "latest"})
	testkit.Equal(t, "error", fmt.Sprint(err), `"latest" is not a version of Kubernetes, such as 1.34`)
}

func TestNoNameIsRefusedThatTheServerTakes(t *testing.T) {
	t.Parallel()
	s := newServer(t, testkit.Must(manifest.Load("testdata/crd.yaml")))
	compared := 0
	for _, kind := range testkit.Must(s.PreferredKinds(t.Context())) {
		for _, name := range []string{"A_b", "a.b"} {
			objects := testkit.Must(manifest.Load(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {name: %s}}", kind.APIVersion(), kind.Kind, name)))
			if !slices.Contains(kind.Verbs, "patch") || !strings.Contains(fmt.Sprint(check(t, offline.Options{}, objects).Faults), "metadata.name") {
				continue
			}
			if compared++; !strings.Contains(fmt.Sprint(s.refusal(objects...)), "metadata.name") {
				t.Errorf("%s %s: the server says %v", kind, name, s.refusal(objects...))
			}
		}
	}
	testkit.Equal(t, "most kinds refuse one", compared > 30, true)
}

func TestACRDInTheInputWinsAndABrokenOneChecksNothing(t *testing.T) {
	t.Parallel()
	text := string(testkit.Must(os.ReadFile("testdata/crd.yaml")))
	crate := append(object("test.thole.dev/v1", "Crate"), "spec: {size: 11, lid: 0}"...)
	given := offline.Options{CRDs: testkit.Must(manifest.Load([]byte(text)))}
	testkit.Equal(t, "faults by the given CRD", len(check(t, given, crate).Faults), 1)
	testkit.Equal(t, "faults by that in the input", len(check(t, given, crate, []byte(strings.Replace(text, "maximum: 10", "maximum: 20", 1))).Faults), 0)

	broken := offline.Options{CRDs: testkit.Must(manifest.Load([]byte(strings.Replace(text, "type: integer, maximum", "maximum", 1))))}
	testkit.Equal(t, "not checked", fmt.Sprint(check(t, broken, crate).NotChecked), "[<bytes>:1: Crate a: the CRD of Crate at <bytes>:1 is invalid]")
	testkit.Equal(t, "twice", fmt.Sprint(check(t, offline.Options{}, object("v1", "Secret"), object("v1", "Secret")).Faults),
		"[<bytes>:3: Secret a: metadata.name: the object is also defined at <bytes>:1]")
}
