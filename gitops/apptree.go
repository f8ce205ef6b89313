package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
	"github.com/thole-dev/thole/manifest"
)

// maxApplications ends applications that multiply each other.
const maxApplications = 200_000

// application is what the loop knows of one application, or of the entry path. The lock of its sync guards all but term and the atomic values.
type application struct {
	key inventory.Key
	// spec is the declaration, as the parent's last good reading has it.
	spec     *apps.Application
	labels   labels.Set
	parent   *application
	children []*application
	// attached is false once no parent declares it. Selected says that this process syncs it, and listed that its entry in the inventory is up to date.
	attached, selected, listed bool
	// added says that this process has made that entry.
	added bool
	// came is the revision of the source with which it was first seen, and broke the one since which it cannot be read.
	came, broke string
	// clash says that another declaration has the same set.
	clash error

	// stale says that it must be read before anything is decided about it, and staleAgain that the reading under way will not do.
	stale, staleAgain bool
	// undecided says that it has missed a source or a project, which another application may yet declare.
	undecided bool
	// unblocked says that it is to be read again because its parent and dependencies are there now.
	unblocked bool
	reading   attempt
	// read is the last reading, and good the last that succeeded.
	read, good *reading
	// written is the last reading whose objects have been sent, tried the last whose round has ended, and deployed the one that repairs go back to.
	written, tried, deployed *reading
	// accepted is the last reading of which the server has refused nothing, and that was not rolled back.
	accepted *reading
	// reached is how far its rounds have come through the sync waves, and halted where the last has stopped to wait for children.
	reached, halted waveProgress

	term  *term
	round attempt
	// waits says that the round under way only waits for readiness.
	waits bool
	// again asks for a round though nothing is new, and shown is the fault or the pause that its status has in place of a round's outcome.
	again bool
	shown string
	// unready says that what is shown is the failure of a child, or of another application that it waits for.
	unready bool
	// unrepaired says that its last round was a repair, and has failed.
	unrepaired bool
	// held says that a rollback holds the set.
	held bool
	// leftAlone has the objects that its last round has left for another application's sake.
	leftAlone []stranger
	// keptAt is the sync's count of deletions when a round has kept something for what it holds, and else -1.
	keptAt int
	// drifted is set by its ledger. DueAt is when that calls for a round, if it does.
	drifted          atomic.Bool
	dueAt, restUntil time.Time
	deadline         atomic.Int64

	stored storedView
	// These are worked out at most once in a scan.
	released, health memo[verdict]
	depth            memo[int]

	state            State
	reason, revision string
	tally            tally
}

// treeState is which applications there are.
type treeState struct {
	root *application
	// order has the attached applications, each after its parent. BySet also has those that have just lost their parent.
	order   []*application
	bySet   map[inventory.Key]*application
	byID    map[apps.ID]*application
	regrown bool
	// surveying is set until every application is read as far as it can be. Only then is it known what has left the repository, and what has only moved.
	// Surveyed is closed at its end.
	surveying bool
	surveyed  chan struct{}
	// unreviewed says that the tree has changed since the last survey's end, and unreadable has the applications that this found so.
	unreviewed bool
	unreadable []*application
	// removed has the sets that a call of Once has removed, and removedPaths their places.
	removed      []inventory.Key
	removedPaths [][]inventory.Link
}

func (s *appSync) plant(entry *apps.Application) {
	s.bySet = map[inventory.Key]*application{}
	s.root = s.application(entry)
	s.root.spec = entry
	s.regrow()
}

func (s *appSync) application(spec *apps.Application) *application {
	key := inventory.Key{Namespace: spec.Namespace, Set: spec.Set}
	if s.bySet[key] == nil {
		s.bySet[key] = &application{key: key, spec: spec, keptAt: -1, state: StateSyncing}
		s.readAgain(s.bySet[key])
	}
	return s.bySet[key]
}

func (s *appSync) readAgain(a *application) {
	a.stale, a.staleAgain, a.undecided = true, a.reading.busy, false
	s.startSurvey()
}

func (s *appSync) startSurvey() {
	if !s.surveying {
		s.surveying, s.surveyed = true, make(chan struct{})
	}
}

