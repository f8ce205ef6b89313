package watcher

import (
	"time"

	"github.com/thole-dev/thole/internal/wire/conn"
)

// refusalGrace covers a restarted server that has not yet loaded its roles, accounts and kinds.
const refusalGrace = 3 * time.Second

// Judge decides when a watch that has to end some time gives up. The zero value is for one that has not worked yet.
type Judge struct {
	worked bool
	since  time.Time // of the refusals in a row
}

// Worked notes that the watch has been established.
func (j *Judge) Worked() { *j = Judge{worked: true} }

// Verdict says whether err is worth reporting, and whether it ends the watch.
// A watch that has worked ends only if it goes on being refused.
func (j *Judge) Verdict(err error) (report, final bool) {
	if !conn.Final(err) {
		j.since = time.Time{}
		return true, false
	}
	if j.since.IsZero() {
		j.since = time.Now()
	}
	final = !j.worked || time.Since(j.since) >= refusalGrace
	return final, final
}
