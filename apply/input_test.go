package apply_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func dependsOn(name, on string) string {
	return name + `, annotations: {config.kubernetes.io/depends-on: "` + on + `"}`
}

func TestBadInputIsRefusedBeforeAnyWrite(t *testing.T) {
	s := newScene(t)
	role := `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS, namespace: %s}}`
	for want, documents := range map[string][]string{
		"configmap/twice in $NS: duplicate object: it is also at": {configMapDoc("twice", "a: x"), configMapDoc("twice, namespace: $NS", "a: z")},
		"web in $NS: duplicate":                                   {autoscalerDoc("v1", "Deployment"), autoscalerDoc("v2", "Deployment")},
		"/$NS: duplicate":                                         {fmt.Sprintf(role, "one"), fmt.Sprintf(role, "two")},
		`no kind "Widget"`:                                        {widgetDoc("one", "")},
		`no kind "Widget" in $NS.example/v2`:                      {widgetDefinitionDoc(""), strings.Replace(widgetDoc("one", ""), "/v1", "/v2", 1)},
		`did you mean "ConfigMap"`:                                {`{apiVersion: v1, kind: Configmap, metadata: {name: a}}`},
		"generateName cannot be applied":                          {`{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}`},
		"configmap/a needs configmap/b needs":                     {configMapDoc(dependsOn("a", "/ConfigMap/b"), ""), configMapDoc(dependsOn("b", "/namespaces/$NS/ConfigMap/a"), "")},
		`"web" is neither`:                                        {configMapDoc(dependsOn("a", "web"), "")},
		"thole.dev/yield: field path":                             {configMapDoc(`a, annotations: {thole.dev/yield: "data[a"}`, "")},
		"must be on-change or always":                             {configMapDoc(`a, annotations: {thole.dev/recreate: "true"}`, "")},
		"can only be disabled":                                    {configMapDoc(`a, annotations: {thole.dev/prune: "false"}`, "")},
		"the set's own record":                                    {configMapDoc("thole-set-app", "")},
		"data[pin] is not base64":                                 {secretDoc("a", "data: {pin: plain-text}")},
	} {
		result, err := s.try(asSet(), append([]string{configMapDoc("first", "")}, documents...)...)
		if result != nil || err == nil {
			t.Fatalf("%s: got the result %v and the error %v", want, result, err)
		}
		s.says(err.Error(), want)
		s.wroteNothing()
	}
}

func TestOptionsAreChecked(t *testing.T) {
	s := newScene(t)
	s.refused(apply.Options{Prune: true}, []string{"needs a set"}, configMapDoc("a", ""))
	s.refused(apply.Options{Set: "My App"}, []string{"cannot name a set"}, configMapDoc("a", ""))
	s.refused(apply.Options{Namespace: s.ns}, []string{`is not "$NS"`}, configMapDoc("a, namespace: default", ""))
	_, err := s.try(apply.Options{Set: "app", Namespace: s.ns + "-absent"}, configMapDoc("a, namespace: $NS", ""))
	s.says(fmt.Sprint(err), "neither exists nor is in the input")

	s.reconnect(thole.Config{AllowNamespaces: []string{s.ns}})
	s.is(s.refusal(asSet(), nil, configMapDoc("a", ""), configMapDoc("b, namespace: default", "")), thole.ErrNotAllowed)
	s.wroteNothing()
	s.exists(false, "configmap/a")
}

