// Package delta stores byte strings as their difference from a similar one.
// Objects made from one template differ in little but names, IDs and times, and
// restoring one is a few dozen copies: far cheaper than decoding it afterwards.
//
// There are three levels. A root is stored whole. A base is stored as its
// difference from a root, which saves what all objects of a kind have in common.
// Any other string is stored as its difference from a base that is much like it.
package delta

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"weak"
)

// Packed is an immutable byte string. It shares memory with similar ones.
type Packed struct {
	base *Packed
	// script is a series of: literal length, literal, length to copy from the
	// base, offset in the base. With a base and no script the data is the base's;
	// with no base it is the script itself.
	script []byte
}

// Empty reports whether there is no data.
func (p Packed) Empty() bool { return p.base == nil && len(p.script) == 0 }

// Bytes returns the data, which the caller must not change. It may be built in
// *scratch, which grows as needed.
func (p Packed) Bytes(scratch *[]byte) []byte {
	*scratch = (*scratch)[:0]
	return p.restore(scratch)
}

// restore is Bytes, but keeps what *scratch already holds.
func (p Packed) restore(scratch *[]byte) []byte {
	if p.base == nil {
		return p.script
	}
	base := p.base.restore(scratch)
	if len(p.script) == 0 {
		return base
	}
	out, start, script := *scratch, len(*scratch), p.script
	for len(script) > 0 {
		literal, at := number(script, 0)
		out = append(out, script[at:at+literal]...)
		length, at := number(script, at+literal)
		offset, at := number(script, at)
		out, script = append(out, base[offset:offset+length]...), script[at:]
	}
	*scratch = out
	return out[start:]
}

// number reads the varint at script[at]. It is binary.Uvarint without the checks, which our own scripts do not need.
func number(script []byte, at int) (value, next int) {
	for shift := 0; ; shift += 7 {
		b := script[at]
		if value, at = value|int(b&0x7f)<<(shift&63), at+1; b < 0x80 {
			return value, at
		}
	}
}

const (
	minMatch   = 8
	minPacked  = 96 // less than this gains nothing
	indexBits  = 12
	familyBits = 12
	// basesPerRoot limits the harm done by a root that is unlike the strings after it.
	basesPerRoot = 256
)

// Packer packs byte strings. The zero value is ready; it is for one goroutine at a time.
// It keeps only the latest bases and roots alive: the others go with the last Packed that uses them.
type Packer struct {
	seed     maphash.Seed
	families map[uint16]family
	recent   *Packed // the newest base
	root     *Packed
	bases    int // how many were made from root

	withBase, withRoot comparer
}

type family struct {
	hash uint64
	base weak.Pointer[Packed]
}

// Pack returns a copy of data. Strings with the same familyName, unless it is empty, are expected to be alike.
func (p *Packer) Pack(familyName string, data []byte) Packed {
	if len(data) < minPacked {
		return Packed{script: bytes.Clone(data)}
	}
	if p.families == nil {
		p.seed, p.families = maphash.MakeSeed(), map[uint16]family{}
	}
	hash := maphash.String(p.seed, familyName)
	slot := uint16(hash >> (64 - familyBits))
	// A family's first member borrows the newest base if that is very close, so that
	// families of one stay small. Its second member then becomes the base for the rest.
	candidate, limit := p.recent, len(data)/4
	if known := p.families[slot]; known.hash == hash {
		candidate, limit = known.base.Value(), len(data)/2
	} else if familyName != "" {
		p.families[slot] = family{hash: hash}
	}
	if script, ok := p.withBase.compare(candidate, data, limit); ok {
		return Packed{base: candidate, script: bytes.Clone(script)}
	}
	if p.recent = p.newBase(data); familyName != "" {
		p.families[slot] = family{hash: hash, base: weak.Make(p.recent)}
	}
	return Packed{base: p.recent}
}

// newBase stores data as its difference from the root or, where that saves little, as the next root.
func (p *Packer) newBase(data []byte) *Packed {
	if p.bases++; p.bases < basesPerRoot {
		if script, ok := p.withRoot.compare(p.root, data, len(data)*7/8); ok {
			return &Packed{base: p.root, script: bytes.Clone(script)}
		}
	}
	p.root, p.bases = &Packed{script: bytes.Clone(data)}, 0
	return p.root
}

func slotOf(data []byte) uint64 {
	return binary.LittleEndian.Uint64(data) * 0x9E3779B185EBCA87 >> (64 - indexBits)
}

// comparer finds differences from one string at a time, and keeps its index of the latest.
type comparer struct {
	indexed      *Packed
	old          []byte // the data of indexed
	index        *[1 << indexBits]uint32
	room, script []byte
}

// compare returns the script that builds data from base, if there is a base and the script is no longer than limit.
func (c *comparer) compare(base *Packed, data []byte, limit int) ([]byte, bool) {
	if base == nil {
		return nil, false
	}
	if c.index == nil {
		c.index = new([1 << indexBits]uint32)
	}
	if c.indexed != base {
		c.indexed, c.old = base, base.Bytes(&c.room)
		// Entries left from another base do no harm, since every match is checked.
		// Going backwards lets the first of equal pieces win.
		step := max(3, len(c.old)>>(indexBits-1))
		for i := len(c.old) - minMatch; i >= 0; i -= step {
			c.index[slotOf(c.old[i:])] = uint32(i)
		}
	}
	old, script := c.old, c.script[:0]
	emit := func(literal []byte, length, offset int) {
		script = append(binary.AppendUvarint(script, uint64(len(literal))), literal...)
		script = binary.AppendUvarint(binary.AppendUvarint(script, uint64(length)), uint64(offset))
	}
	done, shift := 0, 0
	for at := 0; at+minMatch <= len(data) && len(script) <= limit; {
		// Most differences replace a value by one of the same length, so the match goes on in step.
		from := at + shift
		if !startsAlike(old, from, data[at:]) {
			if from = int(c.index[slotOf(data[at:])]); !startsAlike(old, from, data[at:]) {
				at++
				continue
			}
		}
		for at > done && from > 0 && data[at-1] == old[from-1] {
			at, from = at-1, from-1
		}
		length := commonPrefix(old[from:], data[at:])
		emit(data[done:at], length, from)
		shift = from - at
		at += length
		done = at
	}
	if done < len(data) {
		emit(data[done:], 0, 0)
	}
	c.script = script
	return script, len(script) <= limit
}

func startsAlike(old []byte, from int, data []byte) bool {
	return from+minMatch <= len(old) && binary.LittleEndian.Uint64(old[from:]) == binary.LittleEndian.Uint64(data)
}

func commonPrefix(a, b []byte) int {
	n, limit := 0, min(len(a), len(b))
	for ; n+8 <= limit; n += 8 {
		if differ := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); differ != 0 {
			return n + bits.TrailingZeros64(differ)/8
		}
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}
