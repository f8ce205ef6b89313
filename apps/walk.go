package apps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
)

const (
	// window is how many applications are expanded before any is handed on. It is fixed, so that the order is the same on any machine.
	window = 32
	// maxApplications ends applications that multiply each other.
	maxApplications = 200_000
)

// Walk expands the entry and every application beneath it, each after its parent and its dependencies, and in the same order
// each time. It goes on after an error, which is that of the expansion's application. With names, it yields only the applications
// that are [Application.Within] them; and if a name is not found, also those that have failed, since it may lie beneath one.
//
// A walk shows what applying the repository would lead to, so a ConfigMap or a Secret that the repository declares counts for more
// than the cluster's. It keeps those, and no other object. It does not use the Declared and Pending of env.
func Walk(ctx context.Context, entry *Application, env Env, names ...string) iter.Seq2[*Expansion, error] {
	return func(yield func(*Expansion, error) bool) {
		ctx, stop := kustomize.KeepProcesses(ctx)
		defer stop()
		w := &walk{env: env, names: names, unmatched: slices.Clone(names), yield: yield,
			bySet: map[ID]*Application{}, done: map[ID]bool{}, waiters: map[ID][]*Application{}, waitsFor: map[ID]ID{}}
		w.env.Declared, w.env.Pending, w.env.planned = &Declarations{}, true, &planned{data: map[ID]*declaration{}, settled: map[ID]bool{}}
		w.add(entry)
		for !w.stopped && (len(w.queue) > 0 || w.refill()) {
			if err := context.Cause(ctx); err != nil {
				yield(&Expansion{Application: entry}, err)
				return
			}
			n := min(len(w.queue), window)
			batch := w.queue[:n:n]
			w.queue = w.queue[n:]
			w.run(ctx, batch)
		}
		for i := 0; i < len(w.others) && len(w.unmatched) > 0 && !w.stopped; i++ {
			w.stopped = !yield(w.others[i].Expansion, w.others[i].err)
		}
	}
}

type failure struct {
	*Expansion
	err error
}

type walk struct {
	env              Env
	names, unmatched []string
	yield            func(*Expansion, error) bool
	stopped          bool
	// others are the failures of applications that were not asked for.
	others []failure

	// queue can be expanded now, and woken once the queue is empty, so that a dependency's children come before its dependants.
	queue, woken []*Application
	// spare are charts that were not asked for. They are fetched only if something is still missing.
	spare []*Application
	bySet map[ID]*Application
	done  map[ID]bool
	// waiters has the applications that wait for an object or another application, and waitsFor is its reverse.
	waiters  map[ID][]*Application
	waitsFor map[ID]ID
	// awaited has the keys of waiters by their rank, in the order of their first use.
	awaited [3][]ID
}

func (w *walk) wanted(a *Application) bool { return len(w.names) == 0 || a.Within(w.names...) }

func (w *walk) report(e *Expansion, err error) {
	if !w.stopped && w.wanted(e.Application) {
		w.stopped = !w.yield(e, err)
	} else if err != nil {
		w.others = append(w.others, failure{e, err})
	}
}

func (w *walk) add(a *Application) {
	w.unmatched = slices.DeleteFunc(w.unmatched, a.named)
	set := ID{Namespace: a.Namespace, Name: a.Set}
	if other := w.bySet[set]; other != nil && other.Kind != a.Kind {
		a = a.WithKindInSet()
		set.Name = a.Set
	}
	switch other := w.bySet[set]; {
	case other != nil && other.Digest == a.Digest: // Two parents may declare it alike.
	case other != nil && other.ID == a.ID:
		w.report(&Expansion{Application: a}, placed(a.Source, fmt.Errorf("it is declared twice, and not alike: by %s, and by %s at %s", a.Parent.ID, other.Parent.ID, other.Source)))
	case other != nil:
		w.finish(&Expansion{Application: a}, placed(a.Source, fmt.Errorf("its set would be that of %s, at %s; rename one of them", other.ID, other.Source)))
	case len(w.bySet) == maxApplications:
		w.yield(&Expansion{Application: a}, fmt.Errorf("%w: more than %d applications", manifest.ErrLimit, maxApplications))
		w.stopped = true
	default:
		if w.bySet[set] = a; a.Release != nil && !w.wanted(a) {
			w.spare = append(w.spare, a)
		} else {
			w.enqueue(a)
		}
	}
}

