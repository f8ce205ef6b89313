package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/status/cel"
)

// departure is an application that is in the inventory, and no longer in the repository.
type departure struct {
	inventory.Entry
	// parent is the nearest above it that is still there.
	parent  *application
	removal attempt
	// tried is set once a removal has ended, and kept if that has kept something for what it holds.
	tried, kept bool
	// blocked says that it is not about to be removed, and reason why it is still there.
	blocked bool
	reason  string
	// stuck says that it has stayed blocked while nothing else was going on. Gave says that another application has taken some of its objects.
	stuck, gave bool
	// staying has the members that keep it from being removed, since other applications are to take them.
	staying []stranger
	// lookedAgain says that the last try has followed one that found such members.
	lookedAgain bool
}

func (d *departure) underWay() bool { return !d.tried && !d.blocked }

// awaitsParent reports whether the parent may not prune yet. What has left one that the server refuses may only be misspelt.
func (d *departure) awaitsParent() bool {
	return d.parent.selected && d.parent.accepted != d.parent.read
}

// compare puts dependants and children first.
func (d *departure) compare(other *departure) int {
	return slices.CompareFunc(other.Path, d.Path, func(a, b inventory.Link) int { return cmp.Compare(a.Depth, b.Depth) })
}

func (s *appSync) sortedDepartures() []*departure {
	return slices.SortedFunc(maps.Values(s.departures), func(a, b *departure) int {
		return cmp.Or(a.compare(b), cmp.Compare(a.ID().Namespace, b.ID().Namespace), cmp.Compare(a.Set, b.Set))
	})
}

func (s *appSync) nearestOf(entry inventory.Entry) *application {
	for _, link := range slices.Backward(entry.Path[:len(entry.Path)-1]) {
		if a := s.byID[link.ID]; a != nil {
			return a
		}
	}
	return s.root
}

// declarationAt stands in for the declaration at the end of a path, as far as its names go.
func (s *appSync) declarationAt(path []inventory.Link) *apps.Application {
	spec := s.root.spec
	for _, link := range path {
		spec = &apps.Application{ID: link.ID, Parent: spec}
	}
	return spec
}

// leftUnder reports whether an application of the name has left the repository.
func (s *appSync) leftUnder(name string) bool {
	paths := s.removedPaths
	for _, d := range s.departures {
		paths = append(slices.Clip(paths), d.Path)
	}
	return slices.ContainsFunc(paths, func(path []inventory.Link) bool { return s.declarationAt(path).Within(name) })
}

// findDepartures follows a survey. Nothing leaves from beneath an application that cannot be read, or is paused.
func (s *appSync) findDepartures() {
	before := s.departures
	s.departures = map[inventory.Key]*departure{}
	for _, entry := range s.inventory.All() {
		key, parent := entry.Key(), s.nearestOf(entry)
		if a := s.bySet[key]; a != nil {
			if a.came = entry.Came; a.broke != "" {
				a.broke = cmp.Or(entry.Broke, a.broke)
			}
			s.spare(entry)
			continue
		}
		if s.spare(entry); parent.frozen() || !s.selects(s.declarationAt(entry.Path), entry.Labels) {
			continue
		}
		entry, _ = s.inventory.Get(key)
		entry.Left = cmp.Or(entry.Left, s.files.ID)
		s.inventory.Put(entry)
		s.departures[key] = cmp.Or(before[key], &departure{Entry: entry})
		s.departures[key].parent = parent
	}
	others := map[inventory.Key]apps.ID{}
	for _, a := range s.order[1:] {
		if !a.selected {
			others[a.key] = a.spec.ID
		}
	}
	s.inventory.Cede(others)
}

// spare takes into an entry that it, or one above it, is no longer to be deleted. That counts at once, also beneath an application that is paused.
func (s *appSync) spare(entry inventory.Entry) {
	spared := func(link inventory.Link) bool {
		return link.Delete && s.byID[link.ID] != nil && !s.byID[link.ID].spec.DeleteOnRemoval
	}
	if !slices.ContainsFunc(entry.Path, spared) {
		return
	}
	entry.Path = slices.Clone(entry.Path)
	for i, link := range entry.Path {
		entry.Path[i].Delete = link.Delete && !spared(link)
	}
	s.inventory.Put(entry)
}

