package apply

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/internal/wire/conn"
)

// recreate deletes the object and creates the item in its place, once it is sure that it can.
func (w *write) recreate(ctx context.Context, why string) (*Change, error) {
	r, old := w.run, w.live
	if !r.approves(w.meta.UID) {
		return nil, fmt.Errorf("it would have to be recreated (%s), which is not in the plan", why)
	}
	if w.item.id == idOf(namespaceKind, "", r.namespace) && r.set != nil {
		return nil, fmt.Errorf("%w: it holds the set's record", ErrDataLoss)
	}
	if dependant, owns := r.dependants[w.meta.UID]; owns {
		return nil, fmt.Errorf("it would have to be recreated (%s), but %w: it owns %s, which is in the input", why, ErrDataLoss, dependant)
	}
	if !r.opts.AllowDataLoss {
		self := found{address: w.item.address, live: w.meta}
		if loss, err := r.newGuard(self).dataIn(ctx, self); err != nil {
			return nil, fmt.Errorf("it would have to be recreated (%s), but %w", why, err)
		} else if loss != "" {
			return nil, fmt.Errorf("it would have to be recreated (%s), but %w: %s; --allow-data-loss goes ahead", why, ErrDataLoss, loss)
		}
	}
	body, err := w.replacement(ctx)
	if err != nil {
		return nil, err
	}
	if r.opts.DryRun != DryRunClient {
		if err := w.vet(ctx, body); webhookDown(err) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("it stays as it is, since its replacement would be refused: %w", w.scrub(bare(err)))
		}
	}
	w.notes = []string{why}
	if w.dry {
		w.item.replaced.Store(true)
		return w.outcome(Recreated, old.object(), w.computed(w.withDefaults(ctx, body))), nil
	}
	gone, err := r.api.remove(ctx, w.item.address, metav1.Preconditions{UID: &old.meta.UID}, false)
	if err != nil {
		return nil, w.staleIfConflict(err)
	}
	w.item.replaced.Store(true)
	if !gone {
		if err := r.awaitGone(ctx, w.item.address, old.meta); err != nil {
			return nil, fmt.Errorf("it was deleted to be recreated, and must be applied again when it is gone: %w", bare(err))
		}
	}
	after, err := w.createAnew(ctx, body)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrGone, w.scrub(bare(err)))
	}
	return w.outcome(Recreated, nil, after), nil
}

// replacement is the whole manifest, since yielded fields have no owner on a
// new object. It starts at the size to which an autoscaler had brought the old one.
func (w *write) replacement(ctx context.Context) (map[string]any, error) {
	body, keys := w.marked(), w.item.replicasKeys()
	size := valueAt(w.live.object(), keys...)
	if size == nil || valueAt(body, keys...) != nil && len(w.owners.Holders(keys...)) == 0 {
		return body, nil
	}
	scaled, err := w.autoscaled(ctx, false)
	if scaled {
		body = withValue(body, size, keys...)
	}
	return body, err
}

// createAnew tries on while the old object's port, address or quota is still being given back.
func (w *write) createAnew(ctx context.Context, body map[string]any) (*stored, error) {
	// Between the delete and the create is the worst place to stop.
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), controllerLag)
	defer cancel()
	defer afterGrace(ctx, cancel)()
	for tries := 1; ; tries++ {
		after, err := w.run.api.apply(grace, w.item.address, body, false, false)
		status, _ := refusalOf(err)
		passing := webhookDown(err) || mentions(status.Message, "exceeded quota", "already allocated")
		if !passing || conn.Sleep(grace, min(conn.Backoff(tries), time.Second)) != nil {
			return after, err
		}
		w.run.waiting(w.item.id, "the old object is gone, and the new one is not accepted yet")
	}
}

// vet asks whether the body could be created if the old object were gone.
// AlreadyExists comes last of all refusals, so it means yes.
func (w *write) vet(ctx context.Context, body map[string]any) error {
	if w.item.id.GroupKind() == serviceKind {
		var err error
		if body, err = w.withoutHeldAddresses(ctx, body); err != nil {
			return err
		}
	}
	_, err := w.run.api.tryCreate(ctx, w.item.address, body)
	if err == nil || apierrors.IsAlreadyExists(err) || w.fitsQuota(ctx, err) || w.dry && w.run.blamesNewObject(w.item, err) {
		return nil
	}
	return err
}

// withDefaults has the server fill in the body under another name, so that a
// diff does not show every default as removed.
func (w *write) withDefaults(ctx context.Context, body map[string]any) map[string]any {
	if w.run.opts.DryRun == DryRunClient {
		return body
	}
	alias := address{idOf(w.item.id.GroupKind(), w.item.id.Namespace, "preview-"+shortHash(w.item.digest)), w.item.kind}
	filled, err := w.run.api.tryCreate(ctx, alias, withValue(body, alias.id.Name, "metadata", "name"))
	if err != nil {
		return body
	}
	renamed, _ := replaceText(filled.object(), map[string]string{
		alias.id.Name: w.item.id.Name, string(filled.meta.UID): string(w.meta.UID),
	}).(map[string]any)
	return renamed
}

func replaceText(value any, replacements map[string]string) any {
	switch value := value.(type) {
	case string:
		if other, ok := replacements[value]; ok && value != "" {
			return other
		}
	case map[string]any:
		for key, child := range value {
			value[key] = replaceText(child, replacements)
		}
	case []any:
		for i, child := range value {
			value[i] = replaceText(child, replacements)
		}
	}
	return value
}
