package thole_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/interop"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// kubectlMapper keeps one mapper for all names. It is client-go's, as kubectl's is, and shares no code with Resolve.
type kubectlMapper struct {
	*interop.Getter
	mapper meta.RESTMapper
}

func (k kubectlMapper) ToRESTMapper() (meta.RESTMapper, error) { return k.mapper, nil }

// kubectl resolves its arguments with cli-runtime's builder, which stands in for it here.
func TestEveryServedNameResolvesAsForKubectl(t *testing.T) {
	c := sandboxtest.Client(t)
	testkit.Must(c.WaitForKind(ctx, schema.GroupVersionKind{Group: "other.thole.dev", Kind: "Widget"}))
	kubectl := kubectlMapper{interop.RESTClientGetter(c), testkit.Must(interop.RESTMapper(c))}
	var names []string
	for _, k := range testkit.Must(c.Kinds(ctx)) {
		for _, name := range append([]string{k.Plural, k.Singular, k.Kind}, k.ShortNames...) {
			first, _, _ := strings.Cut(k.Group, ".")
			names = append(names, name, strings.ToUpper(name), name+"."+k.Group, name+"."+first, name+"."+k.Version+"."+k.Group)
		}
	}
	compared := 0
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		ours, err := c.Resolve(ctx, name)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		infos, err := resource.NewBuilder(kubectl).Unstructured().NamespaceParam("a").ResourceTypeOrNameArgs(false, name+"/x").RequireObject(false).Do().Infos()
		if err != nil && name != strings.ToLower(name) {
			continue // kubectl takes short names in lower case only.
		}
		testkit.Check(t, err)
		want := infos[0].Mapping.GroupVersionKind
		if parts := strings.Split(name, "."); len(parts) > 2 && slices.Contains(ours.ShortNames, parts[0]) && strings.HasPrefix(parts[1], "v1") {
			want.Version = parts[1] // After a short name, kubectl ignores the version that was asked for.
		}
		testkit.Equal(t, name, ours.GroupVersionKind(), want)
		compared++
	}
	if compared < 600 {
		t.Errorf("only %d names were compared", compared)
	}
	t.Logf("compared %d names", compared)
}

func TestANearMissSuggestsTheName(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	byGVK := func(apiVersion, kind string) error {
		_, err := c.ResolveGVK(ctx, schema.FromAPIVersionAndKind(apiVersion, kind))
		return err
	}
	_, byName := c.Resolve(ctx, "deploymentz")
	for hint, err := range map[string]error{
		`did you mean "deployments.apps"?`: byName,
		`did you mean "ConfigMap"?`:        byGVK("v1", "ConfigMaps"),
		"did you mean apiVersion apps/v1?": byGVK("extensions/v1beta1", "Deployment"),
	} {
		if !errors.Is(err, thole.ErrUnknownKind) || !meta.IsNoMatchError(err) || !strings.HasSuffix(err.Error(), hint) {
			t.Errorf("got %v, want %s", err, hint)
		}
	}
	testkit.Check(t, byGVK("Apps/V1", "deployment"))
}

func TestPreferredKindsHoldOneVersionEach(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	versions := func(kinds []thole.Kind, _ error) (text string) {
		for _, k := range kinds {
			if k.Kind == "HorizontalPodAutoscaler" {
				text += k.Version + " "
			}
		}
		return text
	}
	testkit.Equal(t, "all", versions(c.Kinds(ctx)), "v2 v1 ")
	testkit.Equal(t, "preferred", versions(c.PreferredKinds(ctx)), "v2 ")
}

func loads(p *faultproxy.Proxy) int {
	return p.Count(func(r faultproxy.Request) bool { return r.Path == "/apis" })
}

func TestMissesShareAReload(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	together(50, func(int) { testkit.Must(c.Resolve(ctx, "pods")) })
	testkit.Equal(t, "requests of the first load", p.Count(), 2)

	p.Forget()
	p.Inject(faultproxy.Delay(time.Second))
	together(50, func(int) {
		_, err := c.Resolve(ctx, "absent")
		failsWith(t, err, is(thole.ErrUnknownKind))
	})
	if n := loads(p); n < 1 || n > 3 {
		t.Errorf("50 misses caused %d loads", n)
	}
}

