// Package treap is an immutable sorted map whose versions can be compared at the
// cost of their difference. A node's rank is a hash of its key, so a set of keys
// has one shape only, and two versions share every subtree that no change touched.
// Copy-on-write B-trees share as much, but the libraries give no access to it.
package treap

import (
	"hash/maphash"
	"iter"
	"strings"
)

var seed = maphash.MakeSeed()

// Map maps strings to non-nil pointers. The zero value is empty.
// Two maps that are == have the same content.
type Map[V any] struct{ root *node[V] }

type node[V any] struct {
	key         string
	value       *V
	left, right *node[V]
	rank, size  uint32
}

func rankOf(key string) uint32 { return uint32(maphash.String(seed, key)) }

func (n *node[V]) outranks(other *node[V]) bool {
	return n.rank > other.rank || n.rank == other.rank && n.key < other.key
}

func (n *node[V]) count() uint32 {
	if n == nil {
		return 0
	}
	return n.size
}

// with returns n if it has these children, and otherwise a copy that has.
func (n *node[V]) with(left, right *node[V]) *node[V] {
	if left == n.left && right == n.right {
		return n
	}
	return &node[V]{n.key, n.value, left, right, n.rank, left.count() + right.count() + 1}
}

// FromSorted builds a map in linear time from values whose keys ascend strictly.
func FromSorted[V any](values []*V, key func(*V) string) Map[V] {
	var spine []*node[V]
	pop := func() *node[V] {
		n := spine[len(spine)-1]
		spine = spine[:len(spine)-1]
		n.size = n.left.count() + n.right.count() + 1
		return n
	}
	for _, value := range values {
		n := &node[V]{key: key(value), value: value}
		n.rank = rankOf(n.key)
		for len(spine) > 0 && n.outranks(spine[len(spine)-1]) {
			n.left = pop()
		}
		if len(spine) > 0 {
			spine[len(spine)-1].right = n
		}
		spine = append(spine, n)
	}
	var m Map[V]
	for len(spine) > 0 {
		m.root = pop()
	}
	return m
}

// Len returns the number of keys.
func (m Map[V]) Len() int { return int(m.root.count()) }

// Get returns the value for key, or nil.
func (m Map[V]) Get(key string) *V {
	for n := m.root; n != nil; {
		switch strings.Compare(key, n.key) {
		case -1:
			n = n.left
		case 1:
			n = n.right
		default:
			return n.value
		}
	}
	return nil
}

// Set returns a map in which key has the value. Nil removes the key.
func (m Map[V]) Set(key string, value *V) Map[V] {
	if value == nil {
		return Map[V]{m.root.remove(key)}
	}
	return Map[V]{m.root.insert(&node[V]{key: key, value: value, rank: rankOf(key), size: 1})}
}

func (n *node[V]) insert(leaf *node[V]) *node[V] {
	switch {
	case n == nil:
		return leaf
	case n.key == leaf.key && n.value == leaf.value:
		return n
	case n.key == leaf.key || leaf.outranks(n):
		leaf.left, leaf.right = n.split(leaf.key)
		leaf.size += leaf.left.count() + leaf.right.count()
		return leaf
	case leaf.key < n.key:
		return n.with(n.left.insert(leaf), n.right)
	}
	return n.with(n.left, n.right.insert(leaf))
}

func (n *node[V]) remove(key string) *node[V] {
	switch {
	case n == nil:
		return nil
	case n.key == key:
		return join(n.left, n.right)
	case key < n.key:
		return n.with(n.left.remove(key), n.right)
	}
	return n.with(n.left, n.right.remove(key))
}

// split returns the keys below and above key.
func (n *node[V]) split(key string) (below, above *node[V]) {
	switch {
	case n == nil:
		return nil, nil
	case n.key == key:
		return n.left, n.right
	case key < n.key:
		below, above = n.left.split(key)
		return below, n.with(above, n.right)
	}
	below, above = n.right.split(key)
	return n.with(n.left, below), above
}

func join[V any](below, above *node[V]) *node[V] {
	switch {
	case below == nil:
		return above
	case above == nil:
		return below
	case below.outranks(above):
		return below.with(below.left, join(below.right, above))
	}
	return above.with(join(below, above.left), above.right)
}

// From yields the keys that are not below start, in ascending order.
func (m Map[V]) From(start string) iter.Seq2[string, *V] {
	return func(yield func(string, *V) bool) { m.root.walk(start, yield) }
}

// WithPrefix yields the keys that start with prefix, in ascending order.
func (m Map[V]) WithPrefix(prefix string) iter.Seq2[string, *V] {
	return func(yield func(string, *V) bool) {
		m.root.walk(prefix, func(key string, value *V) bool { return strings.HasPrefix(key, prefix) && yield(key, value) })
	}
}

func (n *node[V]) walk(start string, yield func(string, *V) bool) bool {
	switch {
	case n == nil:
		return true
	case n.key < start:
		return n.right.walk(start, yield)
	}
	return n.left.walk(start, yield) && yield(n.key, n.value) && n.right.walk("", yield)
}

// Diff yields the values before and after for each key at which they differ, in
// ascending order of keys. One of the two is nil where a map lacks the key.
func Diff[V any](before, after Map[V]) iter.Seq2[*V, *V] {
	return func(yield func(*V, *V) bool) { diff(before.root, after.root, yield) }
}

func diff[V any](a, b *node[V], yield func(*V, *V) bool) bool {
	switch {
	case a == b:
		return true
	case a != nil && b != nil && a.key == b.key:
		return diff(a.left, b.left, yield) && (a.value == b.value || yield(a.value, b.value)) && diff(a.right, b.right, yield)
	case b == nil || a != nil && a.outranks(b):
		// If b held this key, it would be b's root.
		below, above := b.split(a.key)
		return diff(a.left, below, yield) && yield(a.value, nil) && diff(a.right, above, yield)
	}
	below, above := a.split(b.key)
	return diff(below, b.left, yield) && yield(nil, b.value) && diff(above, b.right, yield)
}
