package gitops

import (
	"encoding/json"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// A member that needs fightRepairs repairs within fightWindow is left to its other writer
// for firstPause. If it drifts again within fightWindow of that, the pause doubles, up to longestPause.
const (
	fightRepairs = 5
	fightWindow  = time.Minute
	firstPause   = 30 * time.Second
	longestPause = 16 * time.Minute
)

// ledger compares what the watches see with what the rounds left, to say which members may have drifted.
// It sends no request. Events of our own writes arrive before, during or after the end of their round,
// so every change is noted, and whether it was ours is decided by its resource version when asked.
type ledger struct {
	manager string
	seed    maphash.Seed
	// changed is called when nextRepair may have another answer. It must not block.
	changed func()

	mu      sync.Mutex
	members map[apply.ID]*member
	seen    map[apply.ID]sighting
	marks   map[apply.ID]*mark
	// verifyBy is when a round is needed for the slow verification, if no other has come by then.
	verifyBy time.Time
}

// member is an object of the current revision.
type member struct {
	apiVersion string
	uid        types.UID
	// verified is the resource version up to which changes need no second look.
	verified string
	failed   bool
	// verifyAt is when the server is next asked about it, even if it shows no sign of change.
	verifyAt time.Time

	repairs     []time.Time
	pause       time.Duration
	pausedUntil time.Time
	rival       string
}

// sighting is a digest of an object's metadata, and of the part of it that tells of status.
type sighting struct{ content, status uint64 }

// mark is the last change to an object that may have been more than one of status.
type mark struct {
	uid     types.UID
	version string // empty for a deletion
	writer  string
	// tried is set once a round has failed on the object or passed it by. It is still verified, but begins no round.
	tried bool
}

func newLedger(manager string) *ledger {
	return &ledger{
		manager: manager, seed: maphash.MakeSeed(), changed: func() {},
		members: map[apply.ID]*member{}, seen: map[apply.ID]sighting{}, marks: map[apply.ID]*mark{},
	}
}

func (l *ledger) sight(o *metav1.ObjectMeta) sighting {
	var content, status []metav1.ManagedFieldsEntry
	for _, entry := range o.ManagedFields {
		if entry.Subresource == "status" {
			status = append(status, entry)
		} else {
			content = append(content, entry)
		}
	}
	digest := func(parts ...any) uint64 {
		data, _ := json.Marshal(parts) // Metadata that came as JSON or protobuf always encodes.
		return maphash.Bytes(l.seed, data)
	}
	return sighting{
		content: digest(o.UID, o.Generation, o.Labels, o.Annotations, o.Finalizers, o.OwnerReferences, o.DeletionTimestamp, content),
		status:  digest(status),
	}
}

// lastWriter returns the other manager who wrote last.
func (l *ledger) lastWriter(o *metav1.ObjectMeta) string {
	var last metav1.ManagedFieldsEntry
	for _, entry := range o.ManagedFields {
		if entry.Manager != l.manager && entry.Subresource != "status" && (last.Time == nil || last.Time.Before(entry.Time)) {
			last = entry
		}
	}
	return last.Manager
}

func (l *ledger) saw(id apply.ID, o *metav1.ObjectMeta) {
	now := l.sight(o)
	l.mu.Lock()
	defer l.mu.Unlock()
	before, known := l.seen[id]
	l.seen[id] = now
	// Without a generation, a change that leaves no trace in the metadata may be a reordered list.
	onlyStatus := known && now.content == before.content && (o.Generation > 0 || now.status != before.status)
	if !onlyStatus {
		neverWritten, _ := marked.IgnoredBySync(o)
		l.note(id, &mark{uid: o.UID, version: o.ResourceVersion, writer: l.lastWriter(o), tried: neverWritten})
	}
}

func (l *ledger) sawRemoved(id apply.ID, o *metav1.ObjectMeta) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.seen, id)
	l.note(id, &mark{uid: o.UID})
}

// forget is called when a watch of the scope ends.
func (l *ledger) forget(inScope func(apply.ID) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := range l.seen {
		if inScope(id) {
			delete(l.seen, id)
		}
	}
}

// sawAll notes the members that went between a round and the first list of their watch.
func (l *ledger) sawAll(inScope func(apply.ID) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, m := range l.members {
		if _, seen := l.seen[id]; inScope(id) && !seen && m.uid != "" {
			l.note(id, &mark{uid: m.uid})
		}
	}
}

