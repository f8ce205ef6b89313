// Package quickproto decodes Kubernetes' built-in types from protobuf, with the same result
// as their generated Unmarshal methods and far fewer allocations. Those allocate each string
// alone and grow each slice by doubling, which is most of what reading from a view costs.
//
// It handles the kinds of field that pods and workloads are made of. A struct with any other
// is left to its generated method.
package quickproto

import (
	"reflect"
	"strings"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// Decode returns the object in data, with which it shares no memory. It returns nil if T has no
// generated decoder or the data is not as a server writes it: T's Unmarshal then has the last word.
func Decode[T any](data []byte) *T {
	object, decode := new(T), decoderFor(reflect.TypeFor[T]())
	if decode == nil || !decode(new(texts), unsafe.Pointer(object), data) {
		return nil
	}
	return object
}

// textBlock is how many bytes of strings share an allocation, and so
// the most that a caller keeps alive by holding on to one short string.
const textBlock = 256

// texts makes the strings of one object.
type texts struct{ block strings.Builder }

func (t *texts) of(data []byte) string {
	if len(data) == 0 || len(data) > textBlock/2 {
		return string(data)
	}
	if t.block.Cap()-t.block.Len() < len(data) {
		t.block.Reset()
		t.block.Grow(textBlock)
	}
	start := t.block.Len()
	t.block.Write(data)
	return t.block.String()[start:]
}

// decoder stores one encoded value at an address, which must be that of a variable of the type
// that the decoder was made for. It reports whether the value was well formed.
type decoder func(t *texts, at unsafe.Pointer, value []byte) bool

// field is one field of a struct.
type field struct {
	offset uintptr
	wire   protowire.Type
	decode decoder      // for a slice, of one element; nil for a number that the struct does not know
	slice  reflect.Type // nil unless the field is a slice
}

// fields are the fields of a struct, by number.
type fields []field

func (fs fields) decode(t *texts, at unsafe.Pointer, data []byte) bool {
	for len(data) > 0 {
		number, wire, value, size := next(data)
		if size < 0 {
			return false
		}
		if int(number) < len(fs) && fs[number].decode != nil {
			f := &fs[number]
			switch {
			case wire != f.wire:
				return false
			case f.slice != nil:
				if size = f.decodeElements(t, unsafe.Add(at, f.offset), number, data); size < 0 {
					return false
				}
			case !f.decode(t, unsafe.Add(at, f.offset), value):
				return false
			}
		}
		data = data[size:]
	}
	return true
}

// decodeElements appends the elements that data starts with to the slice, which it grows
// only once. It returns the number of bytes that they take, or -1.
func (f *field) decodeElements(t *texts, at unsafe.Pointer, number protowire.Number, data []byte) (end int) {
	values := make([][]byte, 0, 32)
	for end < len(data) {
		n, wire, value, size := next(data[end:])
		if size < 0 || n != number || wire != f.wire {
			break
		}
		values, end = append(values, value), end+size
	}
	slice := reflect.NewAt(f.slice, at).Elem()
	start, width := slice.Len(), int(f.slice.Elem().Size())
	slice.Grow(len(values))
	slice.SetLen(start + len(values))
	first := slice.UnsafePointer()
	for i, value := range values {
		if !f.decode(t, unsafe.Add(first, (start+i)*width), value) {
			return -1
		}
	}
	return end
}

// next reads the field that data starts with. The size includes its tag, and is negative if the field is malformed.
func next(data []byte) (number protowire.Number, wire protowire.Type, value []byte, size int) {
	number, wire, start := protowire.ConsumeTag(data)
	if start < 0 {
		return 0, 0, nil, start
	}
	switch wire {
	case protowire.BytesType:
		value, size = protowire.ConsumeBytes(data[start:])
	case protowire.VarintType:
		_, size = protowire.ConsumeVarint(data[start:])
		value = data[start:]
	default:
		size = -1
	}
	if size < 0 {
		return 0, 0, nil, size
	}
	return number, wire, value, start + size
}
