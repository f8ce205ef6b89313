package live

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/internal/wire/treap"
)

// overlay merges what a stream has delivered with what replies have shown. It
// does no I/O and no locking.
//
// The stream is right up to its watermark, the last resource version that it has
// delivered. A reply that is newer becomes an override, which hides the stream's
// events for that object until the stream has caught up with it. The reply to a
// delete has no version, so it marks a UID as deleted instead.
type overlay struct {
	// objects is what readers see. The overlays of one feed share it, each keeping to its prefix.
	objects *treap.Map[entry]
	prefix  string
	// selective says that objects can leave the stream, and return, without being deleted.
	selective bool

	watermark string
	overrides map[string]*override
	due       []dueOverride // by version; may name overrides that have gone or moved on
	deleted   map[string]epoch
	fences    []fence
	// departed holds the UIDs that left the stream lately, in two generations. It only saves
	// requests, in the usual case that a delete's event overtakes its reply.
	departed [2]map[string]bool

	epoch   epoch
	changed bool // in a way that readers can tell; the owner resets it
}

// epoch counts the lists that were begun. A list covers what was noted in earlier epochs.
type epoch uint64

type override struct {
	version string
	beneath *entry // the stream's own state
	epoch   epoch
}

type dueOverride struct{ version, key string }

// fence remembers a direct list that left out nothing by label: whatever it
// held has either an override or no event still to come before its version.
type fence struct {
	scope
	version string
	epoch   epoch
}

const departedGeneration = 512

func ordered(version string) bool {
	_, err := resourceversion.CompareResourceVersion(version, version)
	return err == nil
}

