package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
)

func (r *run) history() history.Store { return history.Store{API: r.env.API, Ref: *r.settings.Set} }

// user remembers whom the server takes a client for.
type user struct {
	sync.Mutex
	name *string
}

// whoAmI returns "" if the server does not say.
func whoAmI(ctx context.Context, c *thole.Client) string {
	known := conn.Attached[user]((*conn.Conn)(c))
	known.Lock()
	defer known.Unlock()
	if known.name == nil {
		review, err := thole.For[authenticationv1.SelfSubjectReview](c).Create(ctx, &authenticationv1.SelfSubjectReview{})
		if err != nil {
			return ""
		}
		known.name = &review.Status.UserInfo.Username
	}
	return *known.name
}

// prepareRevision completes what the record is to say of the revision, before the lease is taken.
func (r *run) prepareRevision(ctx context.Context, p *plan.Plan) (err error) {
	record := p.Cluster.Record
	if err := r.checkFallback(ctx, p); err != nil {
		return err
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	if p.Begins() {
		p.Revision.Time = time.Now().UTC().Truncate(time.Second)
		asking.Go(func() { p.Revision.User = whoAmI(ctx, r.env.Client) })
	}
	if p.Unstored == nil {
		return nil
	}
	content := history.ContentOf(p.Input)
	if !p.Input.Prune && !p.GoesBack && len(record.Scope.Kinds) > 0 {
		if err := r.addOthers(ctx, p, content); err != nil {
			return err
		}
	}
	if r.unwritten, err = content.Pack(record.Ref.Namespace); err != nil {
		return r.notStored(p, err)
	}
	p.Unstored.Parts = r.unwritten.Parts()
	return nil
}

// checkFallback makes sure that a run which is to roll back on failure can. What has been lost cannot be
// had by trying again, and must not block every later deployment, so that is only a warning.
func (r *run) checkFallback(ctx context.Context, p *plan.Plan) error {
	if p.Revision == nil || !p.Input.NeedsHistory || p.GoesBack {
		return nil
	}
	previous := p.Cluster.Record.History.DeployedBefore(p.Revision.Number)
	if previous == nil || previous.Unseen {
		return nil
	}
	_, err := r.history().Read(ctx, *previous)
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("a failure could not be rolled back: %w", err); !previous.Stored || !errors.Is(err, ErrNotStored) {
		return err
	}
	r.env.API.Conn.Warn(err.Error())
	return nil
}

// addOthers adds the members that a run does not prune to its revision, so that going back to that restores the whole set.
func (r *run) addOthers(ctx context.Context, p *plan.Plan, content *history.Content) error {
	members, all, err := observe.Members(ctx, r.env.API, p.Cluster.Record, p.Input.Manager)
	others := slices.DeleteFunc(slices.SortedFunc(maps.Keys(members), object.Compare), func(id object.ID) bool { return p.Input.ByID[id] != nil })
	content.Others, content.OthersUnknown = others, !all
	previous := p.Cluster.Record.History.DeployedBefore(p.Unstored.Number)
	if err != nil || len(others) == 0 || previous == nil || !previous.Stored {
		return err
	}
	earlier, err := r.history().ReadRest(ctx, *previous)
	if err == nil {
		if content.Carry(earlier); p.Input.Source.Chart == "" { // A chart that leaves a hook out has turned it off.
			p.Unstored.DeleteHooks = content.CarryHooks(earlier) || p.Unstored.DeleteHooks
		}
	} else if !isUnreadable(err) {
		return err
	}
	return nil
}

// storeRevision writes what has not been written of the revision's objects. Before the
// run, the namespace of a Secret may not exist yet, so this is done after it too.
func (r *run) storeRevision(ctx context.Context, p *plan.Plan, steps []*plan.Step, last bool) (err error) {
	if len(r.unwritten) == 0 {
		return nil
	}
	if before := p.Cluster.Record.History.Find(p.Unstored.Number); !last && before != nil && !maps.Equal(before.Parts, p.Unstored.Parts) {
		err = r.history().Delete(ctx, *before)
	}
	if err == nil {
		due, owners := maps.Clone(r.unwritten), map[string]types.UID{}
		for _, s := range steps {
			if s.IsObject() && s.Is(builtin.Namespace) && !p.Input.HoldsRecord(s.ID) {
				// One that the run is yet to create, or to create anew, can take nothing now.
				if owners[s.ID.Name] = s.Live().UID(); !last && s.Seen.Err == nil && (s.Live() == nil || s.Live().Meta.DeletionTimestamp != nil) {
					delete(due, s.ID.Name)
				}
			}
		}
		owners[r.settings.Set.Namespace] = r.env.Lease.Record().UID()
		var written []string
		written, err = r.history().Write(ctx, *p.Unstored, due, p.Input.SecretDigests, owners)
		maps.DeleteFunc(r.unwritten, func(namespace string, _ []byte) bool { return slices.Contains(written, namespace) })
	}
	if p.Unstored.Stored = len(r.unwritten) == 0; err == nil && last && !p.Unstored.Stored {
		err = fmt.Errorf("the namespace %s does not exist", slices.Min(slices.Collect(maps.Keys(r.unwritten))))
	}
	if err == nil || ctx.Err() != nil {
		return nil
	}
	r.unwritten = nil
	return r.notStored(p, err)
}

// notStored warns that the revision's objects are not stored, or returns that as an error if the run depends on them.
func (r *run) notStored(p *plan.Plan, cause error) error {
	err := fmt.Errorf("revision %d of set %s cannot be stored, so there is no going back to it: %w", p.Unstored.Number, r.settings.Set, cause)
	if p.Input.NeedsHistory {
		return err
	}
	r.env.API.Conn.Warn(err.Error())
	return nil
}

// mostErrorBytes keeps the errors of a set's revisions from filling its record.
const mostErrorBytes = 1000

// ending returns the change to a set's history that says how the run has ended.
func ending(p *plan.Plan, err error) func(*set.History) {
	return func(h *set.History) {
		if h.Applying.ID == p.Progress.ID && err == nil && !p.Input.Partial {
			h.Applying.Finished = true
		}
		newest := h.Newest()
		if p.Revision == nil || newest == nil || newest.ID != p.Revision.ID {
			return
		}
		newest.Outcome, newest.Error, newest.WaitsUntil = set.Deployed, "", time.Time{}
		if errors.Is(err, context.Canceled) || err == nil && p.Input.Partial {
			newest.Outcome = set.Interrupted
		} else if err != nil {
			newest.Outcome, newest.Error = set.Failed, strings.ToValidUTF8(fmt.Sprintf("%.*s", mostErrorBytes, err), "")
		}
	}
}

// waiting returns the change to a set's history that says that the run is alive, though it has no lease.
func (r *run) waiting(p *plan.Plan) func(*set.History) {
	return func(h *set.History) {
		if newest := h.Newest(); p.Revision != nil && newest != nil && newest.ID == p.Revision.ID {
			newest.WaitsUntil = time.Now().Add(r.opts.LeaseDuration).UTC().Truncate(time.Millisecond)
		}
	}
}

// showAlive says that again and again, until it is stopped.
func (r *run) showAlive(ctx context.Context, p *plan.Plan) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for r.env.Lease != nil && p.Revision != nil && conn.Sleep(ctx, r.opts.LeaseDuration/3) == nil {
			_ = r.store().Modify(ctx, func(record *set.Record) bool { // If this fails, the revision looks interrupted for a while.
				r.waiting(p)(&record.History)
				return record.Exists()
			})
		}
	})
	return func() {
		cancel()
		renewer.Wait()
	}
}

