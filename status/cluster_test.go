package status

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m, sandboxtest.SkipIfShort())) }

// lab is a test's namespace: an administrator to arrange things, and a client behind a proxy to wait with.
type lab struct {
	*testing.T
	admin, client *thole.Client
	proxy         *faultproxy.Proxy
}

func newLab(t *testing.T, options ...sandboxtest.Option) *lab {
	t.Parallel()
	l := &lab{T: t, admin: sandboxtest.Client(t, options...), proxy: faultproxy.Start(t, sandboxtest.RESTConfig(t))}
	l.client = l.connect(thole.Config{REST: l.proxy.RESTConfig()})
	return l
}

func (l *lab) connect(config thole.Config) *thole.Client {
	config.Namespace = l.admin.Namespace()
	c, err := thole.Connect(config)
	testkit.Check(l, err)
	return c
}

// as returns a client for a user whom the binding's role gives rights in the namespace alone.
func (l *lab) as(roleKind, role string) *thole.Client {
	user := l.admin.Namespace()
	l.create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: user},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %s, name: %s}, subjects: [{kind: User, name: %s}]}`, roleKind, role, user))
	config := sandboxtest.RESTConfig(l.T)
	config.Impersonate = rest.ImpersonationConfig{UserName: user}
	c := l.connect(thole.Config{REST: config})
	testkit.Eventually(l, "the binding takes effect", func() bool {
		_, err := thole.ForKind[unstructured.Unstructured](c, "serviceaccounts").Get(l.Context(), "default")
		return err == nil
	})
	return c
}

func (l *lab) handle(obj *unstructured.Unstructured) thole.Resource[unstructured.Unstructured] {
	r := thole.ForGVK[unstructured.Unstructured](l.admin, obj.GroupVersionKind())
	if obj.GetNamespace() != "" {
		r = r.In(obj.GetNamespace())
	}
	return r
}

func (l *lab) create(text string) *unstructured.Unstructured {
	l.Helper()
	obj := parse(l, text)
	created, err := l.handle(obj).Create(l.Context(), obj)
	testkit.Check(l, err)
	return created
}

func (l *lab) patch(r thole.Resource[unstructured.Unstructured], name, patch string) *unstructured.Unstructured {
	l.Helper()
	patched, err := r.Patch(l.Context(), name, types.MergePatchType, []byte(patch))
	testkit.Check(l, err)
	return patched
}

// waiting is a Wait that runs beside the test.
type waiting struct {
	lab      *lab
	progress chan Result
	cancel   context.CancelFunc
	done     chan struct{}
	results  []Result
	err      error
}

func (l *lab) start(c *thole.Client, options WaitOptions, targets ...Target) *waiting {
	ctx, cancel := context.WithTimeout(l.Context(), 90*time.Second)
	w := &waiting{lab: l, progress: make(chan Result, 4096), cancel: cancel, done: make(chan struct{})}
	options.Progress = func(_ int, r Result) { w.progress <- r }
	go func() {
		defer close(w.done)
		defer close(w.progress)
		w.results, w.err = Wait(ctx, c, targets, options)
	}()
	l.Cleanup(func() { cancel(); <-w.done })
	return w
}

func (w *waiting) says(text string) {
	w.lab.Helper()
	for r := range w.progress {
		if strings.Contains(r.String(), text) {
			return
		}
	}
	<-w.done
	w.lab.Fatalf("the wait ended without saying %q: %v, %v", text, w.results, w.err)
}

func (w *waiting) succeeds() []Result {
	w.lab.Helper()
	<-w.done
	testkit.Check(w.lab, w.err)
	return w.results
}

func (w *waiting) fails(cause error, text string) []Result {
	w.lab.Helper()
	<-w.done
	if w.err == nil || (cause != nil && !errors.Is(w.err, cause)) || !strings.Contains(w.err.Error(), text) {
		w.lab.Fatalf("got %v, want %v with %q", w.err, cause, text)
	}
	return w.results
}

func byName(obj *unstructured.Unstructured) Target {
	return Target{Kind: obj.GroupVersionKind(), Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// Extra fields of a pod's spec.
const (
	runs        = ""
	fitsNowhere = "nodeSelector: {absent: 'yes'},"
)

func deployment(name, podSpec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {%s containers: [{name: app, image: registry.invalid/app}]}}}}`, name, podSpec)
}

func job(name, spec, podSpec string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s
		template: {spec: {%s restartPolicy: Never, containers: [{name: app, image: registry.invalid/app}]}}}}`, name, spec, podSpec)
}

func configMap(name, metadata string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {%s name: %s}}", metadata, name)
}
