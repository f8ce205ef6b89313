package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/record"
	"github.com/thole-dev/thole/apply/internal/secret"
)

// errStale means that the object changed between a look at it and a write that relied on the look.
var errStale = errors.New("the object keeps changing under the write")

// write is one attempt to make the server's object match an item. A dry run
// takes the same steps, so that a plan cannot differ from its run.
type write struct {
	run  *run
	item *item
	dry  bool

	// meta is nil for an absent object, and live also while only metadata is known.
	meta   *metav1.ObjectMeta
	live   *stored
	owners fields.Owners
	entry  fields.Tree

	body map[string]any
	// pinned is set if the body depends on who owned what when we looked.
	pinned bool
	local  bool
	notes  []string
}

func (w *write) see(meta *metav1.ObjectMeta, live *stored) {
	w.meta, w.live, w.entry = meta, live, nil
	w.owners = fields.Owners{Manager: w.run.api.manager, Absorbs: w.run.absorbs}
	if meta != nil {
		w.owners.Entries = meta.ManagedFields
	}
}

func (w *write) applied() fields.Tree {
	if w.entry == nil {
		w.entry = w.owners.Applied()
	}
	return w.entry
}

func (w *write) note(format string, args ...any) {
	w.notes = append(w.notes, fmt.Sprintf(format, args...))
}

func (w *write) scrub(err error) error {
	if w.item.id.GroupKind() != secretKind {
		return err
	}
	return secret.Scrubber(w.marked(), w.live.object()).Error(err)
}

// attempt makes the write. Without look it takes the object to be absent.
func (w *write) attempt(ctx context.Context, look bool) (*Change, error) {
	w.see(nil, nil)
	if look {
		if err := w.look(ctx); err != nil {
			return nil, err
		}
	}
	if err := w.claim(); err != nil {
		return nil, err
	}
	if _, err := w.compose(ctx); err != nil {
		return nil, err
	}
	switch {
	case w.live == nil:
		return w.create(ctx)
	case w.item.recreate == RecreateAlways:
		return w.recreate(ctx, "as asked")
	}
	before := w.live.object()
	after, err := w.update(ctx)
	if apierrors.IsInvalid(err) && !w.run.immutable(ctx, w.item, err) {
		after, err = w.repair(ctx, err)
	}
	switch {
	case errors.Is(err, errRunsAgain):
		return w.recreate(ctx, "it changed")
	case apierrors.IsInvalid(err) && w.run.immutable(ctx, w.item, err):
		_, causes := refusalOf(err)
		if w.item.recreate == RecreateNever {
			return nil, &immutableError{causes: causedFields(causes), cause: w.scrub(bare(err))}
		}
		return w.recreate(ctx, causedFields(causes)+" cannot be changed in place")
	case err != nil:
		return nil, err
	case sameContent(w.item.kind, before, after.object()):
		return w.outcome(Unchanged, nil, after), nil
	}
	return w.outcome(Updated, before, after), nil
}

// look reads the object. One that is being deleted gets time to go, since a write to it would go with it.
func (w *write) look(ctx context.Context) error {
	at := w.item.address
	if w.dry && w.item.served != nil {
		at.kind = *w.item.served
	}
	live, err := w.run.api.get(ctx, at)
	if err != nil || live == nil {
		return err
	}
	if live.meta.DeletionTimestamp != nil && !w.dry {
		// Others may be held by a finalizer that the manifest is about to remove.
		kind, patient := at.id.GroupKind(), ctx
		if kind != namespaceKind && kind != definitionKind && kind != podKind {
			var cancel func()
			patient, cancel = context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
		}
		switch err := w.run.awaitGone(patient, at, live.meta); {
		case err == nil:
			w.item.replaced.Store(true)
			return w.look(ctx)
		case ctx.Err() != nil || patient.Err() == nil:
			return err
		}
	}
	if live.meta.DeletionTimestamp != nil {
		w.note("it is being deleted, and must be applied again when it is gone")
	}
	w.see(live.meta, live)
	return nil
}

// marked returns the manifest with our marks.
func (w *write) marked() map[string]any {
	r := w.run
	body := fields.At("metadata", "annotations", r.digestKey).With(w.item.manifest, w.item.digest)
	id, name := r.setID, ""
	if r.set != nil {
		name = r.set.String()
	} else if w.meta != nil && w.applied().Field("metadata", "labels", record.MemberLabel) != nil {
		// Applying without the marks would drop the object from its set, as an orphan.
		id, name = w.meta.Labels[record.MemberLabel], w.meta.Annotations[record.MemberAnnotation]
	}
	if id == "" {
		return body
	}
	if name != "" {
		mapAt(body, "metadata", "annotations")[record.MemberAnnotation] = name
	}
	return fields.At("metadata", "labels", record.MemberLabel).With(body, id)
}

