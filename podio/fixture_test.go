package podio_test

import (
	"bytes"
	"context"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/testnode"
	"github.com/thole-dev/thole/podio"
)

const logSize = 4 << 20

// long asks for the steps that take too long for every run.
var long = os.Getenv("THOLE_LONG") != ""

func TestMain(m *testing.M) {
	// The tests mostly wait for containers. The command line still overrides this.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	os.Exit(testnode.Main(m, testnode.Options{LogSize: logSize}))
}

// A fixture is a namespace on the real node.
type fixture struct {
	*testing.T
	ctx    context.Context
	node   *testnode.Node
	direct *thole.Client
	proxy  *faultproxy.Proxy
	client *thole.Client // through proxy
}

func parallel(t *testing.T) *fixture {
	t.Parallel()
	return serial(t)
}

func serial(t *testing.T) *fixture {
	f := &fixture{T: t, node: testnode.Get(t)}
	var cancel func()
	f.ctx, cancel = context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	f.direct = f.node.Client(t)
	f.proxy = faultproxy.Start(t, f.node.RESTConfig())
	f.client = f.connect(f.proxy.RESTConfig())
	return f
}

func (f *fixture) connect(config *rest.Config) *thole.Client {
	c, err := thole.Connect(thole.Config{REST: config, Namespace: f.direct.Namespace()})
	testkit.Check(f, err)
	return c
}

// limited returns a client whose user has only these rights on the core group.
func (f *fixture) limited(verbs []string, resources ...string) *thole.Client {
	meta := metav1.ObjectMeta{Name: "limited"}
	create(f, &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Verbs: verbs, Resources: resources}}})
	create(f, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "limited"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "limited"}},
	})
	config := f.node.RESTConfig()
	config.Impersonate.UserName = "limited"
	c := f.connect(config)
	testkit.Eventually(f, "the role holds", func() bool {
		_, err := thole.For[corev1.Pod](c).Get(f.ctx, "none")
		return strings.Contains(err.Error(), "not found")
	})
	return c
}

func create[T any](f *fixture, object *T) *T {
	f.Helper()
	created, err := thole.For[T](f.direct).Create(f.ctx, object)
	testkit.Check(f, err)
	return created
}

// container runs a script, in which "await NAME" blocks until fixture.signal.
func container(name, script string) corev1.Container {
	return corev1.Container{
		Name: name, Image: testnode.Busybox,
		Command:      []string{"sh", "-c", "await() { until [ -e /state/$1 ]; do sleep 0.1; done; }\n" + script},
		VolumeMounts: []corev1.VolumeMount{{Name: "state", MountPath: "/state"}},
	}
}

func newPod(name, script string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "test"}},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{container("main", script)},
			Volumes:                       []corev1.Volume{{Name: "state"}},
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
		},
	}
}

func (f *fixture) awaitPod(name string, holds func(*corev1.Pod) bool) {
	f.Helper()
	testkit.Eventually(f, "pod "+name+" is as wanted", func() bool {
		time.Sleep(80 * time.Millisecond)
		pod, err := thole.For[corev1.Pod](f.direct).Get(f.ctx, name)
		return err == nil && holds(pod)
	})
}

// run creates a pod and waits until it has started.
func (f *fixture) run(pod *corev1.Pod) podio.Target {
	f.Helper()
	create(f, pod)
	f.awaitPod(pod.Name, func(p *corev1.Pod) bool { return p.Status.Phase != corev1.PodPending })
	return podio.Pod(pod.Name)
}

func (f *fixture) shell(pod, script string) string {
	f.Helper()
	var out bytes.Buffer
	testkit.Check(f, podio.Exec(f.ctx, f.direct, podio.Pod(pod), podio.ExecOptions{Command: []string{"sh", "-c", script}, Stdout: &out, Stderr: &out}))
	return out.String()
}

// signal lets a script go on. The container may exit before touch does.
func (f *fixture) signal(pod, name string) {
	f.Helper()
	f.shell(pod, "(sleep 0.2; touch /state/"+name+") >/dev/null 2>&1 &")
}

func isLog(r faultproxy.Request) bool { return r.Subresource == "log" }

func isWebSocket(r faultproxy.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

func isSPDY(r faultproxy.Request) bool { return strings.HasPrefix(r.Header.Get("Upgrade"), "SPDY") }
