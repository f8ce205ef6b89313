package apply_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// subject is a kind of object. Each «a|b» in its template is a choice, and the edits are patches that others may make.
type subject struct {
	object, template string
	edits            []string
}

func subjects() []subject {
	const container = "/spec/template/spec/containers/0"
	add := func(path, value string) string { return `[{"op":"add","path":"` + path + `","value":` + value + `}]` }
	pod := `«|serviceAccountName: a,|serviceAccountName: b,|serviceAccount: c,» «|securityContext: {runAsUser: 1},|securityContext: {},» «|nodeSelector: {a: b},|nodeSelector: {},»
	  «|initContainers: [{name: one, image: a:1}, {name: two, image: a:1}],|initContainers: [{name: two, image: a:1}, {name: one, image: a:2}],»
	  «|volumes: [{name: v}],|volumes: [{name: v, emptyDir: {medium: Memory}}],|volumes: [{name: v, emptyDir: {}}],|volumes: [{name: v, secret: {secretName: s}}],»
	  containers: [{«|args: [a],|args: [],|args: null,» «|resources: {},|resources: {limits: {cpu: 0.5}},|resources: {requests: {cpu: 1m}},»
	    «|env: [],|env: [{name: A, value: a}],|env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}],|env: [{name: A, value: a}, {name: B}, {name: A, value: b}],»
	    «|ports: [{containerPort: 80, name: a}],|ports: [{containerPort: 80, name: a}, {containerPort: 80, name: b}],|ports: [{containerPort: 81, name: a}],»
	    «|livenessProbe: {tcpSocket: {port: 80}},|livenessProbe: {httpGet: {port: 80}},» name: app, image: "a:«1|2»"}]`
	return []subject{
		{"deployment/a", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: a«|, labels: {a: b}|, labels: {}»}, spec: {replicas: 0,
		  «|strategy: {type: Recreate},|strategy: {},|strategy: {rollingUpdate: {maxSurge: 2}},» selector: {matchLabels: {app: a}},
		  template: {metadata: {labels: {app: a}}, spec: {` + pod + `}}}}`, []string{
			add(container+"/env", `[{"name":"A","value":"edited"}]`), add(container+"/env/-", `{"name":"THEIRS"}`), add(container+"/image", `"b:1"`),
			add(container+"/ports/0/containerPort", "82"), add(container+"/livenessProbe/initialDelaySeconds", "5"), add(container+"/args", `["x"]`),
			add(container+"/resources", `{"limits":{"memory":"1Gi"}}`), add("/spec/strategy/rollingUpdate/maxUnavailable", "3"), add("/metadata/labels", `{"theirs":"x"}`),
			`[{"op":"move","from":"/spec/template/spec/initContainers/0","path":"/spec/template/spec/initContainers/1"}]`, `[{"op":"remove","path":"/spec/template/spec/volumes"}]`,
		}},
		{"cronjob/a", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {suspend: true, schedule: "@daily", «|timeZone: UTC,»
		  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, ` + pod + `}}}}}}`, []string{
			add("/spec/jobTemplate"+container+"/env", `[{"name":"A","value":"edited"}]`), add("/spec/schedule", `"@weekly"`),
		}},
		{"service/a", serviceDoc("a", `«|clusterIP: None,|type: NodePort,|type: ClusterIP,» «|sessionAffinity: ClientIP,» «|ipFamilyPolicy: PreferDualStack,»
		  selector: {app: «a|b»}, ports: [«{name: a, port: 80}|{name: a, port: 81}|{name: a, port: 80, targetPort: web}, {name: b, port: 80, protocol: UDP}»]`), []string{
			add("/spec/ports/0/port", "82"), add("/spec/ports/-", `{"name":"theirs","port":90}`), add("/spec/selector/more", `"x"`),
		}},
		{"secret/a", secretDoc("a", `«type: Opaque|stringData: {a: x}|stringData: {a: z, b: x}|data: {b: eA==}|data: {}»`), []string{
			add("/data/a", `"eXk="`), add("/data/theirs", `"eXk="`), `[{"op":"remove","path":"/data"}]`,
		}},
		{theWidget, widgetDoc("one", `«|size: 1,|size: 2,|size: null,» «|backup: {days: 7},|backup: {},|backup: null,|backup: {days: null},» «|tags: [a, b],|tags: [b, a],|tags: [],»
		  «|manual: true,|schedule: daily,» «|parts: [{name: a, size: 1}],|parts: [{name: b}, {name: a}],|parts: [],» free: «{}|{a: {b: 1}}|{a: {}}|{a: [1]}|{a: 1}|{a: null}»`), []string{
			add("/spec/size", "9"), add("/spec/backup/theirs", "1"), add("/spec/schedule", `"edited"`), add("/spec/tags/-", `"theirs"`),
			add("/spec/parts/0/name", `"edited"`), add("/spec/free/theirs", "1"), add("/spec/free/a", `{"c":1}`),
		}},
	}
}

const convergingSpec = `x-kubernetes-validations: [{rule: "!(has(self.manual) && has(self.schedule))"}], properties: {size: {type: integer}, manual: {type: boolean},
  schedule: {type: string}, backup: {type: object, properties: {days: {type: integer}, theirs: {type: integer}, keep: {type: integer, default: 3}}},
  tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}, free: {type: object, x-kubernetes-preserve-unknown-fields: true},
  parts: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {type: object, required: [name], properties: {name: {type: string}, size: {type: integer}}}}}`

