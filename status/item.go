package status

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// item is one target and what has been seen of it.
type item struct {
	index  int
	result Result
	kind   thole.Kind
	object *unstructured.Unstructured // as last seen; nil if absent
	// uid is the object that a deletion waits for.
	uid types.UID
	// settled means that the goal was met, or else err says why it never will be.
	settled bool
	err     error
	stream  *stream

	coveredBy *beneath // which watches its pods
	logOf     run
	log       []string
	remaining string    // what a Namespace was last said to hold
	due       time.Time // when a Deployment is judged again
}

// begin settles an item if that takes no request.
func (w *waiter) begin(it *item, kind thole.Kind, err error) {
	target := &it.result.Target
	if err == nil && target.Name == "" {
		err = errors.New("the target has no name")
	}
	if err != nil {
		w.unreadable(it, err)
		return
	}
	it.kind, it.uid = kind, target.UID
	target.Namespace = cmp.Or(target.Namespace, w.client.Namespace())
	if !kind.Namespaced {
		target.Namespace = ""
	}
	switch {
	case target.UID == "" || w.options.For.mode == forDeletion:
	case target.Object != nil && target.Object.GetResourceVersion() != "":
		w.saw(it, target.Object)
	case w.options.For.mode == forReady && builtin.Is(kind.GroupKind(), builtin.AlwaysReady) && !w.mayRule(target.Object):
		w.record(it, verdict{Status: Status{State: Ready}, met: true})
	}
}

// ruled returns the verdict of the caller's rule, if it has one for the object.
func (w *waiter) ruled(obj *unstructured.Unstructured) (Status, bool) {
	if w.options.Rule == nil || w.options.For.mode != forReady {
		return Status{}, false
	}
	return w.options.Rule(obj)
}

// mayRule reports whether the caller's rule may be for a target, of which the manifest may be nil.
func (w *waiter) mayRule(manifest *unstructured.Unstructured) bool {
	if manifest == nil {
		return w.options.Rule != nil
	}
	_, ruled := w.ruled(manifest)
	return ruled
}

// saw takes in an object of the item's name.
func (w *waiter) saw(it *item, obj *unstructured.Unstructured) {
	if it.settled {
		return
	}
	if it.uid != "" && it.uid != obj.GetUID() {
		w.missed(it)
		return
	}
	if it.object != nil && it.object.GetUID() == obj.GetUID() && obj.GetGeneration() < it.object.GetGeneration() {
		return // from a server that lags behind the caller's write
	}
	if w.options.For.mode == forDeletion {
		it.uid = obj.GetUID()
	}
	it.object = obj
	v := w.options.For.judge(obj)
	if own, ruled := w.ruled(obj); ruled {
		v = verdict{Status: own, met: own.State == Ready, hopeless: own.State == Failed}
	} else if w.options.For.mode == forReady {
		v.Status = w.refine(it, v.Status)
		v.met = v.State == Ready
	}
	w.record(it, v)
}

// refine corrects what an object says of itself by what only the cluster, or time, can tell.
func (w *waiter) refine(it *item, own Status) Status {
	if class := unboundClass(it.object); class != "" {
		return w.ofUnbound(it.object, class)
	}
	if own.State == Ready {
		if why := w.unreported(it); why != "" {
			return Status{Updating, why}
		}
	} else if due, _ := deadlineOf(it.object); it.kind.GroupKind() == builtin.Deployment && due.After(it.due) {
		it.due = due
		w.after(time.Until(due), func() { w.judgeAgain(builtin.Deployment) })
	}
	return own
}

// judgeAgain follows a lookup, which may also bear on causes.
func (w *waiter) judgeAgain(kind schema.GroupKind) {
	w.changed = true
	for _, it := range w.items {
		if it.object != nil && it.kind.GroupKind() == kind {
			w.saw(it, it.object)
		}
	}
}

// missed takes in that the item's object does not exist.
func (w *waiter) missed(it *item) {
	if it.settled {
		return
	}
	last := cmp.Or(it.object, it.result.Target.Object)
	it.object = nil
	switch {
	case w.options.For.mode == forDeletion:
		w.record(it, verdict{Status: Status{Absent, "deleted"}, met: true})
	case last != nil && deletesItself(last) && w.options.For.mode != forCreation:
		w.traceJob(it, last)
	default:
		w.absent(it)
	}
}

func (w *waiter) absent(it *item) {
	if it.uid != "" {
		w.record(it, verdict{Status: Status{Absent, "was deleted during the wait"}, hopeless: true})
		return
	}
	w.record(it, verdict{Status: Of(nil)})
}

// unreadable gives up on an item that cannot be watched.
func (w *waiter) unreadable(it *item, err error) {
	if errors.Is(err, thole.ErrUnknownKind) && w.options.For.mode == forDeletion {
		w.missed(it)
	} else if !it.settled {
		it.err = err
		w.record(it, verdict{Status: Status{Unknown, err.Error()}, hopeless: true})
	}
}

func (w *waiter) record(it *item, v verdict) {
	if it.settled {
		return
	}
	w.changed = true
	next := it.result
	next.Status, next.Met = v.Status, v.met
	if v.met || v.State == Absent {
		next.Cause, next.Log = "", nil
	}
	if v.met || v.hopeless {
		it.settled = true
		w.open--
		it.stream.release()
	}
	if !v.met && v.hopeless {
		w.failed = true
		it.err = cmp.Or(it.err, ErrFailed)
	}
	w.publish(it, next)
}

func (w *waiter) publish(it *item, next Result) {
	last := it.result
	it.result = next
	same := last.Met == next.Met && last.Status == next.Status && last.Cause == next.Cause && slices.Equal(last.Log, next.Log)
	if !same && w.options.Progress != nil {
		w.options.Progress(it.index, next)
	}
}
