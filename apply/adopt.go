package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// ErrSetExists says that [Adopt] has found a set of that name which has another past.
var ErrSetExists = errors.New("the set exists already")

// Adopted is a revision that another tool has deployed.
type Adopted struct {
	// ID tells it from every other, also of a set that has been deleted.
	ID string
	// Revision gives the Number, Outcome, Time, User and Source.
	Revision Revision
	Objects  []manifest.Object
	// Keep is as in [Options].
	Keep func(ID) bool
	// Current says that its objects may be in the cluster, and are to become members. Of the others, one that cannot be read is left out, with a warning.
	Current bool
}

// Tool says how to know what another tool has written.
type Tool struct {
	// Managers are its field managers. So is any that has set one of the Annotations.
	Managers []string
	// Labels and Annotations are the keys of the marks that it adds to every manifest.
	Labels, Annotations []string
}

// AdoptOptions say what to adopt. The first four are as in [Options].
type AdoptOptions struct {
	Namespace, Set, FieldManager string
	LeaseDuration                time.Duration
	From                         Tool
	// Only, if set, picks the objects to take by their metadata on the server. Members of other sets are never taken.
	Only func(live metav1.Object) bool
}

// Adopt makes a new set of what another tool has deployed, with the revisions as its history, oldest first.
// It returns how many objects it has taken, and can be called again after a failure.
//
// It changes only marks and who owns which field. No object is created, no drift is undone and no hook
// runs. The tool's fields become ours where a manifest has them; the rest of them are defaults, and stay as they are.
func Adopt(ctx context.Context, c *thole.Client, revisions []Adopted, opts AdoptOptions) (taken int, err error) {
	r, err := newRun(c, Options{Namespace: opts.Namespace, Set: opts.Set, FieldManager: opts.FieldManager, LeaseDuration: opts.LeaseDuration})
	if err != nil || opts.Set == "" || len(revisions) == 0 {
		return 0, cmp.Or(err, errors.New("adopting needs a set and a revision"))
	}
	past, err := r.readAdopted(ctx, revisions)
	if err != nil {
		return 0, exported(err)
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	if err := r.seize(ctx, abort, past.enter); err != nil {
		return 0, err
	}
	if err = r.storeAdopted(ctx, past); err == nil {
		taken, err = r.takeAll(ctx, past, opts)
	}
	tidy, cancel := execute.WithGrace(ctx)
	defer cancel()
	return taken, errors.Join(err, r.env.Lease.Release(tidy, func(*set.Record) {}))
}

// adoptedRevision is one on its way into the history.
type adoptedRevision struct {
	set.Revision
	input   *input.Input
	packed  history.Packed
	current bool
}

type adoptedPast []adoptedRevision

func (r *run) readAdopted(ctx context.Context, revisions []Adopted) (past adoptedPast, err error) {
	event := input.Install
	for _, given := range revisions {
		settings, source := r.settings, given.Revision.Source
		settings.Keep = func(id object.ID) bool { return given.Keep != nil && given.Keep(ID(id)) }
		settings.Source = source.internal()
		in, err := input.Read(ctx, r.env.API.Conn, given.Objects, settings)
		if given.Revision.Outcome == Deployed {
			event = input.Upgrade
		}
		if _, faulty := errors.AsType[input.Faults](err); faulty && !given.Current {
			r.env.API.Conn.Warn(fmt.Sprintf("revision %d is left out of the history: %v", given.Revision.Number, err))
			continue
		} else if err != nil {
			return nil, err
		}
		packed, err := history.ContentOf(in).Pack(settings.Set.Namespace)
		if err != nil {
			return nil, err
		}
		past = append(past, adoptedRevision{input: in, packed: packed, current: given.Current, Revision: set.Revision{
			Number: given.Revision.Number, ID: given.ID, Outcome: set.Outcome(given.Revision.Outcome), Event: string(event),
			Time: given.Revision.Time.UTC().Truncate(time.Second), User: given.Revision.User, Origin: settings.Source.Origin,
			Input: in.Digest, Objects: len(in.Objects), Limit: DefaultHistory, Parts: packed.Parts(),
			DeleteHooks: slices.ContainsFunc(in.Hooks, func(o *input.Object) bool { return o.Hook.For(input.Delete) }),
		}})
	}
	return past, nil
}

// enter adds the revisions and their kinds to a record that is new, or that an earlier call has begun.
func (past adoptedPast) enter(record *set.Record) error {
	h := &record.History
	begun := slices.ContainsFunc(h.Revisions, func(known set.Revision) bool {
		return slices.ContainsFunc(past, func(given adoptedRevision) bool { return given.ID == known.ID })
	})
	if !begun && len(h.Revisions)+len(record.Scope.Kinds) > 0 {
		return fmt.Errorf("%w: %s", ErrSetExists, record.Ref)
	}
	for _, given := range past {
		if newest := h.Newest(); newest == nil || newest.Number < given.Number {
			h.Revisions = append(h.Revisions, given.Revision)
		}
	}
	for id := range past.members() {
		record.Scope.Add(id.GroupKind(), id.Namespace)
	}
	return nil
}

// members returns the manifests that each object may have had last, the newest first.
func (past adoptedPast) members() map[object.ID][]*input.Object {
	members := map[object.ID][]*input.Object{}
	for _, given := range slices.Backward(past) {
		for _, o := range slices.Concat(given.input.Objects, given.input.Hooks) {
			if given.current && !o.Kept {
				members[o.ID] = append(members[o.ID], o)
			}
		}
	}
	return members
}

func (r *run) storeAdopted(ctx context.Context, past adoptedPast) error {
	record, written := r.env.Lease.Record(), map[string]adoptedRevision{}
	for _, given := range past {
		if known := record.History.Find(given.Number); known == nil || known.ID != given.ID || known.Stored {
			continue
		}
		done, err := r.history().Write(ctx, given.Revision, given.packed, given.input.SecretDigests, map[string]types.UID{record.Ref.Namespace: record.UID()})
		if given.Stored = len(done) == len(given.packed); err != nil {
			return fmt.Errorf("revision %d of set %s cannot be stored: %w", given.Number, record.Ref, err)
		}
		written[given.ID] = given
	}
	return r.env.Lease.Update(ctx, func(record *set.Record) {
		for i := range record.History.Revisions {
			if known := &record.History.Revisions[i]; written[known.ID].input != nil {
				known.Parts, known.Stored = written[known.ID].Parts, written[known.ID].Stored
			}
		}
	})
}

func (r *run) takeAll(ctx context.Context, past adoptedPast, opts AdoptOptions) (int, error) {
	var taken atomic.Int64
	in := past[len(past)-1].input
	err := errors.Join(parallel.Map(r.opts.Concurrency, slices.Collect(maps.Values(past.members())), func(manifests []*input.Object) error {
		o := manifests[0]
		changed, err := r.remark(ctx, o.Address, in.UpdateManager(), func(live *metav1.ObjectMeta) bool {
			if label := live.Labels[marked.MemberLabel]; label != "" && label != in.SetID || opts.Only != nil && !opts.Only(live) {
				return false
			}
			return take(in, manifests, opts.From, live)
		})
		if changed {
			taken.Add(1)
		}
		return exported(o.Fail(err))
	})...)
	return int(taken.Load()), err
}

// take edits an object's metadata to make it a member, and reports false if nothing of it is the tool's.
func take(in *input.Input, manifests []*input.Object, from Tool, live *metav1.ObjectMeta) bool {
	o, managers := manifests[0], append(slices.Clone(from.Managers), in.UpdateManager())
	isMarked := false
	for _, key := range from.Annotations {
		isMarked = isMarked || live.Annotations[key] != nested.Text(o.Manifest, "metadata", "annotations", key)
		managers = append(managers, (&fields.Owners{Entries: live.ManagedFields, Manager: in.Manager}).Holders("metadata", "annotations", key)...)
	}
	owners := &fields.Owners{Entries: live.ManagedFields, Manager: in.Manager, Absorbs: func(e metav1.ManagedFieldsEntry) bool {
		return slices.Contains(managers, e.Manager)
	}}
	if len(owners.Absorbed()) == 0 && !isMarked {
		return false
	}

	for _, key := range from.Labels {
		setMark(&live.Labels, key, nested.Text(o.Manifest, "metadata", "labels", key))
	}
	for _, key := range from.Annotations {
		setMark(&live.Annotations, key, nested.Text(o.Manifest, "metadata", "annotations", key))
	}
	annotations := map[string]string{marked.MemberAnnotation: in.Set.String()}
	// The digest says that no other manifest has left fields behind.
	if !slices.ContainsFunc(manifests, func(other *input.Object) bool { return other.Digest != o.Digest }) {
		annotations[in.DigestKey] = o.Digest
	}
	if o.Hook != nil {
		annotations[object.HookRunAnnotation] = "adopted"
	}
	setMark(&live.Labels, marked.MemberLabel, in.SetID)
	held := fields.Leaf("metadata", "labels", marked.MemberLabel)
	for key, value := range annotations {
		setMark(&live.Annotations, key, value)
		held = held.Union(fields.Leaf("metadata", "annotations", key))
	}
	for _, m := range manifests {
		held = held.Union(owners.Mine().Within(m.Manifest))
	}
	live.ManagedFields = owners.Rewrite(o.Kind.APIVersion(), held)
	return true
}
