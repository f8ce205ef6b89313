package apply_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m, sandboxtest.SkipIfShort())) }

// scene is one test's namespace. Runs go through the proxy, and all else around it.
// In every text that it is given, $NS stands for the namespace.
type scene struct {
	*testing.T
	ns     string
	admin  *thole.Client
	client *thole.Client
	proxy  *faultproxy.Proxy
}

func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	s := &scene{T: t, ns: sandboxtest.Namespace(t), admin: sandboxtest.Client(t), proxy: faultproxy.Start(t, sandboxtest.RESTConfig(t))}
	s.reconnect(thole.Config{})
	return s
}

// reconnect gives the runs a client that knows nothing yet, as a new process has.
func (s *scene) reconnect(config thole.Config) {
	s.Helper()
	if config.REST == nil {
		config.REST = s.proxy.RESTConfig()
	}
	config.Namespace = s.ns
	var err error
	s.client, err = thole.Connect(config)
	s.must(err)
}

// becomeNamespaceAdmin leaves the runs with rights in the namespace and nowhere else.
func (s *scene) becomeNamespaceAdmin() {
	s.Helper()
	s.create("", `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: deployer},
	  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}, subjects: [{kind: User, name: $NS}]}`)
	config := sandboxtest.RESTConfig(s.T)
	config.Impersonate.UserName = s.ns
	s.proxy = faultproxy.Start(s.T, config)
	s.reconnect(thole.Config{})
	s.eventually("the role holds", func() bool {
		_, err := thole.ForKind[unstructured.Unstructured](s.client, "deployments").List(s.Context())
		return err == nil
	})
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) expand(text string) string { return strings.ReplaceAll(text, "$NS", s.ns) }

func (s *scene) load(documents ...string) []manifest.Object {
	s.Helper()
	text := strings.ReplaceAll(s.expand("---\n"+strings.Join(documents, "\n---\n")), "\t", " ")
	objects, err := manifest.Load(strings.NewReader(text))
	s.must(err)
	return objects
}

// asSet is what most tests run with.
func asSet(changes ...func(*apply.Options)) apply.Options {
	o := apply.Options{Set: "app", Prune: true, Timeout: 2 * time.Minute}
	for _, change := range changes {
		change(&o)
	}
	return o
}

func forcing(o *apply.Options)    { o.Force = apply.ForceAlways }
func recreating(o *apply.Options) { o.Recreate = apply.RecreateOnChange }
func losingData(o *apply.Options) { o.AllowDataLoss = true }

func (s *scene) try(o apply.Options, documents ...string) (*apply.Result, error) {
	s.Helper()
	s.proxy.Forget()
	return apply.Run(s.Context(), s.client, s.load(documents...), o)
}

func (s *scene) run(o apply.Options, documents ...string) *apply.Result {
	s.Helper()
	result, err := s.try(o, documents...)
	s.must(err)
	return result
}

// planAndRun also checks that the plan wrote nothing and foretold the run.
func (s *scene) planAndRun(o apply.Options, documents ...string) *apply.Result {
	s.Helper()
	plan := s.plan(o, documents...)
	result := s.run(o, documents...)
	if planned, did := actionsOf(&plan.Result), actionsOf(result); !slices.Equal(planned, did) {
		s.Fatalf("the plan said %q, and the run did %q", planned, did)
	}
	return result
}

func (s *scene) plan(o apply.Options, documents ...string) *apply.Plan {
	s.Helper()
	s.proxy.Forget()
	plan, err := apply.NewPlan(s.Context(), s.client, s.load(documents...), o)
	s.must(err)
	s.wroteNothing()
	return plan
}

// refused checks that the plan and the run both fail, with all the words.
func (s *scene) refused(o apply.Options, words []string, documents ...string) {
	s.Helper()
	_ = s.refusal(o, words, documents...)
}

// refusal does so too, and returns the run's error.
func (s *scene) refusal(o apply.Options, words []string, documents ...string) error {
	s.Helper()
	_, planned := apply.NewPlan(s.Context(), s.client, s.load(documents...), o)
	_, err := s.try(o, documents...)
	for _, err := range []error{planned, err} {
		if err == nil {
			s.Fatalf("got no error, want one that says %q", words)
		}
		s.says(err.Error(), words...)
	}
	return err
}

