// Package delta stores byte strings as their difference from a similar one.
// Objects made from one template differ in little but names, IDs and times, and
// restoring one is a few dozen copies: far cheaper than decoding it afterwards.
package delta

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"weak"
)

// Packed is an immutable byte string. It shares memory with similar ones.
type Packed struct {
	base *base
	// script is a series of: literal length, literal, length to copy from the
	// base, offset in the base. With a base and no script the data is the base;
	// with no base it is the script itself.
	script []byte
}

type base struct{ data []byte }

// Bytes returns the data, which the caller must not change. It may be built in
// *scratch, which grows as needed.
func (p Packed) Bytes(scratch *[]byte) []byte {
	switch {
	case p.base == nil:
		return p.script
	case len(p.script) == 0:
		return p.base.data
	}
	out, script := (*scratch)[:0], p.script
	number := func() int {
		value, n := binary.Uvarint(script)
		script = script[n:]
		return int(value)
	}
	for len(script) > 0 {
		literal := number()
		out, script = append(out, script[:literal]...), script[literal:]
		length, offset := number(), number()
		out = append(out, p.base.data[offset:offset+length]...)
	}
	*scratch = out
	return out
}

const (
	minMatch   = 8
	minPacked  = 96 // less than this gains nothing
	indexBits  = 12
	familyBits = 12
)

// Packer packs byte strings. The zero value is ready; it is for one goroutine at a time.
// It keeps at most two bases alive: the others go with the last Packed that uses them.
type Packer struct {
	seed     maphash.Seed
	families map[uint16]family
	recent   *base
	indexed  *base
	index    *[1 << indexBits]uint32
	script   []byte
}

type family struct {
	hash uint64
	base weak.Pointer[base]
}

// Pack returns a copy of data. Strings with the same familyName are expected to be alike.
func (p *Packer) Pack(familyName string, data []byte) Packed {
	if len(data) < minPacked {
		return Packed{script: clone(data)}
	}
	if p.families == nil {
		p.seed, p.families, p.index = maphash.MakeSeed(), map[uint16]family{}, new([1 << indexBits]uint32)
	}
	hash := maphash.String(p.seed, familyName)
	slot := uint16(hash >> (64 - familyBits))
	// A family's first member borrows the most recent base, so that families of
	// one stay small. Its second member becomes the base for the rest.
	candidate := p.recent
	if known := p.families[slot]; known.hash == hash {
		candidate = known.base.Value()
	} else {
		p.families[slot] = family{hash: hash}
	}
	if candidate != nil {
		if script := p.compare(candidate, data); len(script) <= len(data)/2 {
			return Packed{base: candidate, script: clone(script)}
		}
	}
	p.recent = &base{data: clone(data)}
	p.families[slot] = family{hash: hash, base: weak.Make(p.recent)}
	return Packed{base: p.recent}
}

func clone(data []byte) []byte { return append(make([]byte, 0, len(data)), data...) }

func slotOf(data []byte) uint64 {
	return binary.LittleEndian.Uint64(data) * 0x9E3779B185EBCA87 >> (64 - indexBits)
}

// compare returns the script that builds data from b.
func (p *Packer) compare(b *base, data []byte) []byte {
	old := b.data
	if p.indexed != b {
		// Entries left from another base do no harm, since every match is checked.
		// Going backwards lets the first of equal pieces win.
		step := max(3, len(old)>>(indexBits-1))
		for i := len(old) - minMatch; i >= 0; i -= step {
			p.index[slotOf(old[i:])] = uint32(i)
		}
		p.indexed = b
	}
	script := p.script[:0]
	emit := func(literal []byte, length, offset int) {
		script = append(binary.AppendUvarint(script, uint64(len(literal))), literal...)
		script = binary.AppendUvarint(binary.AppendUvarint(script, uint64(length)), uint64(offset))
	}
	done, shift := 0, 0
	for at := 0; at+minMatch <= len(data); {
		// Most differences replace a value by one of the same length, so the match goes on in step.
		from := at + shift
		if !startsAlike(old, from, data[at:]) {
			if from = int(p.index[slotOf(data[at:])]); !startsAlike(old, from, data[at:]) {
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
	p.script = script
	return script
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