func TestOrderComesFromNeed(t *testing.T) {
	s := newScene(t)
	const rbac = "apiVersion: rbac.authorization.k8s.io/v1"
	result := s.planAndRun(asSet(func(o *apply.Options) { o.Namespace = s.ns + "-new" }),
		`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $NS}}`,
		widgetDoc("one", "size: 1"),
		`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: runner, containers: [{name: a, image: registry.invalid/a}]}}`,
		podDoc("default-account", "image: registry.invalid/a"),
		`{`+rbac+`, kind: RoleBinding, metadata: {name: b}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}}`,
		`{`+rbac+`, kind: Role, metadata: {name: r}}`,
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}`,
		widgetDefinitionDoc(""), namespaceDoc("$NS-new"))
	s.did(result, "namespace/$NS-new created", "customresourcedefinition/widgets.$NS.example created", "role/r created", "serviceaccount/runner created",
		"rolebinding/b created", "widget/one created", "pod/p created", "pod/default-account created", "validatingwebhookconfiguration/$NS created")
	var sent []string
	for _, r := range s.proxy.Requests(faultproxy.Verb("apply")) {
		sent = append(sent, r.Resource)
	}
	for _, pair := range [][2]string{{"namespaces", "roles"}, {"roles", "rolebindings"}, {"serviceaccounts", "pods"}, {"pods", "validatingwebhookconfigurations"}} {
		if slices.Index(sent, pair[0]) > slices.Index(sent, pair[1]) {
			t.Errorf("%s went after %s: %q", pair[0], pair[1], sent)
		}
	}
	for i, u := range result.Objects() {
		if c := result.Changes[i]; u.GetUID() == "" || u.GetUID() != c.UID || u.GetName() != c.Name {
			t.Errorf("object %d is %s with the UID %q, and its change is %+v", i, u.GetName(), u.GetUID(), c)
		}
	}
}

func TestDependsOnWaitsForReadiness(t *testing.T) {
	s := newScene(t)
	var once sync.Once
	s.run(asSet(func(o *apply.Options) {
		o.Progress = func(e apply.Event) {
			if e.ID.Name == "after" && strings.Contains(e.Reason, "to be ready") {
				once.Do(func() {
					if s.uid("configmap/after") != "" {
						t.Error("applied before its dependency was ready")
					}
					s.patch("someone", "job/first", `{"spec":{"suspend":false}}`)
				})
			}
		}
	}), configMapDoc(dependsOn("after", "batch/namespaces/$NS/Job/first"), ""), jobDoc("first", "suspend: true,", "job"))
	s.has("job/first", "status.succeeded", "1")
	s.exists(true, "configmap/after")
}

func TestFailureStopsOnlyWhatNeedsIt(t *testing.T) {
	s := newScene(t)
	result, err := s.try(asSet(),
		configMapDoc("bad", `"not a key": x`), configMapDoc("good", ""), configMapDoc(dependsOn("follower", "/ConfigMap/bad"), ""),
		deploymentDoc("", "envFrom: [{configMapRef: {name: bad}}],"), workloadDoc("Deployment", "misspelt", "replcas: 3,", ""), serviceDoc("free", "ports: [{port: 80}]"))
	s.did(result, "configmap/bad failed", "configmap/good created", "configmap/follower skipped", "deployment/web skipped", "deployment/misspelt failed", "service/free created")
	s.says(err.Error(), ":2: configmap/bad in $NS", "replcas")
	if failure, _ := errors.AsType[*apply.ObjectError](err); failure.ID.Name != "bad" || !apierrors.IsInvalid(failure) {
		t.Errorf("the first failure is %#v", failure)
	}
	if n := s.proxy.Count(faultproxy.Verb("apply"), faultproxy.Path("misspelt")); n != 1 {
		t.Errorf("a misspelt field was sent %d times", n)
	}
}

func TestWebhookThatIsNotServingIsRetried(t *testing.T) {
	s := newScene(t)
	s.create("", `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $NS}, webhooks: [{
	  name: guard.example.invalid, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: $NS, name: absent}},
	  objectSelector: {matchLabels: {guarded: $NS}}, rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}]}`)
	guarded := configMapDoc("a, labels: {guarded: $NS}", "")
	s.eventually("the webhook is called", func() bool {
		_, err := s.try(apply.Options{DryRun: apply.DryRunServer}, guarded)
		return err != nil
	})
	_, err := s.try(apply.Options{Timeout: 3 * time.Second}, guarded)
	s.is(err, context.DeadlineExceeded)

	// The webhook's own server comes later in the order, and must not be held up.
	told := false
	s.run(asSet(func(o *apply.Options) {
		o.Progress = func(e apply.Event) {
			told = told || strings.Contains(e.Reason, "a webhook is not serving yet")
			if e.ID.Name == "server" && e.Phase == apply.PhaseDone {
				s.remove("validatingwebhookconfiguration/$NS")
			}
		}
	}), guarded, serviceDoc("server", "ports: [{port: 443}]"))
	if !told {
		t.Error("no event said what was awaited")
	}
}

func TestStoppedRunReportsWhatWasDoneAndFreesTheSet(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("old", ""))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	s.proxy.Inject(faultproxy.Before(func(faultproxy.Request) { stop() }), faultproxy.Verb("apply"), faultproxy.Resource("services"))
	s.proxy.Inject(faultproxy.Stall(), faultproxy.Verb("apply"), faultproxy.Resource("services"))
	result, err := apply.Run(ctx, s.client, s.load(configMapDoc("a", ""), serviceDoc("s", "ports: [{port: 80}]")), asSet())
	s.is(err, context.Canceled)
	s.did(result, "configmap/a created", "service/s skipped", "configmap/old skipped")
	if lease := s.get("configmap/thole-set-app").GetAnnotations()["thole.dev/lease"]; lease != "" {
		t.Errorf("the lease is still held: %s", lease)
	}
}

func TestRefusedCredentialsGiveOneError(t *testing.T) {
	s := newScene(t)
	s.run(apply.Options{}, configMapDoc("known", ""))
	s.proxy.Inject(faultproxy.Refuse(http.StatusUnauthorized, 0))
	result, err := s.try(apply.Options{}, configMapDoc("a", ""), configMapDoc("b", ""))
	if s.is(err, thole.ErrUnauthorized); result != nil || strings.Contains(err.Error(), "\n") {
		t.Errorf("got the result %v and the error %q", result, err)
	}
}

func TestInputIsNotChanged(t *testing.T) {
	s := newScene(t)
	documents := []string{
		secretDoc("a, labels: {x: z}, annotations: {x: z}", "stringData: {k: v}"), deploymentDoc("replicas: 1,", ""),
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS, namespace: x}, rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: $NS}}]}}`,
	}
	objects := s.load(documents...)
	for range 2 {
		_, err := apply.Run(t.Context(), s.client, objects, asSet())
		s.must(err)
	}
	for i, fresh := range s.load(documents...) {
		if !reflect.DeepEqual(fresh.Object, objects[i].Object) {
			t.Errorf("changed to %v", objects[i].Object)
		}
	}
}

