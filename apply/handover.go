package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// HandOverOptions say which set to hand to which tool. The first four are as in [Options].
type HandOverOptions struct {
	Namespace, Set, FieldManager string
	LeaseDuration                time.Duration
	// Revision, unless 0, must still be the set's newest.
	Revision int
	// To is the field manager that gets the set's fields, as if it had applied them.
	To string
	// Labels and Annotations are the tool's marks. Every member gets them, except hooks.
	Labels, Annotations map[string]string
}

// HandOver is [Disown] for a set whose members go to another tool. It returns how many it has handed over.
func HandOver(ctx context.Context, c *thole.Client, opts HandOverOptions) (int, error) {
	if opts.To == "" {
		return 0, errors.New("no field manager is named to hand the set to")
	}
	r, err := newRun(c, Options{Namespace: opts.Namespace, Set: opts.Set, FieldManager: opts.FieldManager, LeaseDuration: opts.LeaseDuration})
	if err != nil {
		return 0, err
	}
	var handed atomic.Int64
	check := func(record *set.Record) error {
		if newest := record.History.Newest(); opts.Revision != 0 && newest != nil && newest.Number != opts.Revision {
			return fmt.Errorf("set %s has had revision %d since", record.Ref, newest.Number)
		}
		return nil
	}
	err = r.disown(ctx, true, check, func(ctx context.Context, o *observe.Object, applier string) error {
		changed, err := r.remark(ctx, o.Address, opts.To, func(live *metav1.ObjectMeta) bool {
			if live.UID != o.Live.UID() || live.Labels[marked.MemberLabel] != o.Live.Meta.Labels[marked.MemberLabel] {
				return false
			}
			give(live, o.Kind.APIVersion(), applier, opts)
			return true
		})
		if changed {
			handed.Add(1)
		}
		return err
	})
	return int(handed.Load()), err
}

// give edits a member's metadata to make it the tool's.
func give(live *metav1.ObjectMeta, apiVersion, applier string, opts HandOverOptions) {
	owners := &fields.Owners{Entries: live.ManagedFields, Manager: opts.To, Absorbs: func(e metav1.ManagedFieldsEntry) bool {
		return slices.Contains([]string{applier, applier + set.UpdateSuffix}, e.Manager)
	}}
	live.ManagedFields = owners.Rewrite(apiVersion, owners.Mine())
	if live.Annotations[object.HookRunAnnotation] == "" {
		maps.Copy(live.Labels, opts.Labels)
		for key, value := range opts.Annotations {
			setMark(&live.Annotations, key, value)
		}
	}
	delete(live.Labels, marked.MemberLabel)
	for _, key := range []string{marked.MemberAnnotation, object.HookRunAnnotation, object.DigestKey(applier)} {
		delete(live.Annotations, key)
	}
}

// setMark sets a label or an annotation, or for an empty value removes it.
func setMark(marks *map[string]string, key, value string) {
	if value == "" {
		delete(*marks, key)
		return
	}
	if *marks == nil {
		*marks = map[string]string{}
	}
	(*marks)[key] = value
}

// remarkTries bounds the races lost to a busy controller.
const remarkTries = 20

// remark stores an object's labels, annotations and managed fields as edit leaves them, until edit reports that
// there is nothing left to do. That may take a second write, as the server enters the new marks under the writer's name.
func (r *run) remark(ctx context.Context, at object.Address, writer string, edit func(*metav1.ObjectMeta) bool) (changed bool, err error) {
	live, err := r.env.API.GetMetadata(ctx, at)
	for tries := 1; err == nil && live != nil; tries++ {
		meta := live.Meta.DeepCopy()
		if !edit(meta) {
			break
		} else if tries > remarkTries {
			return changed, errors.New("it keeps changing")
		}
		live, err = api.Writer{Client: r.env.API, Manager: writer}.SetMarks(ctx, at, meta)
		if changed = changed || err == nil; apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			_ = conn.Sleep(ctx, conn.Backoff(min(tries, 4))) // The read reports the end.
			live, err = r.env.API.GetMetadata(ctx, at)
		}
	}
	return changed, err
}
