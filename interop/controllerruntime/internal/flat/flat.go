// Package flat turns a Go value into bytes, and back into an equal value faster than generated
// code makes a deep copy. That lets a cache hold custom resources encoded, whose JSON is slow
// to read. The bytes mean something only to this process, and only for the same type.
package flat

import (
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Codec encodes and decodes the values of one type. Append is for one goroutine at a time, and Read for any number.
type Codec struct {
	layout
	needs  []int
	census census
	bundle atomic.Pointer[bundle]
}

// layout is what all the codecs of one type share.
type layout struct {
	root  *plan
	slots []*plan
}

var layouts sync.Map // reflect.Type to layout

// NewCodec returns a codec for a type.
func NewCodec(t reflect.Type) *Codec {
	known, ok := layouts.Load(t)
	if !ok {
		planner := planner{begun: map[reflect.Type]*plan{}}
		root := planner.plan(t)
		known, _ = layouts.LoadOrStore(t, layout{root, planner.slots})
	}
	c := &Codec{layout: known.(layout)}
	c.needs, c.census.needed = make([]int, len(c.slots)), make([][longestArray + 2]int32, len(c.slots))
	return c
}

// Append adds to dst the encoding of what value points to, which must be of the codec's type. Equal
// values have equal encodings. It reports false for a value that would not come back as it is: one that holds a
// function, a channel, an array, a private pointer, a foreign time zone, or anything but JSON's values in an interface.
func (c *Codec) Append(dst []byte, value reflect.Value) ([]byte, bool) {
	clear(c.needs)
	w := writer{data: dst, needs: c.needs}
	if w.value(c.root, c.address(value)); !w.failed && c.census.add(c.needs) {
		c.bundle.Store(c.census.bundle(c.slots))
	}
	return w.data, !w.failed
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// Read fills what value points to, which must be of the codec's type and zero, from data that Append
// has made. The result shares no memory with data or with other results. Its parts share allocations.
func (c *Codec) Read(data []byte, value reflect.Value) {
	r := readers.Get().(*reader)
	r.data = data
	if b := c.bundle.Load(); b != nil {
		r.room, r.free = reflect.New(b.goType).UnsafePointer(), append(r.free, b.arrays...)
	}
	r.value(c.root, c.address(value))
	*r = reader{free: r.free[:0]}
	readers.Put(r)
}

func (c *Codec) address(value reflect.Value) unsafe.Pointer {
	if value.Kind() != reflect.Pointer || value.Type().Elem() != c.root.goType || value.IsNil() {
		panic("flat: a " + value.Type().String() + " does not point to a " + c.root.goType.String())
	}
	return value.UnsafePointer()
}