func (w *walk) enqueue(a *Application) {
	delete(w.waitsFor, a.ID)
	// From the end, so that an application that depends on a whole wave is woken about once.
	for _, dependency := range slices.Backward(a.DependsOn) {
		if !w.done[dependency] && !w.env.planned.settled[dependency] {
			w.wait(a, dependency)
			return
		}
	}
	w.queue = append(w.queue, a)
}

// rank says in which order to give up on objects. An application may be able to do without the first, and then declare the others.
func rank(id ID) int {
	switch {
	case id.Kind == kindConfigMap, id.Kind == kindSecret, id.Kind == kindProject:
		return 0
	case !declaredKinds[id.Kind].isApplication:
		return 1
	}
	return 2
}

func (w *walk) wait(a *Application, id ID) {
	if len(w.waiters[id]) == 0 {
		w.awaited[rank(id)] = append(w.awaited[rank(id)], id)
	}
	w.waiters[id], w.waitsFor[a.ID] = append(w.waiters[id], a), id
}

func (w *walk) wake(id ID) {
	w.woken = append(w.woken, w.waiters[id]...)
	delete(w.waiters, id)
}

func (w *walk) run(ctx context.Context, batch []*Application) {
	expansions, errs := make([]*Expansion, len(batch)), make([]error, len(batch))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, a := range batch {
		group.Go(func() error {
			expansions[i], errs[i] = Expand(ctx, a, w.env)
			return nil
		})
	}
	_ = group.Wait() // The errors are in errs.
	// All wait before any finishes, since one may declare what another has missed.
	for i, err := range errs {
		if missing, ok := errors.AsType[*MissingError](err); ok && errors.Is(err, errPending) {
			w.wait(batch[i], missing.ID)
		}
	}
	for i, e := range expansions {
		if !errors.Is(errs[i], errPending) {
			w.finish(e, errs[i])
		}
	}
}

func (w *walk) finish(e *Expansion, err error) {
	a := e.Application
	for _, dependency := range a.DependsOn {
		if !w.done[dependency] && err == nil {
			e.Incomplete = append(e.Incomplete, fmt.Sprintf("it depends on %s, which is not among the applications", dependency))
		}
	}
	w.done[a.ID] = true
	w.wake(a.ID)
	for _, id := range w.env.Declared.Set(a.ID, e) {
		w.wake(id)
	}
	for _, d := range e.dataIn(e.Objects) {
		if old := w.env.planned.data[d.ID]; old == nil || old.account.Name != "" && d.account.Name == "" {
			w.env.planned.data[d.ID] = d
			w.wake(d.ID)
		}
	}
	children := e.Children
	w.report(e, err)
	for _, child := range children {
		if !w.stopped {
			w.add(child)
		}
	}
}

// refill finds more to do once the queue is empty.
func (w *walk) refill() bool {
	for len(w.queue) == 0 && !w.stopped {
		switch {
		case len(w.woken) > 0:
		case len(w.spare) > 0 && len(w.waiters)+len(w.unmatched) > 0:
			w.woken, w.spare = w.spare, nil
		case len(w.waiters) == 0:
			return false
		default:
			w.giveUp()
		}
		woken := w.woken
		w.woken = nil
		for _, a := range woken {
			if !w.done[a.ID] {
				w.enqueue(a)
			}
		}
	}
	return !w.stopped
}

// giveUp settles that one of the awaited objects is not in the repository, or else breaks a cycle of dependencies.
func (w *walk) giveUp() {
	for i := range w.awaited {
		for len(w.awaited[i]) > 0 {
			id := w.awaited[i][0]
			w.awaited[i] = w.awaited[i][1:]
			if _, isWaiting := w.waitsFor[id]; len(w.waiters[id]) > 0 && !isWaiting {
				w.env.planned.settled[id] = true
				w.wake(id)
				return
			}
		}
	}
	// All that is awaited waits in its turn.
	var at ID
	for id := range w.waiters {
		if at == (ID{}) || id.compare(at) < 0 {
			at = id
		}
	}
	for seen := map[ID]bool{}; !seen[at]; at = w.waitsFor[at] {
		seen[at] = true
	}
	var cycle []*Application
	var names []string
	for id := at; len(cycle) == 0 || id != at; id = w.waitsFor[id] {
		others := w.waiters[w.waitsFor[id]]
		cycle, names = append(cycle, others[slices.IndexFunc(others, func(a *Application) bool { return a.ID == id })]), append(names, id.String())
	}
	for _, a := range cycle {
		err := fmt.Errorf("its dependencies form a cycle: %s", strings.Join(append(names, names[0]), ", "))
		w.finish(&Expansion{Application: a}, cmp.Or(a.Err, placed(a.Source, err)))
	}
}
