package cli

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// setWorld is a few kinds in a few namespaces, from which inputs are drawn at random.
type setWorld struct {
	client     *thole.Client
	namespaces []string
	random     *rand.Rand
}

var worldKinds = map[string]string{
	"ConfigMap": "v1", "Secret": "v1", "ServiceAccount": "v1", "LimitRange": "v1",
	"Role": "rbac.authorization.k8s.io/v1", "ClusterRole": "rbac.authorization.k8s.io/v1",
}

func newSetWorld(t *testing.T, seed uint64) *setWorld {
	t.Helper()
	c := sandboxtest.Client(t)
	w := &setWorld{c, []string{c.Namespace()}, rand.New(rand.NewPCG(seed, 0))}
	for range 2 {
		made, err := thole.For[corev1.Namespace](c).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "world-"}})
		if err != nil {
			t.Fatal(err)
		}
		w.namespaces = append(w.namespaces, made.Name)
	}
	return w
}

// draw returns a manifest, and each of its objects' edition. Whole kinds and
// namespaces come and go, since those are what the set's record has to track.
func (w *setWorld) draw() (string, map[string]string) {
	var text strings.Builder
	editions := map[string]string{}
	add := func(kind, namespace, name string) {
		if kind == "ClusterRole" {
			namespace, name = "", w.namespaces[0]+name
		}
		key := kind + "/" + namespace + "/" + name
		if editions[key] != "" {
			return
		}
		editions[key] = strconv.Itoa(w.random.IntN(2))
		fmt.Fprintf(&text, "---\n{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: %q, labels: {world: %s, edition: %q}}}\n",
			worldKinds[kind], kind, name, namespace, w.namespaces[0], editions[key])
	}
	add("ConfigMap", w.namespaces[0], "always")
	namespaces := slices.DeleteFunc(slices.Clone(w.namespaces), func(string) bool { return w.random.IntN(3) == 0 })
	for _, kind := range slices.Sorted(maps.Keys(worldKinds)) {
		if w.random.IntN(2) == 0 {
			continue
		}
		for _, namespace := range namespaces {
			add(kind, namespace, "o"+strconv.Itoa(w.random.IntN(2)))
		}
	}
	return text.String(), editions
}

// look finds the objects by a label of the test's own, not by the set's.
func (w *setWorld) look(t *testing.T) (editions map[string]string, uids map[string]types.UID) {
	t.Helper()
	editions, uids = map[string]string{}, map[string]types.UID{}
	for kind := range worldKinds {
		for o, err := range thole.ForKind[metav1.PartialObjectMetadata](w.client, kind).AllNamespaces().All(t.Context(), thole.Labels("world="+w.namespaces[0])) {
			if err != nil {
				t.Fatal(err)
			}
			key := kind + "/" + o.Namespace + "/" + o.Name
			editions[key], uids[key] = o.Labels["edition"], o.UID
		}
	}
	return editions, uids
}

func applyWorld(t *testing.T, kubeconfig, manifest string, flags ...string) *process {
	t.Helper()
	return newProcess(t, kubeconfig, manifest, append([]string{"thole", "apply", "-f", "-", "--applyset", "world", "--prune"}, flags...)...)
}

// THOLE_KILLS sets the number of kills, which four seeds share.
func TestARunKilledAnywhereLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	kills := testkit.Size(t, "THOLE_KILLS", 12)
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w, p := newSetWorld(t, seed), faultproxy.Start(t, sandboxtest.RESTConfig(t))
			direct, proxied := sandboxtest.Kubeconfig(t), p.Kubeconfig(w.namespaces[0])
			for killed := 0; killed < (kills+3)/4; {
				_, before := w.look(t)
				doomedText, doomed := w.draw()
				if w.killMidway(t, p, applyWorld(t, proxied, doomedText, "--lease-duration", "1s"), 14) {
					killed++
				}
				_, between := w.look(t)
				text, want := w.draw()
				applyWorld(t, direct, text).succeed(t)
				got, after := w.look(t)
				if !maps.Equal(got, want) {
					t.Fatalf("after kill %d the cluster holds\n%v, want\n%v", killed, got, want)
				}
				for key, uid := range after {
					if doomed[key] != "" && before[key] != "" && before[key] != uid || between[key] != "" && between[key] != uid {
						t.Fatalf("after kill %d, %s has a new UID", killed, key)
					}
				}
			}
		})
	}
}

// killMidway kills a run at a random request, mostly one of its first writes, before or after
// the server acts on it. It reports whether the run got that far.
func (w *setWorld) killMidway(t *testing.T, p *faultproxy.Proxy, run *process, writes int) bool {
	t.Helper()
	started := make(chan struct{})
	kill := func(faultproxy.Request) {
		<-started
		_ = run.Process.Kill()
	}
	when, which := faultproxy.Before(kill), []faultproxy.Match{faultproxy.Writes, faultproxy.Nth(1 + w.random.IntN(writes))}
	if w.random.IntN(2) == 0 {
		when = faultproxy.After(kill)
	}
	if w.random.IntN(4) == 0 {
		which = []faultproxy.Match{faultproxy.Nth(1 + w.random.IntN(4*writes))}
	}
	defer p.Inject(when, which...).Remove()
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	close(started)
	return run.exitCode(t) == -1
}

func TestRacingRunsTakeTurns(t *testing.T) {
	t.Parallel()
	w := newSetWorld(t, 7)
	for round := range 4 {
		var turn atomic.Int32 // the run whose write to a member came last
		var changes atomic.Int32
		var runs [2]*process
		var wants [2]map[string]string
		for i := range runs {
			p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
			member := func(r faultproxy.Request) bool {
				return strings.Contains(string(r.Body), "edition") || r.Verb == "delete" && r.Resource != "leases"
			}
			p.Inject(faultproxy.Delay(100*time.Millisecond), faultproxy.Writes)
			p.Inject(faultproxy.After(func(faultproxy.Request) {
				if turn.Swap(int32(i+1)) != int32(i+1) {
					changes.Add(1)
				}
			}), faultproxy.Writes, member)
			var text string
			text, wants[i] = w.draw()
			// Each run has something to write, whichever goes first.
			own := fmt.Sprintf("own-%d-%d", round, i)
			text += fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {world: %s, edition: own}}}", own, w.namespaces[0])
			wants[i]["ConfigMap/"+w.namespaces[0]+"/"+own] = "own"
			runs[i] = applyWorld(t, p.Kubeconfig(w.namespaces[0]), text)
		}
		for _, run := range runs {
			if err := run.Start(); err != nil {
				t.Fatal(err)
			}
		}
		runs[0].succeed(t)
		runs[1].succeed(t)
		if changes.Load() != 2 {
			t.Fatalf("round %d: the runs wrote in %d turns", round, changes.Load())
		}
		if got, _ := w.look(t); !maps.Equal(got, wants[turn.Load()-1]) {
			t.Fatalf("round %d: the cluster holds\n%v, want the later run's\n%v", round, got, wants[turn.Load()-1])
		}
	}
}
