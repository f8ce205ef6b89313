package apply_test

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

// admit has a webhook answer for the writes to a resource in the namespace, and returns what removes it.
// The probe is an object to which the webhook does something that a dry run shows.
func (s *scene) admit(resource string, answer func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse, probe string) (remove func()) {
	s.Helper()
	var calls atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Response = new(answer(review.Request))
		review.Response.UID = review.Request.UID
		calls.Add(1)
		_ = json.NewEncoder(w).Encode(review)
	}))
	s.Cleanup(server.Close)
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	s.create("", fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: $NS}, webhooks: [{
	  name: hook.example.invalid, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Ignore, timeoutSeconds: 30, clientConfig: {url: %q, caBundle: %s},
	  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}, rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [%s]}]}]}`,
		server.URL, authority, resource))
	called := func() bool {
		before := calls.Load()
		_, _ = s.try(apply.Options{DryRun: apply.DryRunServer}, probe)
		return calls.Load() > before
	}
	s.eventually("the webhook is called", called)
	return func() {
		s.remove("mutatingwebhookconfiguration/$NS")
		s.eventually("the webhook is no longer called", func() bool { return !called() })
	}
}

func TestWhatAWebhookChangedIsRepairedOnceItIsGone(t *testing.T) {
	for name, c := range map[string][3]string{
		"a value":              {`{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"mirror.invalid/web"}`, "containers.0.image", "registry.invalid/web:1"},
		"in an atomic map":     {`{"op":"add","path":"/spec/template/spec/nodeSelector/zone","value":"a"}`, "nodeSelector", "map[absent:node]"},
		"in an atomic list":    {`{"op":"add","path":"/spec/template/spec/containers/0/args","value":["a","b"]}`, "containers.0.args", "[a]"},
		"a false that is ours": {`{"op":"add","path":"/spec/template/spec/automountServiceAccountToken","value":null}`, "automountServiceAccountToken", "false"},
	} {
		for _, options := range []apply.Options{asSet(), {}} {
			t.Run(name+" "+options.Set, func(t *testing.T) {
				s := newScene(t)
				web := withPod(deploymentDoc("replicas: 0,", "args: [a],"), "automountServiceAccountToken: false")
				remove := s.admit("deployments", func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
					return admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte("[" + c[0] + "]")}
				}, strings.Replace(web, "name: web", "name: probe", 1))
				s.run(options, web)
				s.settled(options, web)
				remove()
				s.did(s.planAndRun(options, web), "deployment/web updated")
				s.has("deployment/web", "spec.template.spec."+c[1], c[2])
				s.run(options, web)
				s.askedNothing()
			})
		}
	}
}

func TestDriftThatManagedFieldsDoNotShow(t *testing.T) {
	documents := []string{
		configMapDoc("a", ""), secretDoc("a", "stringData: {k: v}"),
		withPod(deploymentDoc("replicas: 0,", ""), "initContainers: [{name: first, image: registry.invalid/a}, {name: second, image: registry.invalid/a}]"),
	}
	hidden := func(object, patch string) func(*scene) {
		return func(s *scene) {
			entries := asJSONText(s.get(object).GetManagedFields())
			s.patch("x", object, patch)
			s.patch("x", object, `{"metadata":{"managedFields":`+entries+`}}`)
		}
	}
	for name, drift := range map[string]func(*scene){
		"reordered init containers": func(s *scene) {
			s.patch("x", "deployment/web", `[{"op":"move","from":"/spec/template/spec/initContainers/0","path":"/spec/template/spec/initContainers/1"}]`)
		},
		"a rewritten value": hidden("configmap/a", `{"data":{"key":"edited"}}`),
		"a rewritten spec":  hidden("deployment/web", `{"spec":{"template":{"spec":{"nodeSelector":{"more":"x"}}}}}`),
		"a rewritten list":  hidden("deployment/web", `{"spec":{"template":{"spec":{"initContainers":null}}}}`),
		"stringData that was given up": func(s *scene) {
			s.applyAs("x", secretDoc("a", "stringData: {k: other}"))
			s.applyAs("x", secretDoc("a", "type: Opaque"))
		},
	} {
		for _, options := range []apply.Options{asSet(), {}} {
			t.Run(name+" "+options.Set, func(t *testing.T) {
				s := newScene(t)
				s.run(options, documents...)
				drift(s)
				if result := s.planAndRun(options, documents...); result.Count(apply.Updated) != 1 {
					t.Errorf("got %q", actionsOf(result))
				}
				s.run(options, documents...)
				s.askedNothing()
			})
		}
	}
}

func TestVerifiedMembersAreNotReadWhole(t *testing.T) {
	s := newScene(t)
	whole := func(r faultproxy.Request) bool {
		return r.Resource != "" && !strings.HasPrefix(r.Name, "thole-set-") && !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
	}
	documents := []string{configMapDoc("a", ""), secretDoc("a", "stringData: {k: v}"), deploymentDoc("", "")}
	s.run(asSet(), documents...)
	s.eventually("its controller has written it", func() bool {
		return s.get("deployment/web").GetAnnotations()["deployment.kubernetes.io/revision"] != ""
	})
	if s.settled(asSet(), documents...); s.proxy.Count(whole) != 0 {
		t.Errorf("%d whole objects were read", s.proxy.Count(whole))
	}
	s.patch("x", "configmap/a", `{"data":{"theirs":"x"}}`)
	if s.settled(asSet(), documents...); s.proxy.Count(whole) != 1 {
		t.Errorf("%d whole objects were read after one has changed", s.proxy.Count(whole))
	}
}

func TestMessagesDoNotDependOnASecretsValues(t *testing.T) {
	s := newScene(t)
	s.admit("secrets", func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		var secret, old corev1.Secret
		_, _ = json.Unmarshal(r.Object.Raw, &secret), json.Unmarshal(r.OldObject.Raw, &old)
		if secret.Labels["deny"] == "always" || secret.Labels["deny"] == "update" && r.Operation == admissionv1.Update {
			return admissionv1.AdmissionResponse{Result: &metav1.Status{Message: fmt.Sprintf("rule 1: the password %s%s is weak", secret.Data["other"], old.Data["other"])}}
		}
		return admissionv1.AdmissionResponse{Allowed: true}
	}, secretDoc("probe", "type: Opaque"))
	var first string
	for _, value := range []string{"zq7-unlike-any-word", "1", "password", "painter"} {
		data := "stringData: {password: first, other: '" + value + "'}"
		s.run(asSet(forcing), secretDoc("db", data))
		message := ""
		for _, document := range []string{
			secretDoc("db, labels: {deny: always}", data), secretDoc("db, labels: {deny: update}", data), secretDoc("db", "type: other, "+data),
			secretDoc("db, labels: {a: not valid}", data), secretDoc("db", "stringdata: {}, "+data),
		} {
			message += s.refusal(asSet(), nil, document).Error() + "\n"
		}
		s.patch("painter", "secret/db", `{"data":{"password":"eHh4"}}`)
		message += s.refusal(asSet(), []string{`data.password is owned by "painter"`}, secretDoc("db", data)).Error()
		s.says(message, "rule 1: the password (hidden) is weak", "its message is hidden", "type is immutable", "a valid label must", "stringdata")
		if first = cmp.Or(first, message); message != first {
			t.Errorf("with the value %q:\n%s\nbut at first:\n%s", value, message, first)
		}
	}
}

func TestWhatAdmissionChangesAtCreationIsNoDrift(t *testing.T) {
	s := newScene(t)
	documents := []string{jobDoc("a", "suspend: true,", "a"), withPod(podDoc("a", "image: registry.invalid/a"), "tolerations: [{key: a}]")}
	remove := s.admit("jobs", func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		patch := map[admissionv1.Operation]string{admissionv1.Create: `{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"mirror.invalid/a"}`}
		return admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte("[" + patch[r.Operation] + "]")}
	}, jobDoc("probe", "", "a"))
	s.run(asSet(), documents...)
	s.settled(asSet(), documents...)
	s.settled(asSet(recreating), documents...)
	s.did(&s.plan(asSet(recreating), documents...).Result, "job/a unchanged", "pod/a unchanged")
	remove()
	s.did(s.planAndRun(asSet(recreating), documents...), "job/a recreated", "pod/a unchanged")
}

func TestValuesIndentedTooFarAreHidden(t *testing.T) {
	s := newScene(t)
	document := secretDoc("a, annotations: {note: rotate the password yearly}, stringData: {k: s3cret}", "stringData: {k: password}")
	diff := s.run(apply.Options{DryRun: apply.DryRunClient}, document).Changes[0].Diff()
	if s.says(diff, "rotate the password yearly"); strings.Contains(diff, "s3cret") {
		t.Errorf("got:\n%s", diff)
	}
}
