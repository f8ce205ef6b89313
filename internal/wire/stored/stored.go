// Package stored is how a view holds an object, and how another package takes over the keeping of a query's objects.
package stored

import (
	"bytes"
	"unique"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/delta"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/treap"
)

// Entry is one version of one object, encoded. It is immutable.
type Entry struct {
	id     string // key, UID and version, in one allocation
	keyLen uint32
	uidLen uint16
	// Protobuf says that the server sent the object so, and not as JSON.
	Protobuf bool
	labels   unique.Handle[string]
	Data     delta.Packed
}

// NewEntry returns the entry for o, with data in place of o's own.
func NewEntry(o scan.Object, data delta.Packed) *Entry {
	return &Entry{
		id:     o.Namespace + "/" + o.Name + o.UID + o.Version,
		keyLen: uint32(len(o.Namespace) + 1 + len(o.Name)), uidLen: uint16(len(o.UID)),
		Protobuf: o.Protobuf, labels: unique.Make(o.Labels), Data: data,
	}
}

// Key returns the object's [scan.Key].
func (e *Entry) Key() string { return e.id[:e.keyLen] }

// UID returns the object's UID.
func (e *Entry) UID() string { return e.id[e.keyLen:][:e.uidLen] }

// Version returns the object's resource version.
func (e *Entry) Version() string { return e.id[e.keyLen:][e.uidLen:] }

// Labels returns the object's labels, in the form of [scan.Meta].
func (e *Entry) Labels() string { return e.labels.Value() }

// Is reports whether e, which may be nil, is known to hold the version that m describes.
func (e *Entry) Is(m scan.Meta) bool {
	return e != nil && m.Version != "" && e.UID() == m.UID && e.Version() == m.Version
}

// SameVersion reports whether two entries hold one version of one object, or are both nil.
func SameVersion(a, b *Entry) bool { return a == b || a != nil && b != nil && a.id == b.id }

// SameContent reports whether two entries, which may be nil, are known to hold the same. Equal versions
// do not prove that: a server adds the defaults of a newer schema to an object without changing its version.
func SameContent(a, b *Entry) bool {
	if a == nil || b == nil || a.id != b.id || a.labels != b.labels || a.Data.Empty() {
		return false
	}
	return bytes.Equal(a.Data.Bytes(new([]byte)), b.Data.Bytes(new([]byte)))
}

// Objects holds entries by their keys.
type Objects = treap.Map[Entry]

// A Keeper encodes and reads the objects of one tracked query, which has one stream. The view still
// decides which versions readers see. Listed, Changed, Advanced and Failed are called one at a time, and only
// when Show has been given what they report, or something newer.
type Keeper interface {
	// Format is the form in which objects are asked for. Replies to writes may come in another.
	Format() codec.Format
	// Encode makes the entry for an object. Any goroutine may call it.
	Encode(scan.Object) *Entry
	// Show gives what readers should see from now on. It is called under the view's lock.
	Show(Objects)
	// Doubt gives the reason why readers may be missing a write, or nil when a new list has
	// ended that or none can be had. It is called under the view's lock.
	Doubt(reason error)
	// Listed gives a complete list, in order of keys, and what readers saw until it came.
	Listed(list []*Entry, version string, before Objects)
	// Changed gives an event of the watch. Gone means deleted, or no longer selected.
	Changed(e *Entry, gone bool)
	// Advanced gives the version of a bookmark.
	Advanced(version string)
	// Failed reports a fault. The view tries again.
	Failed(error)
}
