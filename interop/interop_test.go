package interop_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/interop"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

func TestBridgesReachTheSameCluster(t *testing.T) {
	ctx, c := t.Context(), sandboxtest.Client(t)
	made := testkit.Must(testkit.Must(interop.Clientset(c)).CoreV1().ConfigMaps(c.Namespace()).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{}))
	if got := testkit.Must(testkit.Must(interop.Dynamic(c)).Resource(configMaps).Namespace(c.Namespace()).Get(ctx, "a", metav1.GetOptions{})); got.GetUID() != made.UID {
		t.Errorf("the dynamic client got %v", got)
	}
	informer := testkit.Must(interop.DynamicInformers(c, c.Namespace(), 0)).ForResource(configMaps).Informer()
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) || len(informer.GetStore().List()) != 1 {
		t.Errorf("the informer holds %v", informer.GetStore().ListKeys())
	}
	if config := interop.RESTConfig(c); config.QPS >= 0 || config.RateLimiter != nil {
		t.Errorf("requests are limited to %v a second", config.QPS)
	}
}

func TestTheMapperKnowsShortNamesAndNewKinds(t *testing.T) {
	mapper := testkit.Must(interop.RESTMapper(sandboxtest.Client(t)))
	if kind := testkit.Must(mapper.KindFor(schema.GroupVersionResource{Resource: "deploy"})); kind.Kind != "Deployment" {
		t.Errorf("deploy is %v", kind)
	}
	// Two groups have this short name, and the server's order decides each time.
	for range 30 {
		if kind := testkit.Must(mapper.KindFor(schema.GroupVersionResource{Resource: "ev"})); kind.Group != "" {
			t.Fatalf("ev is %v", kind)
		}
	}
	widget := schema.GroupVersionKind{Group: "test.thole.dev", Kind: "Widget"}
	testkit.Must(sandboxtest.Client(t, sandboxtest.CRDs("../testdata/widgets.yaml")).WaitForKind(t.Context(), widget))
	if mapping := testkit.Must(mapper.RESTMapping(widget.GroupKind())); mapping.Resource.Resource != "widgets" {
		t.Errorf("Widget is %v", mapping.Resource)
	}
}

func TestBridgesObeyTheAllowList(t *testing.T) {
	ctx, namespace := t.Context(), sandboxtest.Namespace(t)
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	c := testkit.Must(thole.Connect(thole.Config{REST: p.RESTConfig(), AllowNamespaces: []string{namespace}}))
	errOf := func(_ any, err error) error { return err }
	for _, set := range []*kubernetes.Clientset{testkit.Must(interop.Clientset(c)), testkit.Must(kubernetes.NewForConfig(interop.RESTConfig(c)))} {
		core := set.CoreV1()
		p.Forget()
		for i, err := range []error{
			errOf(core.Secrets("default").List(ctx, metav1.ListOptions{})),
			errOf(core.Secrets("").List(ctx, metav1.ListOptions{})),
			errOf(core.Secrets("").Watch(ctx, metav1.ListOptions{})),
			errOf(core.Pods("default").GetLogs("a", &corev1.PodLogOptions{}).DoRaw(ctx)),
			errOf(core.RESTClient().Get().AbsPath("/api/v1/watch/namespaces/default/secrets").DoRaw(ctx)),
			errOf(core.RESTClient().Get().AbsPath("/api/v1/nodes/a/proxy/pods").DoRaw(ctx)),
			errOf(core.Namespaces().Finalize(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.UpdateOptions{})),
			core.Nodes().Delete(ctx, "a", metav1.DeleteOptions{}),
			errOf(testkit.Must(interop.Dynamic(c)).Resource(configMaps).List(ctx, metav1.ListOptions{})),
			errOf(interop.DynamicInformers(c, "", 0)),
		} {
			if !errors.Is(err, thole.ErrNotAllowed) {
				t.Errorf("call %d: got %v", i, err)
			}
		}
		if sent := p.Requests(func(r faultproxy.Request) bool { return r.Verb != "" }); len(sent) > 0 {
			t.Errorf("these were sent: %v", sent)
		}
		testkit.Must(core.Secrets(namespace).List(ctx, metav1.ListOptions{}))
		testkit.Must(core.Nodes().List(ctx, metav1.ListOptions{}))
		testkit.Must(set.Discovery().ServerVersion())
	}
}

func TestTheGetterIgnoresKubeconfig(t *testing.T) {
	t.Setenv("KUBECONFIG", t.TempDir()+"/absent")
	c := sandboxtest.Client(t)
	var getter genericclioptions.RESTClientGetter = interop.RESTClientGetter(c)
	namespace, _, err := getter.ToRawKubeConfigLoader().Namespace()
	if err != nil || namespace != c.Namespace() || testkit.Must(getter.ToRawKubeConfigLoader().ClientConfig()).Host != c.Server() {
		t.Errorf("got namespace %q, %v", namespace, err)
	}
	testkit.Must(testkit.Must(getter.ToDiscoveryClient()).ServerGroups())
}

func TestFlagsFillInAConfig(t *testing.T) {
	parse := func(args ...string) (thole.Config, error) {
		config := thole.Config{AllowNamespaces: []string{"replaced"}}
		flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
		interop.BindFlags(flags, &config)
		return config, flags.Parse(args)
	}
	c := testkit.Must(thole.Connect(testkit.Must(parse("--kubeconfig", sandboxtest.Kubeconfig(t), "-n", "shop", "--request-timeout", "1m",
		"--as", "deployer", "--as-group", "ops", "--as-user-extra", "why=test", "--allow-namespace", "shop,b", "--allow-namespace", "c"))))
	user := testkit.Must(thole.For[authenticationv1.SelfSubjectReview](c).Create(t.Context(), &authenticationv1.SelfSubjectReview{})).Status.UserInfo
	got := strings.Join(append(c.AllowedNamespaces(), c.Namespace(), user.Username, user.Groups[0], user.Extra["why"][0], interop.RESTConfig(c).Timeout.String()), " ")
	if want := "b c shop shop deployer ops test 1m0s"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, err := parse("--allow-namespace="); err == nil {
		t.Error("an empty allow-list was taken")
	}
}
