package apply_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func TestDiffHasDefaultsAndNoNoise(t *testing.T) {
	s := newScene(t)
	created := s.plan(asSet(), deploymentDoc("", "")).Changes[0]
	s.says(created.Diff(), "@@ -0,0 ", "+  revisionHistoryLimit: 10")
	for _, noise := range []string{"managedFields", "resourceVersion", "uid", "status", "thole", "applyset", "generation"} {
		if strings.Contains(strings.ReplaceAll(created.Diff(), s.ns, ""), noise) {
			t.Errorf("%s is in the diff:\n%s", noise, created.Diff())
		}
	}
	s.run(asSet(), deploymentDoc("", ""), configMapDoc("old", ""))
	plan := s.plan(asSet(), deploymentDoc("", "image: registry.invalid/web:2,"))
	s.says(plan.Changes[0].Diff(), "\n-      - image: registry.invalid/web:1\n+      - image: registry.invalid/web:2\n")
	s.says(plan.Changes[1].Diff(), "-  key: value")
	if created.Local || plan.Changes[0].Local || strings.Count(plan.Changes[0].Diff(), "\n+") != 1 {
		t.Errorf("got %+v:\n%s", plan.Changes[0], plan.Changes[0].Diff())
	}
}

func TestWhatTheServerCannotJudgeYetIsComputedLocally(t *testing.T) {
	s := newScene(t)
	const small, large = "properties: {size: {type: integer}}", "properties: {size: {type: integer}, colour: {type: string}}"
	plan := s.plan(asSet(), configMapDoc("a, namespace: $NS-b", ""), namespaceDoc("$NS-b"), widgetDefinitionDoc(small), widgetDoc("one", "size: 4711"), accountDoc,
		`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: new, containers: [{name: a, image: registry.invalid/a}]}}`)
	for _, c := range plan.Changes {
		if want := c.Kind == "ConfigMap" || c.Kind == "Widget" || c.Kind == "Pod"; c.Local != want || c.Action != apply.Created || c.Diff() == "" {
			t.Errorf("got %+v", c)
		}
	}
	s.refused(apply.Options{}, []string{`"$NS-c" not found`}, configMapDoc("a, namespace: $NS-c", ""))

	s.run(asSet(), widgetDefinitionDoc(small), widgetDoc("one", "size: 1"))
	grown := []string{widgetDefinitionDoc(large), widgetDoc("one", "size: 1, colour: red"), widgetDoc("two", "colour: red")}
	s.says(s.plan(asSet(), grown...).Changes[1].Diff(), "+  colour: red")
	s.planAndRun(asSet(), grown...)

	// A new version of a kind is the same objects.
	next := strings.Replace(grown[0], "versions: [", "versions: [{name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}, ", 1)
	old := s.uid(theWidget)
	s.did(s.planAndRun(asSet(), next, strings.Replace(widgetDoc("one", "size: 2"), "/v1", "/v2", 1), grown[2]),
		"customresourcedefinition/widgets.$NS.example updated", "widget/one updated", "widget/two unchanged")
	if s.uid(theWidget) != old {
		t.Error("the object was replaced")
	}
}

func TestClientDryRunOnlyReads(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), deploymentDoc("minReadySeconds: 1,", ""), configMapDoc("old", ""))
	result := s.run(asSet(func(o *apply.Options) { o.DryRun = apply.DryRunClient }), deploymentDoc("", ""), configMapDoc("new", ""))
	s.askedNothing()
	s.did(result, "configmap/new created", "deployment/web updated", "configmap/old pruned")
	if diff := result.Changes[1].Diff(); strings.Count(diff, "\n-")+strings.Count(diff, "\n+") != 1 {
		t.Errorf("got:\n%s", diff)
	}
}

func TestPlanDeletesOnlyWhatItShowed(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("shown", ""), configMapDoc("swapped", ""))
	plan := s.plan(asSet(), configMapDoc("a", ""))
	s.remove("configmap/swapped")
	s.run(apply.Options{Set: "app"}, configMapDoc("swapped", ""), configMapDoc("later", ""))
	result, err := plan.Run(t.Context())
	s.must(err)
	s.did(result, "configmap/a created", "configmap/later skipped", "configmap/shown pruned", "configmap/swapped skipped")

	plan = s.plan(asSet(recreating), deploymentDoc("", ""))
	s.run(apply.Options{}, withOtherSelector(deploymentDoc("", "")))
	_, err = plan.Run(t.Context())
	s.says(fmt.Sprint(err), "not in the plan")
}

