package live_test

import (
	"context"
	"errors"
	"fmt"
	stdmaps "maps"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
)

func setting(t *testing.T, name string, otherwise int) int {
	if text := os.Getenv(name); text != "" {
		otherwise = testkit.Must(strconv.Atoi(text))
	}
	t.Logf("%s=%d", name, otherwise)
	return otherwise
}

func operations(t *testing.T) int { return setting(t, "THOLE_OPERATIONS", 800) }

func TestRandomOperationsUnderFaults(t *testing.T) {
	t.Parallel()
	count := operations(t) / 2
	t.Run("pods", func(t *testing.T) {
		t.Parallel()
		stressPods(setUp(t), count).verify(t)
	})
	t.Run("widgets", func(t *testing.T) {
		t.Parallel()
		f := setUp(t)
		stress(f, widgets(f.c), newWidget, count).verify(t)
	})
}

func TestTheCheckFailsWithoutTheOverlay(t *testing.T) {
	t.Parallel()
	violations := stressPods(setUp(t), 200, live.IgnoreReplies()).violations()
	if t.Logf("%d violations", len(violations)); len(violations) == 0 {
		t.Error("a view that ignores replies passed")
	}
}

func stressPods(f *fixture, count int, opts ...live.ViewOption) *record {
	return stress(f, thole.For[corev1.Pod](f.c), newPod, count, opts...)
}

type object[T any] interface {
	*T
	metav1.Object
}

// audited is a query, the state that replaying its changes gives, and all that it has shown.
type audited struct {
	name      string
	selects   func(state) bool
	replay    func(prev, next *live.Snapshot) []string
	read      func(*live.Snapshot) map[string]int
	fresh     func() map[string]int
	replayed  map[string]int
	sightings map[string][]sighting
}

func audit[T any, P object[T]](f *fixture, view *live.View, name string, r thole.Resource[T], selects func(state) bool, opts ...thole.Option) *audited {
	q := live.Track(view, r, opts...)
	version := func(o *T) int { return testkit.Must(strconv.Atoi(P(o).GetResourceVersion())) }
	versions := func(objects []*T) map[string]int {
		all := map[string]int{}
		for _, o := range objects {
			all[P(o).GetName()] = version(o)
		}
		return all
	}
	a := &audited{name: name, selects: selects, replayed: map[string]int{}, sightings: map[string][]sighting{}}
	a.read = func(s *live.Snapshot) map[string]int { return versions(testkit.Must(q.List(s))) }
	a.fresh = func() map[string]int {
		return versions(testkit.Must(thole.ForGVK[T](f.other, testkit.Must(r.Kind(f.Context())).GroupVersionKind()).List(f.Context(), opts...)).Items)
	}
	a.replay = func(prev, next *live.Snapshot) (changed []string) {
		for change := range q.Changes(prev, next) {
			if old, had := a.replayed[change.Name]; had == (change.Type == live.Added) || had && old != version(testkit.Must(change.Old())) {
				f.Errorf("%s: %s %s does not follow from version %d", name, change.Type, change.Name, old)
			}
			if delete(a.replayed, change.Name); change.Type != live.Removed {
				a.replayed[change.Name] = version(testkit.Must(change.New()))
			}
			changed = append(changed, change.Name)
		}
		return changed
	}
	return a
}

type slim struct {
	metav1.ObjectMeta `json:"metadata"`
}

const stressNames = 8