// deletes reports whether the application's own tool would delete its objects, which takes each step from the nearest parent down.
func (d *departure) deletes() bool {
	for _, link := range slices.Backward(d.Path) {
		if link.ID == d.parent.spec.ID {
			break
		}
		if !link.Delete {
			return false
		}
	}
	return d.parent.read.expansion.ApplyOptions(apply.Options{Prune: true, AllowEmpty: true}).Prune
}

// removeDeparted starts the removals that are due. Each waits for those before it to have been tried.
func (s *appSync) removeDeparted(ctx context.Context, quiet bool) {
	if s.surveying || len(s.departures) == 0 {
		return
	}
	all := s.sortedDepartures()
	var ahead *departure
	for _, d := range all {
		why := s.whyNotRemoved(d)
		stuck := why != "" && (d.stuck || s.busy == 0)
		if stuck != d.stuck {
			signal(s.wake)
		}
		switch d.blocked, d.stuck = why != "", stuck; {
		case d.removal.busy:
		case d.blocked:
			d.reason = why
		case ahead != nil && ahead.compare(d) != 0:
			d.reason = ahead.ID().String() + " is to be removed first"
		case !d.tried, d.removal.err != nil && s.mayRetry(&d.removal, quiet), d.removal.err == nil && !slices.ContainsFunc(all, (*departure).underWay):
			s.startRemoval(ctx, d)
		}
		if ahead == nil && d.underWay() {
			ahead = d
		}
	}
}

func (s *appSync) whyNotRemoved(d *departure) string {
	if v := s.letsChildrenGo(d.parent); v.kind != ready {
		return v.reason
	}
	if d.awaitsParent() {
		return fmt.Sprintf("it has left %s, whose objects have not all been applied", d.parent.spec.ID)
	}
	for _, o := range d.staying {
		others := s.owners.others(o.ID, nil)
		// Only a new look shows whether another process has taken it.
		taken := (s.fetched || !d.lookedAgain) && slices.ContainsFunc(others, func(a *application) bool { return !a.selected && s.syncedElsewhere(a).kind == ready })
		if why := s.whyNotPruned(nil, o); why != "" && !taken {
			return fmt.Sprintf("it has left the repository, but for %s: %s", o.ID, why)
		}
	}
	record := apply.ID{Kind: "ConfigMap", Namespace: d.ID().Namespace, Name: "thole-set-" + d.Set}
	return s.mayHaveMoved(d.ID().Kind, d.ID().Name, stranger{ID: record, commit: d.Left})
}

func (s *appSync) startRemoval(ctx context.Context, d *departure) {
	ctx = s.begin(ctx, &d.removal)
	d.reason, d.lookedAgain = "it is being removed", d.staying != nil
	deletes, last, movesBefore := d.deletes(), d.kept || len(s.departures) == 1, s.moves
	s.rounds.Add(func(stepAside func()) {
		start, t := time.Now(), s.termOf(d.Key(), d.ID())
		result, staying, err := s.remove(ctx, d, deletes, stepAside)
		round := Round{Application: d.ID(), Result: result, Err: err, Duration: time.Since(start)}
		keeps := result != nil && result.Count(apply.Kept) > 0
		done := err == nil && staying == nil && (last || !keeps)
		if staying == nil && ctx.Err() == nil {
			s.reportRemoval(ctx, t, round, done)
		}

		defer s.change()()
		s.end(&d.removal, err)
		s.keep(d.Key(), result)
		// A member may have been taken while the others were listed.
		if d.staying = staying; staying != nil && s.moves != movesBefore {
			d.staying = nil
		}
		if d.tried, d.kept = d.tried || staying == nil, keeps; err != nil {
			d.reason = err.Error()
		}
		if result != nil && result.Modified() {
			s.deletions++
		}
		if done && s.bySet[d.Key()] == nil {
			delete(s.departures, d.Key())
			if s.inventory.Remove(d.Key()); s.once {
				s.removed, s.removedPaths = append(s.removed, d.Key()), append(s.removedPaths, d.Path)
			}
		}
	})
}

