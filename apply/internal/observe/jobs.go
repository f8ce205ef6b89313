package observe

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// JobEnd is how a Job that deletes itself has ended.
type JobEnd int

// The ends. The zero value stands for a Job that has not ended, and for any other object.
const (
	JobCompleted JobEnd = iota + 1
	JobFailed
	// JobVanished means that it is gone, and nothing is left to tell how it ended.
	JobVanished
)

// jobEnd tells of a Job that the set has run with this manifest, and that is gone.
func (r *Observer) jobEnd(ctx context.Context, o *input.Object, c *Cluster) JobEnd {
	if c.Record == nil || o.JobKey() == "" {
		return 0
	}
	job, live := c.Record.Jobs[o.JobKey()], c.Objects[o.ID].Live
	switch {
	case job.Digest != o.Digest || live != nil && (live.UID() != job.UID || live.Meta.DeletionTimestamp == nil):
		return 0
	case job.Completed:
		return JobCompleted
	case job.Failed:
		return JobFailed
	}
	// Events that we may not read tell as little as those that have expired.
	events, _, _ := api.List[corev1.Event](ctx, r.API, api.Listing{
		Kind: builtin.V1(builtin.Event), Namespace: o.ID.Namespace, Fields: "involvedObject.uid=" + string(job.UID),
	})
	switch {
	case slices.ContainsFunc(events, func(e *corev1.Event) bool { return e.Reason == "Completed" }):
		return JobCompleted
	case len(events) > 0:
		return JobFailed
	}
	return JobVanished
}