// stress runs random operations from several goroutines while the proxy misbehaves.
func stress[T any, P object[T]](f *fixture, r thole.Resource[T], fresh func(string) *T, count int, opts ...live.ViewOption) *record {
	seed := uint64(setting(f.T, "THOLE_SEED", 1))
	kind := testkit.Must(r.Kind(f.Context()))
	view := live.NewView(f.c, append(opts, live.Interval(0), live.Silence(3*time.Second))...)
	everything, red := func(state) bool { return true }, func(s state) bool { return s.colour == "red" }
	rec := &record{queries: []*audited{
		audit[T, P](f, view, "all", r, everything),
		audit[T, P](f, view, "red", r, red, thole.Labels("colour=red")),
		audit(f, view, "struct", thole.ForGVK[slim](f.c, kind.GroupVersionKind()), everything),
		audit(f, view, "running", r.Metadata(), func(s state) bool { return s.phase == "Running" }, thole.Fields("status.phase=Running")),
	}}
	finishHistory := recordHistory(f, kind, func() {
		testkit.Must(thole.ForGVK[T](f.other, kind.GroupVersionKind()).Create(f.Context(), fresh("end")))
	})
	f.proxy.Inject(faultproxy.DelayEvents(60*time.Millisecond), faultproxy.Watches, faultproxy.Not(faultproxy.Every(5)))
	f.run(view)

	var started atomic.Int64
	var mu sync.Mutex
	var last *live.Snapshot
	look := func(floors map[string]floor) {
		mu.Lock()
		defer mu.Unlock()
		now := view.Snapshot()
		begun := started.Load()
		for _, q := range rec.queries {
			changed := q.replay(last, now)
			for _, name := range changed {
				q.sightings[name] = append(q.sightings[name], sighting{q.replayed[name], nil, begun})
			}
			for name, floor := range floors {
				q.sightings[name] = append(q.sightings[name], sighting{q.replayed[name], floor, begun})
			}
			if now != last && !stdmaps.Equal(q.read(now), q.replayed) {
				f.Errorf("%s: the snapshot has %v, but its changes give %v", q.name, q.read(now), q.replayed)
			}
		}
		if now != last {
			last, rec.snapshots = now, rec.snapshots+1
		}
	}

	busy, stop := context.WithCancel(f.Context())
	var writers, others sync.WaitGroup
	others.Go(func() { misbehave(busy, f.proxy, rand.New(rand.NewPCG(seed, 0))) })
	others.Go(func() {
		for range view.Updates(busy) {
			look(nil)
		}
	})
	for i := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, i+1))
		writers.Go(func() {
			for id := started.Add(1); id <= int64(count) && !f.Failed(); id = started.Add(1) {
				if id%5000 == 0 {
					f.Logf("%d operations", id)
				}
				if i == 0 && random.IntN(2) == 0 {
					// Somebody else's write, which the view learns of from its watch alone.
					operate[T, P](busy, thole.ForGVK[T](f.other, kind.GroupVersionKind()), fresh, random, id)
				} else {
					look(operate[T, P](busy, r, fresh, random, id))
				}
			}
		})
	}
	writers.Wait()
	stop()
	others.Wait()
	f.proxy.Heal()
	f.proxy.CutOpen(faultproxy.Watches)
	for _, q := range rec.queries {
		want := q.fresh()
		testkit.Eventually(f, q.name+" equals a fresh list", func() bool { return stdmaps.Equal(q.read(view.Snapshot()), want) })
	}
	look(nil)
	rec.histories = finishHistory()
	return rec
}