func TestOwnerControlsObjectsAndRecord(t *testing.T) {
	s := newScene(t)
	s.create("", configMapDoc("owner", ""))
	owner, err := thole.For[corev1.ConfigMap](s.admin).Get(t.Context(), "owner")
	s.must(err)
	owned := asSet(func(o *apply.Options) { o.Owner = owner })
	s.run(owned, serviceDoc("s", "ports: [{port: 80}]"))
	s.has("service/s", "metadata.ownerReferences.0.uid", string(owner.UID))
	s.has("service/s", "metadata.ownerReferences.0.controller", "true")
	s.has("configmap/thole-set-app", "metadata.ownerReferences.0.kind", "ConfigMap")
	s.run(owned, serviceDoc("s", "ports: [{port: 80}]"))
	s.askedNothing()
	s.refused(owned, []string{"can own only objects there"}, configMapDoc("a, namespace: default", ""))
	s.refused(owned, []string{"can own only objects there"}, namespaceDoc("$NS-new"))
}

func TestUnchangedObjectsAreWholeOnlyIfReadBack(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	if u := s.run(asSet(), configMapDoc("a", "")).Objects()[0]; u.GetUID() != s.uid("configmap/a") || u.GetKind() != "ConfigMap" || u.Object["data"] != nil {
		t.Errorf("got %v, want the metadata", u)
	}
	if u := s.run(asSet(func(o *apply.Options) { o.ReadBack = true }), configMapDoc("a", "")).Objects()[0]; u.Object["data"] == nil {
		t.Errorf("got %v, want the whole object", u)
	}
}

func TestSpansNestUnderTheRun(t *testing.T) {
	s := newScene(t)
	spans := tracetest.NewSpanRecorder()
	s.reconnect(thole.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	s.run(asSet(func(o *apply.Options) { o.Wait = true }), configMapDoc("a", ""))
	ended := spans.Ended()
	root, text := ended[len(ended)-1], ""
	for _, span := range ended {
		if span.SpanContext().TraceID() != root.SpanContext().TraceID() {
			t.Errorf("%s is in another trace", span.Name())
		}
		text += span.Name() + " "
		for _, a := range span.Attributes() {
			text += string(a.Key) + "=" + a.Value.String() + " "
		}
	}
	s.says(text, "apply.Run", "apply.observe", "apply.plan", "apply.act", "apply.object", "apply.wait", "thole.action=created", "thole.objects.created=1", "thole.set=$NS/app")
}