// regrow makes the tree anew from each application's last good reading, so that one which cannot be read keeps its children.
func (s *appSync) regrow() {
	for _, a := range s.bySet {
		a.attached, a.listed, a.clash, a.children = false, false, nil, nil
	}
	o := s.opts.Apps
	s.root.attached, s.root.selected = true, len(o.Names) == 0 || s.root.spec.Within(o.Names...)
	s.order, s.byID, s.regrown, s.unreviewed = append(s.order[:0], s.root), make(map[apps.ID]*application, len(s.byID)), true, true
	for i := 0; i < len(s.order); i++ {
		parent := s.order[i]
		if parent.good == nil {
			continue
		}
		if len(s.order)+len(parent.good.expansion.Children) > maxApplications {
			parent.clash = fmt.Errorf("%w: more than %d applications", manifest.ErrLimit, maxApplications)
			continue
		}
		for _, spec := range parent.good.expansion.Children {
			if s.setIsTaken(spec) {
				spec = spec.WithKindInSet()
			}
			a := s.application(spec)
			if a.attached && a.spec.Digest == spec.Digest {
				parent.children = append(parent.children, a) // It is the first parent's, and this one may wait for it too.
				continue
			} else if a.attached {
				s.noteClash(a, spec)
				continue
			}
			if a.spec.Digest != spec.Digest {
				s.readAgain(a)
			}
			if a.spec, a.parent, a.attached, a.labels = spec, parent, true, parent.labels; len(spec.Labels) > 0 {
				a.labels = labels.Merge(parent.labels, spec.Labels)
			}
			a.selected = s.selects(spec, a.labels)
			parent.children, s.order, s.byID[spec.ID] = append(parent.children, a), append(s.order, a), a
		}
	}
}

// setIsTaken reports whether the set of a declaration is not for it, since one of another kind has come first.
// Its parent may have been read before that was known.
func (s *appSync) setIsTaken(spec *apps.Application) bool {
	if holder, held := s.inventory.HolderOf(spec.Namespace, spec.WithKindInSet().Set); held && holder == spec.ID {
		return true
	}
	if holder, held := s.inventory.HolderOf(spec.Namespace, spec.Set); held {
		return holder.Kind != spec.Kind
	}
	other := s.bySet[inventory.Key{Namespace: spec.Namespace, Set: spec.Set}]
	return other != nil && other.spec.Kind != spec.Kind
}

// noteClash stops an application whose set has a second, different declaration, since which of them is read first must not matter.
func (s *appSync) noteClash(a *application, second *apps.Application) {
	if s.byID[second.ID] = a; a.spec.ID == second.ID {
		a.clash = fmt.Errorf("it is declared twice, and not alike: by %s at %s, and by %s at %s", second.Parent.ID, second.Source, a.spec.Parent.ID, a.spec.Source)
	} else {
		a.clash = fmt.Errorf("its set would also be that of %s, at %s; rename one of them", second.ID, second.Source)
	}
}

func (s *appSync) selects(spec *apps.Application, has labels.Set) bool {
	o := s.opts.Apps
	return !s.entryOnly && (!o.shared() || o.Selector.Matches(has)) && (len(o.Names) == 0 || spec.Within(o.Names...))
}

// survey starts the readings that are due: each once its parent's is done, whether or not it may be applied yet.
func (s *appSync) survey(ctx context.Context) {
	if !s.regrown {
		s.regrow()
	}
	if s.inputsChanged {
		for _, a := range s.order {
			if a.read != nil && !a.reading.busy && (!a.stale || a.undecided) && s.outdated(a) {
				s.readAgain(a)
			}
		}
		s.inputsChanged = false
	}
	var due, undecided []*application
	underWay, quiet := 0, s.busy == 0
	for _, a := range s.order {
		switch {
		case a.reading.busy && a.stale:
			underWay++
		case a.reading.busy, a.parent.unsettled():
		case a.undecided:
			undecided = append(undecided, a)
		case a.stale:
			due = append(due, a)
		case a.read.err != nil && !a.read.early && (!s.once || a.read.reads.Cluster) && s.mayRetry(&a.reading, quiet):
			for _, key := range a.read.reads.Remotes {
				if !s.once {
					s.refreshRemote(ctx, key, a.spec.ID)
				}
			}
			s.startReading(ctx, a, false)
		}
	}
	pending := underWay+len(due)+len(undecided) > 1
	// Once nobody is left to declare what they have missed, they do without.
	if underWay+len(due) == 0 {
		due, pending = undecided, false
	}
	for _, a := range due {
		s.startReading(ctx, a, pending)
	}
	if s.surveying && underWay+len(due) == 0 {
		s.endSurvey()
	}
}