// operate does one random operation, and returns what it proves about each name.
func operate[T any, P object[T]](ctx context.Context, r thole.Resource[T], fresh func(string) *T, random *rand.Rand, id int64) map[string]floor {
	name := fmt.Sprint("o", random.IntN(stressNames))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	patch := func(r thole.Resource[T], format string, args ...any) (*T, error) {
		return r.Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, format, args...))
	}
	stamp := map[string]string{"operation": fmt.Sprint(id)}
	var result *T
	var err error
	switch choice := random.IntN(20); {
	case choice < 5:
		o := fresh(name)
		P(o).SetAnnotations(stamp)
		P(o).SetLabels(map[string]string{"colour": pick("red", "blue")})
		if random.IntN(3) == 0 {
			P(o).SetFinalizers([]string{"example.com/hold"})
		}
		result, err = r.Create(ctx, o)
	case choice < 7:
		result, err = r.Modify(ctx, name, func(o *T) error { P(o).SetAnnotations(stamp); return nil })
	case choice < 10:
		result, err = patch(r, `{"metadata":{"annotations":{"operation":"%d"},"labels":{"colour":%q}}}`, id, pick("red", "blue"))
	case choice < 13:
		result, err = patch(r.Status(), `{"status":{"message":"%d","phase":%q}}`, id, pick("Running", "Pending"))
	case choice < 15:
		result, err = patch(r, `{"metadata":{"annotations":{"operation":"%d"},"finalizers":null}}`, id)
	case choice < 19:
		if result, err = r.Get(ctx, name); err != nil {
			return nil
		}
		uid := P(result).GetUID()
		if err := r.Delete(ctx, name, thole.IfUID(uid)); err != nil && !errors.Is(err, thole.ErrUnreachable) {
			return map[string]floor{name: atVersion(P(result).GetResourceVersion())}
		}
		return map[string]floor{name: atFirst(func(s state) bool { return s.uid == string(uid) && (s.deleted || s.finalizing) })}
	default:
		selector := pick("", "", "colour=blue")
		list, floors := testkit.Must(r.List(ctx, thole.Labels(selector))), map[string]floor{}
		for i := range stressNames {
			if selector == "" {
				floors[fmt.Sprint("o", i)] = atVersion(list.ResourceVersion)
			}
		}
		for _, o := range list.Items {
			floors[P(o).GetName()] = atVersion(list.ResourceVersion)
		}
		return floors
	}
	switch o := P(result); {
	case err != nil:
		// If the write took effect although its reply was lost, the history has its stamp.
		return map[string]floor{name: atFirst(func(s state) bool { return s.operation == id })}
	case o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0:
		return map[string]floor{name: atFirst(func(s state) bool { return s.uid == string(o.GetUID()) && s.deleted })}
	default:
		return map[string]floor{name: atVersion(o.GetResourceVersion())}
	}
}

func misbehave(ctx context.Context, proxy *faultproxy.Proxy, random *rand.Rand) {
	proxy.Inject(faultproxy.LoseReply(), faultproxy.Writes, faultproxy.Every(13))
	proxy.Inject(faultproxy.DelayReply(80*time.Millisecond), faultproxy.Not(faultproxy.Watches), faultproxy.Every(17))
	for round := 1; ctx.Err() == nil; round++ {
		resume := func() {}
		switch random.IntN(6) {
		case 0:
			proxy.CutOpen(faultproxy.Watches, faultproxy.Every(2))
		case 1:
			proxy.ExpireOpen(faultproxy.Watches, faultproxy.Every(1+random.IntN(3)))
		case 2:
			proxy.EndOpen(faultproxy.Watches, faultproxy.Every(3))
		case 3, 4:
			resume = proxy.StallOpen(faultproxy.Watches)
		}
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		resume()
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		if round%500 == 0 {
			proxy.Forget()
		}
	}
}

// recordHistory watches with client-go, past the proxy. The function that it
// returns creates a last object, and waits to see that.
func recordHistory(f *fixture, kind thole.Kind, createLast func()) func() map[string][]state {
	client := testkit.Must(dynamic.NewForConfig(f.config)).Resource(kind.GroupVersionResource()).Namespace(f.ns)
	version := testkit.Must(client.List(f.Context(), metav1.ListOptions{})).GetResourceVersion()
	histories := map[string][]state{}
	for i := range stressNames {
		histories[fmt.Sprint("o", i)] = []state{{deleted: true}}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for f.Context().Err() == nil {
			w, err := client.Watch(f.Context(), metav1.ListOptions{ResourceVersion: version})
			if err != nil {
				continue
			}
			for event := range w.ResultChan() {
				u, ok := event.Object.(*unstructured.Unstructured)
				if !ok || histories[u.GetName()] == nil {
					w.Stop()
					return
				}
				version = u.GetResourceVersion()
				histories[u.GetName()] = append(histories[u.GetName()], stateOf(u, event.Type == watch.Deleted))
			}
		}
	}()
	return func() map[string][]state {
		createLast()
		<-done
		return histories
	}
}