func TestKindsOnDiskAndByAge(t *testing.T) {
	t.Parallel()
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	config := thole.Config{REST: p.RESTConfig(), CacheDir: t.TempDir()}
	resolve := func(config thole.Config) { testkit.Must(testkit.Must(thole.Connect(config)).Resolve(ctx, "pods")) }
	resolve(config)
	resolve(config)
	testkit.Equal(t, "loads by two processes", loads(p), 1)

	file := config.CacheDir + "/" + testkit.Must(os.ReadDir(config.CacheDir))[0].Name()
	testkit.Check(t, os.WriteFile(file, []byte("{damaged"), 0o600))
	resolve(config)
	testkit.Equal(t, "loads after damage", loads(p), 2)

	resolve(thole.Config{REST: sandboxtest.RESTConfig(t), CacheDir: config.CacheDir})
	testkit.Equal(t, "files for two servers", len(testkit.Must(os.ReadDir(config.CacheDir))), 2)

	aging := testkit.Must(thole.Connect(thole.Config{REST: p.RESTConfig(), KindsMaxAge: time.Nanosecond}))
	testkit.Must(aging.Resolve(ctx, "pods"))
	testkit.Must(aging.Resolve(ctx, "pods"))
	testkit.Equal(t, "loads with a short age", loads(p), 4)
}

func TestKindsFromAServerWithoutAggregatedDiscovery(t *testing.T) {
	config := sandboxtest.RESTConfig(t)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(r *http.Request) (*http.Response, error) {
			r.Header.Set("Accept", "application/json")
			return next.RoundTrip(r)
		})
	})
	got, want := testkit.Must(testkit.Must(thole.Connect(thole.Config{REST: config})).Resolve(ctx, "deploy")), testkit.Must(sandboxtest.Client(t).Resolve(ctx, "deploy"))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestAKindComesAndGoes(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	gvk := schema.GroupVersionKind{Group: c.Namespace() + ".example", Version: "v1", Kind: "Latecomer"}
	short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	_, err := c.WaitForKind(short, gvk)
	failsWith(t, err, is(context.DeadlineExceeded))

	crds := thole.ForKind[unstructured.Unstructured](sandboxtest.Client(t), "crd")
	crd := testkit.Must(crds.Create(ctx, testkit.FromYAML[unstructured.Unstructured](fmt.Sprintf(`
kind: CustomResourceDefinition
metadata: {name: latecomers.%s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Latecomer, plural: latecomers}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`, gvk.Group))))
	testkit.Equal(t, "plural", testkit.Must(c.WaitForKind(ctx, gvk)).Plural, "latecomers")

	testkit.Check(t, crds.Delete(ctx, crd.GetName()))
	testkit.Eventually(t, "the client notices that the kind is gone", func() bool {
		_, err := thole.ForGVK[ownPod](c, gvk).List(ctx)
		return errors.Is(err, thole.ErrUnknownKind)
	})
}

func TestABrokenGroupFailsOnlyItself(t *testing.T) {
	c := sandboxtest.Client(t)
	services := thole.ForKind[unstructured.Unstructured](c, "apiservices")
	testkit.Must(services.Create(ctx, testkit.FromYAML[unstructured.Unstructured](`
kind: APIService
metadata: {name: v1.dead.example}
spec: {group: dead.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}`)))
	await := func(broken bool) {
		testkit.Eventually(t, "discovery follows the APIService", func() bool {
			testkit.Check(t, c.ReloadKinds(ctx))
			kinds, err := c.Kinds(ctx)
			return len(kinds) > 50 && broken == (err != nil && strings.Contains(err.Error(), "dead.example/v1"))
		})
	}
	await(true)
	testkit.Must(thole.ForKind[ownPod](c, "pods").List(ctx))
	_, err := c.Resolve(ctx, "things.dead.example")
	failsWith(t, err, apierrors.IsServiceUnavailable)
	_, err = c.ResolveGVK(ctx, schema.GroupVersionKind{Group: "dead.example", Version: "v1", Kind: "Thing"})
	failsWith(t, err, apierrors.IsServiceUnavailable)
	testkit.Check(t, services.Delete(ctx, "v1.dead.example"))
	await(false)
}