// newer says whether a is known to come after b. Any version comes after none.
func newer(a, b string) bool {
	if b == "" {
		return a != ""
	}
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

func (o *overlay) show(key string, e *entry) {
	if e != nil {
		if _, deleted := o.deleted[e.UID()]; deleted {
			e = nil
		} else {
			key = e.Key() // The tree then holds no string of its own.
		}
	}
	if old := o.objects.Get(key); old != e {
		o.changed = o.changed || !stored.SameVersion(old, e)
		*o.objects = o.objects.Set(key, e)
	}
}

// event takes one event of the stream; e is nil if the object has left it.
func (o *overlay) event(key, uid, version string, e *entry) {
	if e == nil {
		o.depart(uid)
	}
	switch over := o.overrides[key]; {
	case over != nil && newer(over.version, version) && (e == nil || !stored.SameVersion(e, o.objects.Get(key))):
		over.beneath = e
	case over != nil:
		delete(o.overrides, key)
		o.show(key, e)
	case e == nil || !o.fenced(e):
		o.show(key, e)
	default:
		// A list has shown that this state did not last, so another event follows.
	}
	o.advance(version)
}

func (o *overlay) depart(uid string) {
	if !o.selective {
		delete(o.deleted, uid)
	}
	if o.departed[0] == nil || len(o.departed[0]) >= departedGeneration {
		o.departed = [2]map[string]bool{{}, o.departed[0]}
	}
	o.departed[0][uid] = true
}

// fenced says whether a direct list has shown e to be out of date, provided that e has no override.
func (o *overlay) fenced(e *entry) bool {
	return slices.ContainsFunc(o.fences, func(f fence) bool { return !newer(e.Version(), f.version) && f.containsKey(e.Key()) })
}

// advance moves the watermark and drops what it has overtaken.
func (o *overlay) advance(version string) {
	o.watermark = version
	for len(o.due) > 0 && !newer(o.due[0].version, version) {
		key := o.due[0].key
		o.due[0], o.due = dueOverride{}, o.due[1:]
		if over := o.overrides[key]; over != nil && !newer(over.version, version) {
			delete(o.overrides, key)
			o.show(key, over.beneath)
		}
	}
	o.fences = slices.DeleteFunc(o.fences, func(f fence) bool { return !newer(f.version, version) })
}

// knows says whether readers already see key as it was at version, or later.
func (o *overlay) knows(key, version string) bool {
	over := o.overrides[key]
	return !newer(version, o.watermark) || over != nil && !newer(version, over.version) ||
		slices.ContainsFunc(o.fences, func(f fence) bool { return !newer(version, f.version) && f.containsKey(key) })
}

// reply takes the state of key at version; nil is absent from the query.
func (o *overlay) reply(key, version string, e *entry) {
	if o.knows(key, version) {
		return
	}
	over := o.overrides[key]
	if over == nil {
		over = &override{beneath: o.objects.Get(key)}
		if o.overrides == nil {
			o.overrides = map[string]*override{}
		}
		o.overrides[key] = over
	}
	over.version, over.epoch = version, o.epoch
	at := len(o.due)
	for at > 0 && newer(o.due[at-1].version, version) {
		at--
	}
	o.due = slices.Insert(o.due, at, dueOverride{version, key})
	o.show(key, e)
}

// markDeleted notes that the object with this UID has been deleted. It returns false if
// the stream may still hold or deliver an earlier object of the same name.
func (o *overlay) markDeleted(key, uid string) (settled bool) {
	departed := o.departed[0][uid] || o.departed[1][uid]
	if departed && !o.selective {
		return true
	}
	if o.deleted == nil {
		o.deleted = map[string]epoch{}
	}
	o.deleted[uid] = o.epoch
	if e := o.objects.Get(key); e != nil && e.UID() == uid {
		o.show(key, nil)
		return true
	}
	return departed
}

// listed takes the absences that a direct list proves, after its items have
// been given to reply. It returns the keys that the list contradicts without
// saying what became of them.
func (o *overlay) listed(s scope, version string, items map[string]bool) (doubtful []string) {
	if !newer(version, o.watermark) {
		return nil
	}
	missing := func(e *entry) {
		switch {
		case e == nil || items[e.Key()] || !s.contains(e) || o.knows(e.Key(), version):
		case s.labels == nil:
			o.reply(e.Key(), version, nil)
		default:
			doubtful = append(doubtful, e.Key())
		}
	}
	for key, e := range o.objects.From(max(s.after, s.prefix)) {
		if s.endsBefore(key) {
			break
		}
		missing(e)
	}
	if s.labels != nil {
		return doubtful // Of any other object, the list does not say whether it is gone or has other labels.
	}
	// An override that runs out before the list's version would let through what the list rules out.
	for key := range o.overrides {
		if !items[key] && s.containsKey(key) {
			o.reply(key, version, nil)
		}
	}
	same := func(f fence) bool { return f.sameKeys(s) }
	if at := slices.IndexFunc(o.fences, same); at < 0 {
		o.fences = append(o.fences, fence{s, version, o.epoch})
	} else if newer(version, o.fences[at].version) {
		o.fences[at] = fence{s, version, o.epoch}
	}
	return nil
}

// piledUp says whether a relist would now cost little more than what is being kept.
func (o *overlay) piledUp() bool {
	return max(len(o.overrides), len(o.due)/4)+len(o.deleted)+len(o.fences) > 1000+o.objects.Len()/2
}

// swap replaces the stream's state by a list, in order of keys, that was begun in the current epoch.
func (o *overlay) swap(list []*entry, version string) {
	maps.DeleteFunc(o.overrides, func(_ string, over *override) bool { return over.epoch < o.epoch || !newer(over.version, version) })
	maps.DeleteFunc(o.deleted, func(_ string, noted epoch) bool { return noted < o.epoch })
	o.fences = slices.DeleteFunc(o.fences, func(f fence) bool { return f.epoch < o.epoch || !newer(f.version, version) })
	o.due = slices.DeleteFunc(o.due, func(d dueOverride) bool { return o.overrides[d.key] == nil || o.overrides[d.key].version != d.version })
	if len(o.overrides) == 0 {
		o.overrides, o.due = nil, nil // A map never shrinks.
	}
	if newer(o.watermark, version) {
		o.departed = [2]map[string]bool{} // History has been rewound.
	}
	o.watermark = version

	if o.objects.Len()+len(o.overrides)+len(o.deleted)+len(o.fences) == 0 {
		*o.objects, o.changed = treap.FromSorted(list, (*entry).Key), o.changed || len(list) > 0
		return
	}
	for _, over := range o.overrides {
		over.beneath = nil
	}
	put := func(key string, e *entry) {
		if over := o.overrides[key]; over != nil {
			over.beneath = e
		} else if e == nil || !o.fenced(e) {
			o.show(key, e)
		}
	}
	for key, old := range o.objects.WithPrefix(o.prefix) {
		for ; len(list) > 0 && list[0].Key() < key; list = list[1:] {
			put(list[0].Key(), list[0])
		}
		if len(list) == 0 || list[0].Key() != key {
			put(key, nil)
			continue
		}
		if list[0] != old || len(o.overrides) > 0 {
			put(key, list[0])
		}
		list = list[1:]
	}
	for _, e := range list {
		put(e.Key(), e)
	}
}

// forget drops everything but what readers see.
func (o *overlay) forget() {
	*o = overlay{objects: o.objects, prefix: o.prefix, selective: o.selective, epoch: o.epoch}
}
