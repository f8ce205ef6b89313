package thole_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func is(target error) func(error) bool { return func(err error) bool { return errors.Is(err, target) } }

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	testkit.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestKubeconfigsAreMergedAsKubectlDoes(t *testing.T) {
	first := writeFile(t, `{current-context: b, contexts: [{name: a, context: {cluster: one}}, {name: b, context: {cluster: two, namespace: shop}}]}`)
	second := writeFile(t, `{current-context: a, clusters: [{name: one, cluster: {server: "https://127.0.0.1:1"}}, {name: two, cluster: {server: "https://127.0.0.1:2"}}]}`)
	t.Setenv("KUBECONFIG", first+string(filepath.ListSeparator)+second)
	for want, config := range map[string]thole.Config{
		"b https://127.0.0.1:2 shop":    {},
		"a https://127.0.0.1:1 default": {Context: "a"},
		"b https://127.0.0.1:2 other":   {Namespace: "other"},
	} {
		c := testkit.Must(thole.Connect(config))
		testkit.Equal(t, "context, server and namespace", c.Context()+" "+c.Server()+" "+c.Namespace(), want)
	}
	_, err := thole.Connect(thole.Config{Context: "typo"})
	failsWith(t, err, func(err error) bool {
		return err != nil && !errors.Is(err, thole.ErrNoConfig) && strings.Contains(err.Error(), "typo")
	})
}

func TestMissingConfiguration(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent")
	t.Setenv("KUBECONFIG", absent)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for _, config := range []thole.Config{{}, {Kubeconfig: absent}} {
		_, err := thole.Connect(config)
		failsWith(t, err, func(err error) bool {
			return errors.Is(err, thole.ErrNoConfig) && strings.Contains(err.Error(), absent)
		})
	}
	testkit.Equal(t, "in a cluster", thole.InCluster(), false)
}

func TestPingTellsFailuresApart(t *testing.T) {
	t.Parallel()
	listener := testkit.Must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))
	testkit.Check(t, listener.Close())
	classes := []error{thole.ErrUnreachable, thole.ErrTLS, thole.ErrUnauthorized}
	for name, c := range map[string]struct {
		spoil func(*rest.Config)
		want  error
	}{
		"fine":           {func(*rest.Config) {}, nil},
		"refused":        {func(c *rest.Config) { c.Host = "https://" + listener.Addr().String() }, thole.ErrUnreachable},
		"unknown CA":     {func(c *rest.Config) { c.CAData, c.CAFile = nil, "" }, thole.ErrTLS},
		"wrong name":     {func(c *rest.Config) { c.ServerName = "other.invalid" }, thole.ErrTLS},
		"bad token":      {func(c *rest.Config) { *c = *rest.AnonymousClientConfig(c); c.BearerToken = "expired" }, thole.ErrUnauthorized},
		"no credentials": {func(c *rest.Config) { *c = *rest.AnonymousClientConfig(c) }, thole.ErrUnauthorized},
		"failing plugin": {func(c *rest.Config) { *c = *rest.AnonymousClientConfig(c); c.ExecProvider = plugin("false") }, thole.ErrUnauthorized},
	} {
		config := sandboxtest.RESTConfig(t)
		c.spoil(config)
		err := testkit.Must(thole.Connect(thole.Config{REST: config})).Ping(ctx)
		for _, class := range classes {
			testkit.Equal(t, fmt.Sprintf("%s: %v is %v", name, err, class), errors.Is(err, class), errors.Is(class, c.want))
		}
		if (err == nil) != (c.want == nil) || err != nil && !strings.Contains(err.Error(), config.Host) {
			t.Errorf("%s: got %v, which should name %s", name, err, config.Host)
		}
	}
}

func plugin(command string, args ...string) *clientcmdapi.ExecConfig {
	return &clientcmdapi.ExecConfig{APIVersion: "client.authentication.k8s.io/v1", Command: command, Args: args, InteractiveMode: clientcmdapi.NeverExecInteractiveMode}
}

func accountToken(c *thole.Client) string {
	request := &authenticationv1.TokenRequest{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	return testkit.Must(thole.Subresource[authenticationv1.TokenRequest](thole.For[corev1.ServiceAccount](c), "token").Create(ctx, request)).Status.Token
}

func whoAmI(c *thole.Client) string {
	return testkit.Must(thole.For[authenticationv1.SelfSubjectReview](c).Create(ctx, &authenticationv1.SelfSubjectReview{})).Status.UserInfo.Username
}

func TestRotatedCredentialsAreUsedAtOnce(t *testing.T) {
	t.Parallel()
	admin := sandboxtest.Client(t)
	for name, source := range map[string]struct {
		format string
		use    func(c *rest.Config, file string)
	}{
		"token file": {"%s", func(c *rest.Config, file string) { c.BearerTokenFile = file }},
		"exec plugin": {
			`{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":%q}}`,
			func(c *rest.Config, file string) { c.ExecProvider = plugin("cat", file) },
		},
	} {
		file := writeFile(t, fmt.Sprintf(source.format, "revoked"))
		config := rest.AnonymousClientConfig(sandboxtest.RESTConfig(t))
		source.use(config, file)
		c := testkit.Must(thole.Connect(thole.Config{REST: config}))
		failsWith(t, c.Ping(ctx), is(thole.ErrUnauthorized))
		testkit.Check(t, os.WriteFile(file, fmt.Appendf(nil, source.format, accountToken(admin)), 0o600))
		testkit.Equal(t, name, whoAmI(c), "system:serviceaccount:"+admin.Namespace()+":default")
	}
}

func TestOIDCProviderSendsItsToken(t *testing.T) {
	t.Parallel()
	admin := sandboxtest.Client(t)
	path := sandboxtest.Kubeconfig(t)
	config := testkit.Must(clientcmd.LoadFromFile(path))
	// An account's token is a JWT that has not expired, so the issuer is never asked.
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{
		Name: "oidc", Config: map[string]string{"idp-issuer-url": "https://127.0.0.1:1", "client-id": "thole", "id-token": accountToken(admin)},
	}}
	testkit.Check(t, clientcmd.WriteToFile(*config, path))
	testkit.Equal(t, "user", whoAmI(testkit.Must(thole.Connect(thole.Config{Kubeconfig: path}))), "system:serviceaccount:"+admin.Namespace()+":default")
}

