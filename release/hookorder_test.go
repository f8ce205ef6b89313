package release_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

// randomHooks returns a chart with one ordinary object, and hooks whose names say what they are. Some share a name or a weight.
func randomHooks(random *rand.Rand) map[string]string {
	some := func(chance float64, words ...string) string {
		return strings.Join(slices.DeleteFunc(words, func(string) bool { return random.Float64() > chance }), ",")
	}
	files := map[string]string{"templates/object.yaml": configMap("object", ".Values.step")}
	for range 4 + random.IntN(4) {
		events := some(0.4, "pre-install", "post-install", "pre-upgrade", "post-upgrade", "pre-rollback", "post-rollback", "pre-delete", "post-delete")
		annotations := map[string]string{"helm.sh/hook": cmp.Or(events, "test")}
		if random.IntN(3) > 0 {
			annotations["helm.sh/hook-weight"] = fmt.Sprint([]int{-10, -1, 0, 2, 10}[random.IntN(5)])
		}
		if policies := some(0.5, "before-hook-creation", "hook-succeeded", "hook-failed"); policies != "" {
			annotations["helm.sh/hook-delete-policy"] = policies
		}
		kind, rest := "ConfigMap", ""
		switch random.IntN(4) {
		case 0:
			kind = "Secret"
		case 1, 2:
			kind, rest = "Pod", ", spec: {restartPolicy: Never, containers: [{name: a, image: registry.invalid/a}]}"
		}
		name := fmt.Sprintf("hook-%c", 'a'+random.IntN(6))
		files["templates/"+kind+name+".yaml"] = fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s, annotations: %s}%s}",
			kind, name, testkit.Must(json.Marshal(annotations)), rest)
	}
	return files
}

var steps = []string{"install", "upgrade", "upgrade again", "rollback", "uninstall"}

// failingPod returns for each step the name of a pod that is to fail. It picks one step, and a pod that runs in it.
func failingPod(random *rand.Rand, files map[string]string) []string {
	failing := make([]string, len(steps))
	for _, step := range random.Perm(len(steps)) {
		event := []string{"-install", "-upgrade", "-upgrade", "-rollback", "-delete"}[step]
		for _, name := range slices.Sorted(maps.Keys(files)) {
			if pod, isPod := strings.CutPrefix(name, "templates/Pod"); isPod && strings.Contains(strings.ReplaceAll(files[name], "hook-delete", ""), event) {
				failing[step] = strings.TrimSuffix(pod, ".yaml")
			}
		}
		if failing[step] != "" {
			break
		}
	}
	return failing
}

// nameIn returns the name of the object that a request is about, also if it creates one.
func nameIn(r faultproxy.Request) string {
	var body struct{ Metadata struct{ Name string } }
	_ = json.Unmarshal(r.Body, &body)
	return cmp.Or(r.Name, body.Metadata.Name)
}

// hookSteps takes a release through its life, and returns for each step what it created and deleted, and whether it failed.
// In each step, one pod may fail. An install that fails is the last step.
func hookSteps(s *scene, failing []string, take func(step string) error) (log [][]string) {
	var fails atomic.Value
	s.proxy.Inject(faultproxy.After(func(r faultproxy.Request) {
		if r.Status == http.StatusCreated {
			phase := map[bool]string{true: "Failed", false: "Succeeded"}[nameIn(r) == fails.Load()]
			if _, err := s.kind("pods").Status().Patch(s.Context(), nameIn(r), types.MergePatchType, []byte(`{"status": {"phase": "`+phase+`"}}`)); err != nil {
				s.Error(err)
			}
		}
	}), faultproxy.Resource("pods"), faultproxy.Writes)

	for i, step := range steps {
		fails.Store(failing[i])
		s.proxy.Forget()
		err := take(step)
		var done []string
		for _, r := range s.proxy.Requests(faultproxy.Writes) {
			name := nameIn(r)
			switch {
			case !strings.HasPrefix(name, "hook-") && name != "object" || r.Status >= 300:
			case r.Verb == "delete":
				done = append(done, "delete "+r.Resource+"/"+name)
			case r.Status == http.StatusCreated || name == "object":
				done = append(done, "write "+r.Resource+"/"+name)
			}
		}
		log = append(log, append(slices.Compact(done), fmt.Sprintf("%s failed: %t", step, err != nil)))
		if err != nil && step == "install" {
			break
		}
	}
	return log
}

// withoutLeftovers takes out of thole's uninstall the last deletion of each hook that Helm leaves behind.
func withoutLeftovers(thole, helm []string) (kept []string) {
	last := func(log []string, object string) int {
		for i, line := range slices.Backward(log) {
			if strings.HasSuffix(line, " "+object) {
				return i
			}
		}
		return -1
	}
	for i, line := range thole {
		object, deleted := strings.CutPrefix(line, "delete ")
		if at := last(helm, object); !deleted || i != last(thole, object) || at >= 0 && helm[at] == line {
			kept = append(kept, line)
		}
	}
	return kept
}

func TestHooksComeAndGoInHelmsOrder(t *testing.T) {
	t.Parallel()
	helm := testkit.Peer(t, "helm")
	for seed := range uint64(testkit.Size(t, "THOLE_HOOK_MIXES", 4)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			files, failing := randomHooks(random), make([]string, len(steps))
			if seed%2 == 1 {
				failing = failingPod(random, files)
			}
			var want, got [][]string
			t.Run("helm", func(t *testing.T) {
				s := newScene(t, files)
				want = hookSteps(s, failing, func(step string) error {
					args := map[string][]string{"rollback": {"rollback", "app", "1"}, "uninstall": {"uninstall", "app"}}[step]
					if args == nil {
						args = []string{strings.Fields(step)[0], "app", s.dir, "--set", "step=" + step}
					}
					_, err := s.tryHelm(helm, append(args, "--timeout=1m")...)
					return err
				})
			})
			t.Run("thole", func(t *testing.T) {
				s := newScene(t, files)
				got = hookSteps(s, failing, func(step string) (err error) {
					switch step {
					case "rollback":
						_, err = apply.Rollback(t.Context(), s.client, "app", 1, apply.Options{})
					case "uninstall":
						_, err = apply.DeleteSet(t.Context(), s.client, "app", apply.DeleteOptions{})
					default:
						_, err = s.try(values("step: " + step))
					}
					return err
				})
			})
			for i := range min(len(want), len(got)) {
				if slices.Contains(want[i], "uninstall failed: false") {
					got[i] = withoutLeftovers(got[i], want[i])
				}
				if !slices.Equal(got[i], want[i]) {
					t.Fatalf("thole: %q\nHelm:  %q\nwith the failing pods %q, of:\n%s", got[i], want[i], failing, strings.Join(slices.Sorted(maps.Values(files)), "\n"))
				}
			}
		})
	}
}
