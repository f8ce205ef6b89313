package podio

import (
	"hash/maphash"
	"time"
)

// disorder is how much older than its predecessor a line may be. A runtime
// stamps stdout and stderr separately and then writes them to one file.
const disorder = 250 * time.Millisecond

// A run is the delivered lines that share a timestamp. The hash of the first
// tells where it starts, since a tail may have begun among such lines.
type run struct {
	time  time.Time
	first uint64
	count int
}

// A cursor is a place in a container's log. The server can start a log only at
// a whole second, so a reading that resumes must find the place again.
type cursor struct {
	seed   maphash.Seed
	recent [16]run
	at     int // index in recent of the last line's run
	next   int // index in recent to reuse
	newest time.Time
}

func (c *cursor) empty() bool { return c.recent[c.at].count == 0 }

// since is where a resumed reading must start.
func (c *cursor) since() time.Time {
	return c.recent[c.at].time.Add(-disorder).Truncate(time.Second)
}

func (c *cursor) advance(r record) {
	if c.empty() {
		c.seed, c.newest = maphash.MakeSeed(), r.time
	}
	if r.time.After(c.newest) {
		c.newest = r.time
	} else {
		for i := range c.recent {
			if known := &c.recent[i]; known.count > 0 && known.time.Equal(r.time) {
				known.count++
				c.at = i
				return
			}
		}
	}
	c.at, c.next = c.next, (c.next+1)%len(c.recent)
	c.recent[c.at] = run{time: r.time, first: maphash.Bytes(c.seed, r.text), count: 1}
}

// A replay tells, for one reading, which records were delivered before.
type replay struct {
	seed   maphash.Seed
	anchor run
	newest time.Time
	seen   int
	past   bool // the records from here on are new
	found  bool // the last delivered line is in this log
	older  bool // this log reaches back beyond that line
}

func (c *cursor) replay() replay {
	return replay{seed: c.seed, anchor: c.recent[c.at], newest: c.newest, past: c.empty()}
}

func (p *replay) isNew(r record) bool {
	switch {
	case p.past:
		return true
	case r.time.After(p.newest):
		p.past = true
		return true
	case r.time.Before(p.anchor.time):
		p.older = true
	case r.time.Equal(p.anchor.time) && (p.seen > 0 || maphash.Bytes(p.seed, r.text) == p.anchor.first):
		p.seen++
		p.found = p.seen == p.anchor.count
		p.past = p.found
	}
	return false
}

// adrift reports whether nothing so far connects this log to the cursor.
func (p *replay) adrift() bool { return p.anchor.count > 0 && !p.found && !p.older }
