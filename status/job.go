package status

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
)

// traceTime bounds each search for the end of a Job that is gone. Its last event is written after its last status.
const traceTime = 10 * time.Second

// traceJob finds out how a self-deleting Job ended. Being gone proves nothing: it deletes itself after failing too.
func (w *waiter) traceJob(it *item, last *unstructured.Unstructured) {
	key, uid := it.key(), cmp.Or(it.uid, last.GetUID())
	w.spawn(func() {
		ended := replayJob(w.work, w.client, last)
		if ended == nil {
			ended = jobFromEvents(w.work, w.client, key, uid)
		}
		w.post(func() {
			switch {
			case it.object != nil: // another of its name has come meanwhile
			case ended == nil:
				w.absent(it)
			default:
				v := w.options.For.judge(ended)
				v.hopeless = !v.met
				if v.met && v.State == Ready {
					v.Reason = "completed, and deleted itself"
				}
				w.record(it, v)
			}
		})
	})
}

// replayJob follows a Job from the version last seen, which the server remembers for some minutes.
func replayJob(ctx context.Context, c *thole.Client, last *unstructured.Unstructured) *unstructured.Unstructured {
	if last.GetResourceVersion() == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, traceTime)
	defer cancel()
	jobs := thole.ForGVK[unstructured.Unstructured](c, last.GroupVersionKind()).In(last.GetNamespace())
	for event, err := range live.WatchObject(ctx, jobs, last.GetName(), last) {
		if err != nil || event.Object == nil {
			continue
		}
		if event.Object.GetUID() == last.GetUID() && ofJob(event.Object).State != Updating {
			return event.Object
		}
		if event.Type == live.Removed {
			break
		}
	}
	return nil
}

// jobFromEvents returns a stand-in that bears the condition of which the Job's events tell, or nil.
// Without a UID, the latest event of any Job of that name decides.
func jobFromEvents(ctx context.Context, c *thole.Client, key types.NamespacedName, uid types.UID) *unstructured.Unstructured {
	ctx, cancel := context.WithTimeout(ctx, traceTime)
	defer cancel()
	about := fields.Set{"involvedObject.kind": "Job", "involvedObject.name": key.Name}
	if uid != "" {
		about["involvedObject.uid"] = string(uid)
	}
	var latest, ending *corev1.Event
	synced := false
	for event, err := range live.Watch(ctx, thole.For[corev1.Event](c).In(key.Namespace), thole.FieldSelector(about.AsSelector())) {
		if err != nil {
			continue
		}
		synced = synced || event.Type == live.Synced
		if e := event.Object; e != nil {
			if latest == nil || lastSeen(e).After(lastSeen(latest)) {
				latest = e
			}
			if jobEnding(e) != "" && (ending == nil || !lastSeen(e).Before(lastSeen(ending))) {
				ending = e
			}
		}
		if synced && (ending != nil || uid == "") {
			break
		}
	}
	if ending == nil || (ending.InvolvedObject.UID != latest.InvolvedObject.UID && lastSeen(latest).After(lastSeen(ending))) {
		return nil
	}
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "batch/v1", "kind": "Job",
		"status": map[string]any{"conditions": []any{
			map[string]any{"type": jobEnding(ending), "status": "True", "reason": ending.Reason, "message": ending.Message},
		}},
	}}
}

// jobEnding returns the condition that the Job controller announces with this event, if any.
func jobEnding(event *corev1.Event) string {
	switch event.Reason {
	case "Completed":
		return "Complete"
	case "BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "FailedIndexes", "MaxFailedIndexesExceeded":
		return "Failed"
	}
	return ""
}