// unsettled reports whether the application, or one above it, is yet to be read. It is false of nil.
func (a *application) unsettled() bool { return a != nil && (a.stale || a.parent.unsettled()) }

func (s *appSync) endSurvey() {
	lingering := false
	for key, a := range s.bySet {
		if a.attached {
			continue
		}
		if a.reading.busy || a.round.busy {
			a.reading.stop()
			a.round.stop()
			lingering = true
			continue
		}
		delete(s.bySet, key)
		s.owners.replace(a, a.good, nil)
		s.router.remove(setID(key.Namespace, key.Set))
		s.declare(a, a.good, nil)
	}
	if lingering {
		return
	}
	if s.inputsChanged {
		signal(s.wake)
		return
	}
	s.unreadable = slices.DeleteFunc(slices.Clone(s.order), func(a *application) bool { return a.read.err == nil })
	if s.unreviewed {
		for _, a := range s.order {
			a.listed = false
		}
		s.findDepartures()
	}
	s.surveying, s.unreviewed = false, false
	close(s.surveyed)
}

// awaitSurvey is for a job. It returns with the lock taken, and reports whether the survey has ended.
func (s *appSync) awaitSurvey(ctx context.Context) bool {
	s.mu.Lock()
	for s.surveying && ctx.Err() == nil {
		surveyed := s.surveyed
		s.mu.Unlock()
		select {
		case <-surveyed:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return !s.surveying
}

// enlist brings the application's entry in the inventory up to date, and reports whether it may be synced: that must be stored before anything of it is.
func (s *appSync) enlist(a *application) bool {
	if a == s.root {
		return true
	}
	if !a.listed {
		old, had := s.inventory.Get(a.key)
		entry := inventory.Entry{Set: a.key.Set, User: a.spec.Account.User(), Came: cmp.Or(old.Came, a.came, s.files.ID), Broke: a.broke}
		for above := a; above != s.root; above = above.parent {
			entry.Path = slices.Insert(entry.Path, 0, inventory.Link{ID: above.spec.ID, Delete: above.spec.DeleteOnRemoval, Depth: s.depthOf(above)})
		}
		if had && s.surveying {
			// Until all are read the depths are not known, nor whether its old parent still declares it too.
			return slices.EqualFunc(old.Path, entry.Path, func(a, b inventory.Link) bool { return a.ID == b.ID })
		}
		// A declaration that cannot be read is known only in part. It gives no leave to delete, and no other rights to do that with.
		if own := &entry.Path[len(entry.Path)-1]; a.spec.Err != nil {
			if own.Delete = own.Delete && had && old.Path[len(old.Path)-1].Delete; had {
				entry.User = old.User
			}
		}
		if len(a.labels) > 0 {
			entry.Labels = maps.Clone(a.labels)
		}
		s.inventory.Put(entry)
		a.listed, a.added = true, a.added || !had
	}
	return s.inventory.Knows(a.key)
}

func (s *appSync) depthOf(a *application) int {
	return a.depth.get(s.scans, 0, func() (depth int) {
		for _, id := range a.spec.DependsOn {
			if dependency := s.byID[id]; dependency != nil {
				depth = max(depth, s.depthOf(dependency)+1)
			}
		}
		return depth
	})
}

// fault says why the application is not as the source has it, when a call of Once has ended.
func (a *application) fault() error {
	switch {
	case !a.selected && a.parent == nil && a.read != nil:
		return a.read.err
	case !a.selected || a.state == StateSynced || a.state == StateSuspended || a.state == StateHeld && a.round.err == nil:
		return nil
	case a.round.err != nil && a.state != StateWaiting && (a.shown != "" || a.tried == a.read):
		return a.round.err
	}
	return errors.New(a.reason)
}