func (s *scene) says(text string, words ...string) {
	s.Helper()
	for _, word := range words {
		if !strings.Contains(text, s.expand(word)) {
			s.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
}

func (s *scene) is(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got the error %v, want %v", err, want)
	}
}

func (s *scene) wroteNothing() {
	s.Helper()
	for _, r := range s.proxy.Requests(faultproxy.Writes) {
		if r.Status < 400 {
			s.Errorf("wrote: %s %s", r.Verb, r.Path)
		}
	}
}

func actionsOf(result *apply.Result) []string {
	var actions []string
	for _, c := range result.Changes {
		actions = append(actions, strings.ToLower(c.Kind)+"/"+c.Name+" "+string(c.Action))
	}
	return actions
}

// did checks the whole result, in order, against lines such as "configmap/a created".
func (s *scene) did(result *apply.Result, want ...string) {
	s.Helper()
	if got := actionsOf(result); strings.Join(got, "\n") != s.expand(strings.Join(want, "\n")) {
		for _, c := range result.Changes {
			s.Logf("%s: %s %v", c.ID, c.Note, c.Err)
		}
		s.Fatalf("got %q, want %q", got, want)
	}
}

func (s *scene) resource(kindName string) (thole.Resource[unstructured.Unstructured], string) {
	kind, name, _ := strings.Cut(s.expand(kindName), "/")
	name, namespace, elsewhere := strings.Cut(name, " in ")
	r := thole.ForKind[unstructured.Unstructured](s.admin, kind)
	if elsewhere {
		r = r.In(namespace)
	}
	return r, name
}

// get returns nil for an absent object. It takes "kind/name", or "kind/name in namespace".
func (s *scene) get(kindName string) *unstructured.Unstructured {
	s.Helper()
	r, name := s.resource(kindName)
	u, err := r.Get(s.Context(), name)
	if apierrors.IsNotFound(err) || errors.Is(err, thole.ErrUnknownKind) {
		return nil
	}
	s.must(err)
	return u
}

// uid is empty for an object that is gone or going.
func (s *scene) uid(kindName string) types.UID {
	s.Helper()
	if u := s.get(kindName); u != nil && u.GetDeletionTimestamp() == nil {
		return u.GetUID()
	}
	return ""
}

func (s *scene) exists(want bool, kindNames ...string) {
	s.Helper()
	for _, kindName := range kindNames {
		if got := s.uid(kindName) != ""; got != want {
			s.Fatalf("%s exists: %v, want %v", kindName, got, want)
		}
	}
}

// has checks the printed form of the value at a dotted path, where a number picks a list's item.
func (s *scene) has(kindName, path, want string) {
	s.Helper()
	s.exists(true, kindName)
	var value any = s.get(kindName).Object
	for key := range strings.SplitSeq(path, ".") {
		m, _ := value.(map[string]any)
		if list, ok := value.([]any); ok {
			value = list[key[0]-'0']
		} else {
			value = m[key]
		}
	}
	if got := fmt.Sprint(value); got != want {
		s.Fatalf("%s: %s is %s, want %s", kindName, path, got, want)
	}
}

func (s *scene) handle(u *unstructured.Unstructured) thole.Resource[unstructured.Unstructured] {
	s.Helper()
	_, err := s.admin.WaitForKind(s.Context(), u.GroupVersionKind())
	s.must(err)
	r := thole.ForGVK[unstructured.Unstructured](s.admin, u.GroupVersionKind())
	if u.GetNamespace() != "" {
		r = r.In(u.GetNamespace())
	}
	return r
}

// create makes objects as a manager that does not apply.
func (s *scene) create(manager string, documents ...string) {
	s.Helper()
	if manager == "" {
		manager = "someone"
	}
	for _, o := range s.load(documents...) {
		_, err := s.handle(o.Unstructured).Create(s.Context(), o.Unstructured, thole.FieldManager(manager))
		s.must(err)
	}
}

func (s *scene) applyAs(manager string, documents ...string) {
	s.Helper()
	for _, o := range s.load(documents...) {
		_, err := s.handle(o.Unstructured).Apply(s.Context(), o.Unstructured, thole.FieldManager(manager), thole.Force())
		s.must(err)
	}
}

// patch sends a JSON patch if the text is a list, and a merge patch otherwise.
func (s *scene) patch(manager, kindName, text string) {
	s.Helper()
	r, name := s.resource(kindName)
	kind := types.MergePatchType
	if strings.HasPrefix(text, "[") {
		kind = types.JSONPatchType
	}
	_, err := r.Patch(s.Context(), name, kind, []byte(s.expand(text)), thole.FieldManager(manager))
	s.must(err)
}

func (s *scene) scale(manager, kindName string, replicas int32) {
	s.Helper()
	r, name := s.resource(kindName)
	_, err := r.SetScale(s.Context(), name, replicas, thole.FieldManager(manager))
	s.must(err)
}

func (s *scene) remove(kindName string) {
	s.Helper()
	r, name := s.resource(kindName)
	s.must(r.Delete(s.Context(), name))
}

func (s *scene) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}