func TestConnectSendsNothing(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	thole.For[corev1.Pod](c).In("a").Status()
	testkit.Equal(t, "requests", p.Count(), 0)
}

func TestVersionAndSchemas(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	testkit.Equal(t, "major version", testkit.Must(c.Version(ctx)).Major, "1")
	for want, document := range map[string][]byte{
		`"swagger":"2.0"`:               testkit.Must(c.OpenAPIV2(ctx)),
		"io.k8s.api.core.v1.Pod":        testkit.Must(c.OpenAPIV3(ctx, schema.GroupVersion{Version: "v1"})),
		"io.k8s.api.apps.v1.Deployment": testkit.Must(c.OpenAPIV3(ctx, schema.GroupVersion{Group: "apps", Version: "v1"})),
	} {
		testkit.Equal(t, want, strings.Contains(string(document), want), true)
	}
}

// warnings collects what a client warns of.
type warnings struct {
	sync.Mutex
	all []thole.Warning
}

func (w *warnings) add(warning thole.Warning) {
	w.Lock()
	defer w.Unlock()
	w.all = append(w.all, warning)
}

func TestTheServersWarningsReachTheCaller(t *testing.T) {
	t.Parallel()
	var got warnings
	c, _ := proxied(t, thole.Config{Warn: got.add})
	testkit.Must(thole.ForKind[ownPod](c, "widgets.v1beta1.test.thole.dev").Create(ctx, &ownPod{metav1.ObjectMeta{Name: "old"}}))
	testkit.Equal(t, "warnings", fmt.Sprint(got.all), fmt.Sprint([]thole.Warning{{Text: "widgets v1beta1 is going away", Kind: "Widget", Namespace: c.Namespace(), Name: "old"}}))
}

func TestRequestsAreTraced(t *testing.T) {
	t.Parallel()
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	c, p := proxied(t, thole.Config{TracerProvider: provider})
	testkit.Check(t, c.ReloadKinds(ctx))
	traced, parent := provider.Tracer("test").Start(ctx, "parent")
	_, err := thole.For[corev1.Secret](c).Apply(traced, map[string]any{"metadata": map[string]any{"name": "a"}, "data": map[string]any{"pin": 90817263}})
	failsWith(t, err, func(err error) bool { return err != nil })

	span := recorder.Ended()[len(recorder.Ended())-1]
	testkit.Equal(t, "name", span.Name(), "apply secrets")
	testkit.Equal(t, "parent", span.Parent().SpanID(), parent.SpanContext().SpanID())
	testkit.Equal(t, "the value is in the span", strings.Contains(fmt.Sprint(span.Attributes(), span.Status(), span.Events()), "90817263"), false)
	testkit.Equal(t, "the trace reaches the server", strings.Contains(p.Requests(faultproxy.Writes)[0].Header.Get("Traceparent"), parent.SpanContext().TraceID().String()), true)
}

func TestErrorsAndWarningsHoldNoSecretValue(t *testing.T) {
	t.Parallel()
	secrets := thole.For[corev1.Secret](sandboxtest.Client(t))
	testkit.Must(secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "db"}, StringData: map[string]string{"old": "stored-s3cret"}}))
	errOf := func(_ any, err error) error { return err }
	for _, err := range []error{
		errOf(secrets.Apply(ctx, map[string]any{"metadata": map[string]any{"name": "db"}, "stringData": map[string]any{"pin": 90817263}})),
		errOf(secrets.Patch(ctx, "db", "application/merge-patch+json", []byte(`{"stringData":{"pin":90817263}}`))),
		errOf(secrets.Patch(ctx, "db", "application/strategic-merge-patch+json", []byte(`{"data":{"new":"not base64 s3cret"}}`))),
		errOf(secrets.Patch(ctx, "db", "application/json-patch+json", []byte(`[{"op":"add","path":"/data/pin","value":90817263}]`))),
	} {
		if err == nil {
			t.Fatal("a bad Secret was accepted")
		}
		for _, value := range []string{"90817263", "s3cret", base64.StdEncoding.EncodeToString([]byte("stored-s3cret"))} {
			testkit.Equal(t, value+" in "+err.Error(), strings.Contains(err.Error(), value), false)
		}
	}
}

func TestAStalledRequestEnds(t *testing.T) {
	t.Parallel()
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	p.Inject(faultproxy.Stall())
	config := p.RESTConfig()
	config.Timeout = 300 * time.Millisecond
	failsWith(t, testkit.Must(thole.Connect(thole.Config{REST: config})).Ping(ctx), is(thole.ErrUnreachable))

	short, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_, err := thole.For[corev1.Pod](testkit.Must(thole.Connect(thole.Config{REST: p.RESTConfig()}))).Get(short, "a")
	failsWith(t, err, is(context.DeadlineExceeded))
}
