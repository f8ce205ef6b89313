package gitops

import (
	"time"

	"github.com/thole-dev/thole/apply"
)

// Some drift shows in nothing that a round reads, such as what a webhook has added that is now gone. So the server is asked
// about each member every verifyEvery, at times that are spread out, and rounds come often enough to do so within verifyWithin.
const (
	verifyEvery  = 45 * time.Minute
	verifyWithin = 55 * time.Minute
	verifySpread = 35 * time.Minute
)

// dueForVerifying returns the members that a round must ask the server about, and sets their next time.
func (l *ledger) dueForVerifying(now time.Time) map[apply.ID]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	due := map[apply.ID]bool{}
	for id, m := range l.members {
		if !m.verifyAt.After(now) {
			due[id], m.verifyAt = true, now.Add(verifyEvery)
		}
	}
	l.verifyBy = now.Add(verifyWithin - verifyEvery)
	return due
}

// nextRound returns when a round is called for, to repair or to verify, if one is.
func (l *ledger) nextRound() (due time.Time, ok bool) {
	due, ok = l.nextRepair()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.members) > 0 && (!ok || l.verifyBy.Before(due)) {
		return l.verifyBy, true
	}
	return due, ok
}