// discard deletes the Secrets of revisions, and returns the change that forgets those whose Secrets are gone.
func (r *run) discard(ctx context.Context, revisions []set.Revision) (forget func(*set.History), err error) {
	gone := map[string]bool{}
	for _, revision := range revisions {
		fault := r.history().Delete(ctx, revision)
		// What we may never delete must not stay on the record for ever.
		if gone[revision.ID] = fault == nil || conn.Denied(fault); fault != nil && ctx.Err() == nil {
			r.env.API.Conn.Warn(fmt.Sprintf("revision %d of set %s cannot be deleted: %v", revision.Number, r.settings.Set, fault))
		}
		if !gone[revision.ID] {
			err = cmp.Or(err, fault)
		}
	}
	return func(h *set.History) {
		h.Revisions = slices.DeleteFunc(h.Revisions, func(revision set.Revision) bool { return gone[revision.ID] })
	}, err
}

// endHistory deletes all revisions of a set, under its lease.
func (r *run) endHistory(ctx context.Context) error {
	h := r.env.Lease.Record().History
	// A run that is killed from here on must not send the next one looking for hooks.
	if h.HasDeleteHooks() {
		err := r.env.Lease.Update(ctx, func(record *set.Record) {
			for i := range record.History.Revisions {
				record.History.Revisions[i].DeleteHooks = false
			}
		})
		if err != nil {
			return err
		}
	}
	if _, err := r.discard(ctx, h.Revisions); err != nil {
		return fmt.Errorf("deleting the history of set %s: %w", r.settings.Set, err)
	}
	return nil
}

// noteEnd records what a run has learned after giving up the lease, or without one: how its revision and its Jobs have ended.
func (r *run) noteEnd(ctx context.Context, p *plan.Plan, steps []*plan.Step, failure error) error {
	ends := r.env.Lease != nil && (p.Revision != nil || p.Event != "")
	if r.settings.Set == nil || r.env.Mode != execute.Real || !ends && !slices.ContainsFunc(steps, func(s *plan.Step) bool { return s.JobEnd != 0 }) {
		return nil
	}
	ctx, cancel := execute.WithGrace(ctx)
	defer cancel()
	var surplus []set.Revision
	err := r.store().Modify(ctx, func(record *set.Record) bool {
		if ends {
			ending(p, failure)(&record.History)
			surplus = record.History.Surplus()
		}
		return (plan.NoteJobEnds(record, steps) || ends) && record.Exists()
	})
	if err != nil || len(surplus) == 0 {
		return err
	}
	forget, _ := r.discard(ctx, surplus) // The next revision tries again.
	return r.store().Modify(ctx, func(record *set.Record) bool {
		forget(&record.History)
		return record.Exists()
	})
}