func (l *ledger) note(id apply.ID, m *mark) {
	l.marks[id] = m
	l.changed()
}

// suspect reports whether a change is one that no round has made or seen.
func (m *member) suspect(change *mark) bool {
	if m == nil {
		return false
	}
	if change.version == "" {
		return change.uid == m.uid
	}
	order, err := resourceversion.CompareResourceVersion(change.version, m.verified)
	return change.uid != m.uid || order > 0 || err != nil && change.version != m.verified
}

// nextRepair returns when a round is called for, if one is. The zero time means now.
func (l *ledger) nextRepair() (due time.Time, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, change := range l.marks {
		m := l.members[id]
		switch {
		case !m.suspect(change):
			// No round is under way, so the object is not about to become a member.
			delete(l.marks, id)
		case !change.tried && (!ok || m.pausedUntil.Before(due)):
			due, ok = m.pausedUntil, true
		}
	}
	return due, ok
}

// begin returns the members that a round must verify, and those that it must leave to their rivals.
// A revision that is not known yet is applied to them all.
func (l *ledger) begin(known bool, now time.Time) (suspects map[apply.ID]*mark, paused map[apply.ID]bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	suspects, paused = map[apply.ID]*mark{}, map[apply.ID]bool{}
	for id, m := range l.members {
		if known && m.pausedUntil.After(now) {
			paused[id] = true
		} else if change := l.marks[id]; change != nil && m.suspect(change) {
			suspects[id] = change
		}
	}
	return suspects, paused
}

// settled reports whether the last round dealt with the object.
func (l *ledger) settled(id apply.ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.members[id] != nil && !l.members[id].failed
}

// end takes in a round's result, which is nil if no object was tried.
func (l *ledger) end(result *apply.Result, suspects map[apply.ID]*mark, known bool, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, change := range suspects {
		change.tried = true
	}
	if result == nil {
		return
	}
	members := make(map[apply.ID]*member, len(l.members))
	for i := range result.Changes {
		change := &result.Changes[i]
		if change.Hook != "" || change.Action == apply.Pruned || change.Action == apply.Deleted || change.Action == apply.Absent || change.Action == apply.Kept {
			continue
		}
		m, suspected := l.members[change.ID], suspects[change.ID]
		if m == nil {
			m = &member{verifyAt: now.Add(verifyEvery - rand.N(verifySpread))}
		}
		members[change.ID] = m
		m.apiVersion = change.APIVersion
		// A member that no round writes is watched all the same, since a rollback shows in it.
		if change.Action == apply.Ignored && m.uid == "" {
			if object := change.Object(); object != nil && object.GetLabels()[marked.MemberLabel] != "" {
				m.uid, m.verified = change.UID, object.GetResourceVersion()
			}
		}
		if m.failed = change.Action == apply.Failed || change.Action == apply.Skipped; m.failed || change.Action == apply.Ignored {
			continue
		}
		// An object that its metadata proved unchanged may hide a change whose event is still to come.
		if suspected != nil || change.Action.Modifies() || m.uid != change.UID {
			m.uid, m.verified = change.UID, ""
			if object := change.Object(); object != nil {
				m.verified = object.GetResourceVersion()
			}
		}
		if suspected != nil && l.marks[change.ID] == suspected {
			delete(l.marks, change.ID)
		}
		if known && suspected != nil && change.Action.Modifies() {
			m.repaired(now, suspected.writer)
		}
	}
	l.members = members
}

func (m *member) repaired(now time.Time, writer string) {
	m.repairs = append(slices.DeleteFunc(m.repairs, func(at time.Time) bool { return now.Sub(at) > fightWindow }), now)
	switch {
	case m.pause > 0 && now.Sub(m.pausedUntil) < fightWindow:
		m.pause = min(2*m.pause, longestPause)
	case len(m.repairs) >= fightRepairs:
		m.pause = firstPause
	default:
		m.pause = 0
		return
	}
	m.pausedUntil, m.repairs, m.rival = now.Add(m.pause), nil, writer
}

// fights returns the members that are being left alone, each with its rival's name if that is known.
func (l *ledger) fights(now time.Time) map[apply.ID]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	fights := map[apply.ID]string{}
	for id, m := range l.members {
		if m.pausedUntil.After(now) {
			fights[id] = m.rival
		}
	}
	return fights
}