// remove deletes the application's set, or only ends it. It does neither while some members must stay, and returns those.
func (s *appSync) remove(ctx context.Context, d *departure, deletes bool, stepAside func()) (result *apply.Result, staying []stranger, err error) {
	key, c := d.Key(), s.clientAs(d.User)
	ctx, cancel := context.WithTimeout(ctx, 2*s.opts.Timeout)
	defer cancel()
	set, err := apply.ReadSet(ctx, s.client, key.Namespace, key.Set)
	var members []apply.ID
	if err == nil && deletes {
		members, err = s.idsOf(ctx, c, set.Members)
	}
	moved := false
	if err == nil && deletes {
		staying, moved = s.stayingIn(ctx, d, set, members)
		var spared []apply.ID
		if staying == nil && moved && set.Newest != nil && set.Newest.Source.Chart != "" {
			spared, err = s.lastingHooks(ctx, c, set)
		}
		spared = append(spared, slices.DeleteFunc(members, func(id apply.ID) bool { return !d.ID().Spares(id.GroupKind()) })...)
		if err == nil && staying == nil && len(spared) > 0 {
			err = apply.DisownMembers(ctx, c, key.Namespace, key.Set, spared)
		}
	}
	switch {
	case err != nil || staying != nil:
	case deletes:
		result, err = apply.DeleteSet(ctx, c, key.Set, apply.DeleteOptions{
			Namespace: key.Namespace, AllowDataLoss: s.opts.AllowDataLoss, FieldManager: s.opts.FieldManager, Timeout: s.opts.Timeout, Limiter: s.limiter,
			SkipHooks: moved || s.opts.Hooks != apply.HooksOnChange, HookLog: s.hookLog(), Status: cel.Annotations,
			Progress: func(e apply.Event) {
				if e.Phase == apply.PhaseWaiting {
					stepAside()
				}
				s.tell(e)
			},
		})
	default:
		err = apply.Disown(ctx, c, key.Namespace, key.Set)
	}
	if errors.Is(err, apply.ErrNoSet) {
		err = nil
	}
	return result, staying, err
}

// lastingHooks returns what a chart's hooks have made and its objects may need, such as a key. No run hands that over with them.
func (s *appSync) lastingHooks(ctx context.Context, c *thole.Client, set *apply.Set) ([]apply.ID, error) {
	hooks, err := s.idsOf(ctx, c, set.Hooks)
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(hooks, func(id apply.ID) bool {
		kind := id.GroupKind()
		grantsRights := kind == builtin.ServiceAccount || kind.Group == builtin.RBACGroup
		return kind == builtin.Job || kind == builtin.Pod || grantsRights && len(s.owners.others(id, nil)) == 0
	}), err
}

// idsOf takes the application's client, since the sync itself need not have rights over a tenant's objects.
func (s *appSync) idsOf(ctx context.Context, c *thole.Client, list func(context.Context, *thole.Client) ([]*metav1.PartialObjectMetadata, error)) (ids []apply.ID, err error) {
	members, err := list(ctx, s.client)
	if conn.Denied(err) && c != s.client {
		members, err = list(ctx, c)
	}
	for _, m := range members {
		ids = append(ids, apply.ID{Group: m.GroupVersionKind().Group, Kind: m.Kind, Namespace: m.Namespace, Name: m.Name})
	}
	return ids, err
}

// stayingIn also reports whether objects live on in other applications, which the hooks for a deletion would harm.
func (s *appSync) stayingIn(ctx context.Context, d *departure, set *apply.Set, members []apply.ID) (staying []stranger, moved bool) {
	s.awaitSurvey(ctx)
	defer s.mu.Unlock()
	for _, id := range members {
		if o := (stranger{ID: id, commit: d.Left}); s.whyNotPruned(nil, o) != "" {
			staying = append(staying, o)
		}
	}
	if set.Newest == nil {
		return staying, d.gave
	}
	sameRelease := func(a *application) bool {
		r := a.spec.Release
		return r != nil && r.Namespace+"/"+r.Name == set.Newest.Source.Release
	}
	return staying, d.gave || len(members) == 0 && set.Newest.Objects > 0 || slices.ContainsFunc(s.order, sameRelease)
}

// reportRemoval stores a status only where a record stays: after a failure, or for what the data guard has kept.
func (s *appSync) reportRemoval(ctx context.Context, t *term, round Round, done bool) {
	if round.Err != nil || done && round.Result != nil && round.Result.Count(apply.Kept) > 0 {
		if _, err := apply.ReadSet(ctx, s.client, t.opts.Namespace, t.opts.Set); err == nil {
			t.paused = "it has left the repository"
			t.finish(ctx, round)
			return
		}
	}
	logChanges(t.log, round.Result, true)
	switch {
	case round.Err != nil:
		t.log.Error("cannot remove the application", "error", round.Err.Error())
	case done && round.Result == nil:
		t.log.Info("it has left the repository, and its objects stay")
	case done:
		t.log.Info("removed")
	}
	s.metrics.count(round)
	t.opts.Report(round)
}
