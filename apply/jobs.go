package apply

import (
	"context"
	"maps"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apply/internal/record"
)

func (it *item) deletesItself() bool {
	return it.id.GroupKind() == jobKind && valueAt(it.manifest, "spec", "ttlSecondsAfterFinished") != nil
}

func (it *item) jobKey() string { return it.id.Namespace + "/" + it.id.Name }

// ranBefore reports that the item is a Job which this set has run as it is, and which is gone.
func (r *run) ranBefore(ctx context.Context, it *item) bool {
	if r.set == nil || !it.deletesItself() {
		return false
	}
	job := r.record.Jobs[it.jobKey()]
	if job.Digest != it.digest || it.live != nil && (it.live.UID != job.UID || it.live.DeletionTimestamp == nil) {
		return false
	}
	if job.Completed {
		return true
	}
	// No run saw its end. If its events have expired too, running it twice is the greater risk.
	events, _, _ := list[corev1.Event](ctx, r.api, listing{
		kind: wellKnown(schema.GroupKind{Kind: "Event"}, "events", true), namespace: it.id.Namespace,
		selectors: url.Values{"fieldSelector": {"involvedObject.uid=" + string(job.UID)}},
	})
	for _, event := range events {
		if event.Reason == "Completed" {
			return true
		}
	}
	return len(events) == 0
}

// rememberedJobs adds the Jobs of this run to those remembered, and with forget drops all others.
func (r *run) rememberedJobs(before map[string]record.Job, forget bool) map[string]record.Job {
	jobs := map[string]record.Job{}
	if !forget {
		maps.Copy(jobs, before)
	}
	for _, it := range r.items {
		if !it.deletesItself() {
			continue
		}
		job, known := before[it.jobKey()]
		if c := it.outcome; c.UID != "" && (c.Action.Modifies() || c.Action == Unchanged) {
			job, known = record.Job{Digest: it.digest, UID: c.UID, Completed: job.Completed && job.UID == c.UID}, true
		}
		if known {
			jobs[it.jobKey()] = job
		}
	}
	return jobs
}

// noteJobEnds records which Jobs were seen to complete, and forgets those that failed, so that they run again.
func (r *run) noteJobEnds(ctx context.Context) error {
	if r.set == nil || len(r.jobEnds) == 0 {
		return nil
	}
	tidy, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer afterGrace(ctx, cancel)()
	return r.store().Modify(tidy, func(rec *record.Record) (changed bool) {
		for it, ok := range r.jobEnds {
			job := rec.Jobs[it.jobKey()]
			if job.UID != it.outcome.UID || job.Completed {
				continue
			}
			job.Completed, changed = true, true
			if rec.Jobs[it.jobKey()] = job; !ok {
				delete(rec.Jobs, it.jobKey())
			}
		}
		return changed
	})
}
