package gitops

import (
	"strconv"
	"testing"
	"time"

	"github.com/thole-dev/thole/apply"
)

func TestEveryMemberIsVerifiedWithinAnHourAndNotAllAtOnce(t *testing.T) {
	l, start := newLedger("thole"), time.Unix(0, 0)
	result, last := &apply.Result{}, map[apply.ID]time.Time{}
	for i := range 1000 {
		id := apply.ID{Kind: "ConfigMap", Name: strconv.Itoa(i)}
		result.Changes, last[id] = append(result.Changes, apply.Change{ID: id, Action: apply.Unchanged}), start
	}
	// No fetch and no drift begins a round.
	for now, ok := start, true; now.Sub(start) < 5*time.Hour; now, ok = l.nextRound() {
		due := l.dueForVerifying(now)
		if l.end(result, nil, true, now); !ok || len(due) > 500 {
			t.Fatalf("after %v: a round is planned: %v, and verifies %d", now.Sub(start), ok, len(due))
		}
		for id, at := range last {
			if now.Sub(at) >= time.Hour {
				t.Fatalf("%s has not been verified for %v", id, now.Sub(at))
			}
			if due[id] {
				last[id] = now
			}
		}
	}
}