func (w *write) create(ctx context.Context) (*Change, error) {
	if w.dry && (w.run.opts.DryRun == DryRunClient || w.awaitsContainer()) {
		return w.outcome(Created, nil, w.computed(w.body)), nil
	}
	after, err := w.run.api.apply(ctx, w.item.address, w.body, false, w.dry)
	switch {
	case apierrors.IsConflict(err):
		return nil, fmt.Errorf("%w: %w", errStale, w.scrub(bare(err)))
	case w.dry && (w.run.blamesNewObject(w.item, err) || w.outdatedSchema(err)):
		after = w.computed(w.body)
	case err != nil:
		return nil, err
	}
	return w.outcome(Created, nil, after), nil
}

// awaitsContainer reports that the server cannot judge the item yet: its
// namespace is still to be created, or its definition to be created or changed.
func (w *write) awaitsContainer() bool {
	for _, n := range w.item.needs {
		if n.item == nil || n.declared || !w.run.modified(n.id) {
			continue
		}
		if kind := n.id.GroupKind(); kind == namespaceKind && n.item.outcome.Action != Updated ||
			kind == definitionKind && (n.item.outcome.Action != Updated || w.item.served == nil || w.item.served.Version != w.item.kind.Version) {
			return true
		}
	}
	return false
}

func (w *write) computed(object map[string]any) *stored {
	w.local = true
	return &stored{decoded: object}
}

// errRunsAgain stops an update of something that does its work only when it is created.
var errRunsAgain = errors.New("changed")

func (w *write) update(ctx context.Context) (*stored, error) {
	kind := w.item.id.GroupKind()
	runsOnce := w.item.recreate == RecreateOnChange && (kind == jobKind || kind == podKind)
	if !w.dry {
		if err := w.takeOver(ctx); err != nil {
			return nil, err
		}
	}
	if w.dry || runsOnce {
		after, err := w.rehearse(ctx)
		if err == nil && runsOnce && !sameContent(w.item.kind, w.live.object(), after.object()) {
			err = errRunsAgain
		}
		if err != nil || w.dry {
			return after, err
		}
	}
	return w.send(ctx, false)
}

// rehearse finds what an update would store.
func (w *write) rehearse(ctx context.Context) (*stored, error) {
	if w.run.opts.DryRun == DryRunClient || w.dry && w.awaitsContainer() {
		return w.computed(w.merged()), nil
	}
	after, err := w.send(ctx, true)
	if absorbed := w.owners.Absorbed(); len(absorbed) > 0 && (err == nil || apierrors.IsInvalid(err)) {
		w.note("taken over from %s", strings.Join(absorbed, ", "))
		return w.tryWhole(ctx, w.merged())
	}
	if w.dry && err != nil && w.outdatedSchema(err) {
		return w.computed(w.merged()), nil
	}
	return after, err
}

// outdatedSchema reports that the server judged the item by a definition which the run would change first.
func (w *write) outdatedSchema(err error) bool {
	status, _ := refusalOf(err)
	return w.item.definition != nil && w.run.modified(w.item.definition.crd) &&
		(mentions(status.Message, "not declared in schema", "unknown field", "typed patch object") || apierrors.IsInvalid(err) && !mentions(status.Message, "immutable"))
}

func (w *write) merged() map[string]any {
	return fields.Merge(w.live.object(), w.body, w.owners.Mine(), w.owners.Theirs())
}

// failure lets a plan show the change that a conflict or an immutable field stands in the way of.
func (w *write) failure(err error) *Change {
	c := w.item.failure(err)
	if _, conflict := errors.AsType[*ConflictError](err); w.dry && (conflict || errors.Is(err, ErrImmutable)) {
		c.Local = true
		c.show(w.item.kind, w.live.object(), w.merged())
	}
	return c
}

func (w *write) outcome(action Action, before map[string]any, after *stored) *Change {
	if action == Updated && w.run.set == nil && w.meta.Annotations[record.MemberAnnotation] != "" {
		w.note("it stays in the set %s, whose next run may undo this", w.meta.Annotations[record.MemberAnnotation])
	}
	if action != Created && action != Recreated && w.applied() == nil && slices.ContainsFunc(w.meta.ManagedFields, w.keptByKubectl) {
		w.note("kubectl owns its fields too, so one dropped from the manifest will stay; --take-over kubectl ends that")
	}
	c := w.item.change(action, strings.Join(w.notes, "; "))
	c.UID, c.metadata, c.Local = "", nil, w.local
	if !w.dry {
		c.UID, c.stored = after.meta.UID, seal(after.raw)
		return c
	}
	if w.meta != nil {
		c.UID = w.meta.UID
	}
	if action != Unchanged {
		c.show(w.item.kind, before, after.object())
	}
	return c
}