func TestWarningsDoNotQuoteSecrets(t *testing.T) {
	s := newScene(t)
	var warned string
	s.reconnect(thole.Config{Warn: func(w thole.Warning) { warned += w.Text }})
	const admission = "apiVersion: admissionregistration.k8s.io/v1, metadata: {name: $NS}"
	s.create("", `{`+admission+`, kind: ValidatingAdmissionPolicy, spec: {validations: [{expression: "false", messageExpression: "'weak: ' + string(object.data.k)"}],
	  matchConstraints: {objectSelector: {matchLabels: {a: $NS}}, resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]}}}`,
		`{`+admission+`, kind: ValidatingAdmissionPolicyBinding, spec: {policyName: $NS, validationActions: [Warn]}}`)
	s.eventually("the policy warns", func() bool {
		s.plan(apply.Options{}, secretDoc("a, labels: {a: $NS}", "stringData: {k: s3cret}"))
		return warned != ""
	})
	s.says(warned, "weak: (hidden)")
}

func TestSecretValuesAreNeverShown(t *testing.T) {
	s := newScene(t)
	const older, old, fresh = "older-s3cret", "old-s3cret", `new "s3cret"`
	encoded := func(value string) string { return base64.StdEncoding.EncodeToString([]byte(value)) }
	s.create("kubectl-client-side-apply", secretDoc("db", "stringData: {password: "+old+", same: unchanged-s3cret, gone: gone-s3cret}"))
	s.patch("kubectl-client-side-apply", "secret/db", `{"metadata":{"annotations":{
		"kubectl.kubernetes.io/last-applied-configuration":"{\"stringData\":{\"password\":\"`+older+`\"}}","kapp.k14s.io/original":"{\"data\":{\"password\":\"`+encoded(older)+`\"}}"}}}`)
	db := secretDoc("db", "stringData: {password: '"+fresh+"', same: unchanged-s3cret}")
	var shown strings.Builder
	show := func(result *apply.Result, err error) {
		for ; err != nil; err = errors.Unwrap(err) {
			fmt.Fprintf(&shown, "%v %#v\n", err, err)
		}
		for _, c := range result.Changes {
			fmt.Fprintf(&shown, "%+v %v %s %v %v\n", c, c.Object(), c.Diff(), c.Before, c.After)
			if status, ok := errors.AsType[*apierrors.StatusError](c.Err); ok {
				fmt.Fprintf(&shown, "%#v %v\n", status.ErrStatus, status.ErrStatus.Details)
			}
		}
	}
	plan := s.plan(asSet(), db)
	s.says(plan.Changes[0].Diff(), "-  gone:", "-  password:", "+  password:", "\n   same:")
	show(&plan.Result, nil)
	show(s.try(asSet(), db))
	show(s.try(asSet(), db))
	digest := s.get("secret/db").GetAnnotations()["thole.dev/digest"]
	show(&s.plan(asSet(), namespaceDoc("$NS-b"), secretDoc("misspelt, namespace: $NS-b", "stringdata: {a: "+old+"}")).Result, nil)
	show(s.try(asSet(), secretDoc("db", "type: other, stringData: {password: "+old+"}")))

	refusal := fmt.Errorf("denied: %s, %q, %s, %v, was %s", fresh, fresh, encoded(fresh), []byte(fresh), encoded("unchanged-s3cret"))
	s.proxy.Inject(faultproxy.RefuseWith(apierrors.NewBadRequest(refusal.Error())), faultproxy.Verb("apply"))
	show(s.try(asSet(), secretDoc("db", "stringData: {password: '"+fresh+"'}")))
	s.says(shown.String(), "its message is hidden")
	for _, value := range []string{"s3cret", encoded(older), encoded(old), encoded(fresh), encoded("unchanged-s3cret"), strings.Trim(fmt.Sprintf("%d", []byte(fresh)), "[]"), digest} {
		if i := strings.Index(shown.String(), value); i >= 0 {
			t.Errorf("%q was shown, after: %s", value, shown.String()[max(0, i-200):i])
		}
	}
}