// Objects go through random manifests, with edits by another manager in between. After each forced apply, the object must
// be what a fresh create makes of the manifest, but for what the server assigns and the other owns. THOLE_CHANGES sets the steps per kind.
func TestEveryChangeEndsAsAFreshCreateWould(t *testing.T) {
	t.Parallel()
	choice := regexp.MustCompile(`«[^»]*»`)
	for seed, subject := range subjects() {
		t.Run(strings.Split(subject.object, "/")[0], func(t *testing.T) {
			s, random := newScene(t), rand.New(rand.NewPCG(uint64(seed), 2))
			s.run(apply.Options{}, widgetDefinitionDoc(convergingSpec))
			story, edited := "", 0
			for range testkit.Size(t, "THOLE_CHANGES", 40) {
				document := choice.ReplaceAllStringFunc(subject.template, func(text string) string {
					options := strings.Split(strings.Trim(text, "«»"), "|")
					return options[random.IntN(len(options))]
				})
				story = story[max(0, strings.LastIndex(story, "\napply ")):] + "\napply " + strings.Join(strings.Fields(document), " ")
				options := asSet(forcing, recreating)
				if _, err := s.try(options, document); err != nil {
					t.Fatalf("%v, after:%s", err, story)
				}
				fresh := s.load(document)[0].Unstructured
				fresh.SetName("fresh")
				created, err := s.handle(fresh).Create(t.Context(), fresh, thole.DryRun())
				s.must(err)
				live := s.get(subject.object)
				if place := differs(live.Object, created.Object, fresh.Object, fieldsOf(live, "other")); place != "" {
					t.Fatalf("%s differs after:%s\nlive:  %s\nfresh: %s", place, story, asJSONText(live.Object["spec"]), asJSONText(created.Object["spec"]))
				}
				if result, err := s.try(options, document); err != nil || result.Modified() || s.proxy.Count(faultproxy.Writes) > 0 {
					t.Fatalf("a second run did %q with %d writes, %v, after:%s\nlive: %s", actionsOf(result), s.proxy.Count(faultproxy.Writes), err, story, asJSONText(live))
				}
				resource, name := s.resource(subject.object)
				if random.IntN(6) == 0 {
					s.remove(subject.object)
					story = ""
				}
				for range random.IntN(4) {
					edit := subject.edits[random.IntN(len(subject.edits))]
					if _, err := resource.Patch(t.Context(), name, types.JSONPatchType, []byte(edit), thole.FieldManager("other")); err == nil {
						story, edited = story+"\nedit "+edit, edited+1
					}
				}
			}
			if edited < 10 {
				t.Errorf("only %d edits were accepted", edited)
			}
		})
	}
}

func fieldsOf(u *unstructured.Unstructured, manager string) (fields map[string]any) {
	for _, e := range u.GetManagedFields() {
		if e.Manager == manager {
			_ = json.Unmarshal(e.FieldsV1.GetRawBytes(), &fields)
		}
	}
	return fields
}

// differs returns the first place where live is not as fresh, or "". It leaves out what the server assigns, and what is theirs and not given in the manifest.
func differs(live, fresh, given any, theirs map[string]any) string {
	assigned := []string{
		"name", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "annotations", "status", "applyset.kubernetes.io/part-of",
		"clusterIP", "clusterIPs", "nodePort",
	}
	switch live := live.(type) {
	case map[string]any:
		fresh, isMap := fresh.(map[string]any)
		given, _ := given.(map[string]any)
		for key := range sets.KeySet(live).Union(sets.KeySet(fresh)) {
			inner, _ := theirs["f:"+key].(map[string]any)
			_, has := live[key]
			_, should := fresh[key]
			if slices.Contains(assigned, key) && live[key] != "None" || inner != nil && given[key] == nil || key == "labels" && !should {
				continue
			}
			if place := differs(live[key], fresh[key], given[key], inner); place != "" || has != should && inner == nil {
				return "." + key + place
			}
		}
		if isMap || theirs != nil {
			return ""
		}
	case []any:
		fresh, _ := fresh.([]any)
		given, _ := given.([]any)
		for i, item := range live {
			inner, same := theirItem(item, theirs), "none left"
			if len(fresh) > 0 {
				same = differs(item, fresh[0], append(given, nil)[0], inner)
				if m, ok := item.(map[string]any); ok && fmt.Sprint(m["name"]) != fmt.Sprint(fresh[0].(map[string]any)["name"]) {
					same = ".name"
				}
			}
			if same == "" {
				fresh, given = fresh[1:], given[min(1, len(given)):]
			} else if inner == nil {
				return fmt.Sprintf("[%d]%s", i, same)
			}
		}
		return strings.Repeat("[missing]", len(fresh))
	}
	if reflect.DeepEqual(live, fresh) {
		return ""
	}
	return " (the value)"
}

func theirItem(item any, theirs map[string]any) map[string]any {
	m, _ := item.(map[string]any)
	for key, node := range theirs {
		var identity map[string]any
		matches := key == "v:"+asJSONText(item) || strings.HasPrefix(key, "k:") && json.Unmarshal([]byte(key[2:]), &identity) == nil
		for name, value := range identity {
			matches = matches && fmt.Sprint(m[name]) == fmt.Sprint(value)
		}
		if matches {
			return node.(map[string]any)
		}
	}
	return nil
}

func TestPullSecretWithoutANameIsNotAddedAgain(t *testing.T) {
	s := newScene(t)
	web := func(spec string) string {
		return strings.Replace(deploymentDoc(spec, ""), "containers:", "imagePullSecrets: [{name: null}], containers:", 1)
	}
	s.run(asSet(), web("replicas: 0,"))
	s.run(asSet(), web("replicas: 0, minReadySeconds: 1,"))
	testkit.Equal(t, "pull secrets", len(nested.Maps(s.get("deployment/web").Object, "spec", "template", "spec", "imagePullSecrets")), 1)
}
