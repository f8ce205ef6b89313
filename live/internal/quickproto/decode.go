// Package quickproto decodes Kubernetes' built-in types from protobuf, with the same result
// as their generated Unmarshal methods and about a quarter of the allocations. Those allocate
// each string alone and grow each slice by doubling, which makes them twice as slow as DeepCopy.
//
// It handles the kinds of field that pods and workloads are made of. A struct with any other
// is left to its generated method.
package quickproto

import (
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Decode returns the object in data, with which it shares no memory. It returns nil if T has no
// generated decoder or the data is not as a server writes it: T's Unmarshal then has the last word.
func Decode[T any](data []byte) *T {
	object := new(T)
	if !decodeInto(reflect.TypeFor[T](), unsafe.Pointer(object), data) {
		return nil
	}
	return object
}

func decodeInto(t reflect.Type, at unsafe.Pointer, data []byte) bool {
	d, plan := decoder{data: data}, planFor(t)
	return plan.kind != unknown && d.message(plan, at, 0, len(data))
}

// decoder reads one object. Its methods take the part of data to read as two offsets, and
// report whether that was well formed. An address must be that of a variable of the planned type.
type decoder struct {
	data []byte
	// window is a copy of a part of data, from which neighbouring strings are cut.
	window      string
	windowStart int
	numbers     []int64 // room for the numbers and booleans that pointers lead to
}

// windowSize is how many bytes share an allocation, and so the most that a caller keeps alive by holding on to a short string.
const windowSize = 1024

func (d *decoder) text(start, end int) string {
	if start == end {
		return ""
	}
	if end > d.windowStart+len(d.window) { // Strings come in the order of the data.
		d.window, d.windowStart = string(d.data[start:max(end, min(start+windowSize, len(d.data)))]), start
	}
	return d.window[start-d.windowStart : end-d.windowStart]
}

// allocate returns the address of a new zero value.
func (d *decoder) allocate(plan *plan) unsafe.Pointer {
	if plan.wire != protowire.VarintType {
		return reflect.New(plan.goType).UnsafePointer()
	}
	if len(d.numbers) == 0 {
		d.numbers = make([]int64, 16)
	}
	at := &d.numbers[0]
	d.numbers = d.numbers[1:]
	return unsafe.Pointer(at)
}

// header reads a field's tag and the number after it, which is its value or its length.
// It returns where they end, which is past end if they are malformed.
func (d *decoder) header(start, end int) (tag, number uint64, next int) {
	tag, tagSize := protowire.ConsumeVarint(d.data[start:end])
	number, size := protowire.ConsumeVarint(d.data[start+max(tagSize, 0) : end])
	if tagSize < 0 || size < 0 || tag < 1<<3 || tag >= 1<<32 {
		return 0, 0, end + 1
	}
	return tag, number, start + tagSize + size
}

func (d *decoder) message(plan *plan, at unsafe.Pointer, next, end int) bool {
	if plan.kind == generated {
		return reflect.NewAt(plan.goType, at).Interface().(unmarshaler).Unmarshal(d.data[next:end]) == nil
	}
	for data := d.data[:end]; next < end; {
		var tag, number uint64
		if next+1 < end && data[next]|data[next+1] < 0x80 && data[next] >= 1<<3 {
			tag, number, next = uint64(data[next]), uint64(data[next+1]), next+2 // Nearly every header is two bytes.
		} else if tag, number, next = d.header(next, end); next > end {
			return false
		}
		start, wire := next, protowire.Type(tag&7)
		if wire == protowire.BytesType && number <= uint64(end-start) {
			next += int(number)
		} else if wire != protowire.VarintType {
			return false
		}
		if tag>>3 >= uint64(len(plan.fields)) || plan.fields[tag>>3].kind == unknown {
			continue // The server is newer than this program.
		}
		f := &plan.fields[tag>>3]
		if wire != f.wire {
			return false
		}

		target := unsafe.Add(at, f.offset)
		if f.pointer {
			if *(*unsafe.Pointer)(target) == nil {
				*(*unsafe.Pointer)(target) = d.allocate(f.plan)
			}
			target = *(*unsafe.Pointer)(target)
		} else if f.slice {
			slice := (*sliceHeader)(target)
			if slice.len == slice.cap {
				reflect.NewAt(f.sliceType, target).Elem().Grow(1 + d.count(tag, next, end))
			}
			target = unsafe.Add(slice.data, uintptr(slice.len)*f.size)
			slice.len++
		}
		switch f.kind {
		case text:
			*(*string)(target) = d.text(start, next)
		case boolean:
			*(*bool)(target) = number != 0
		case integer32:
			*(*int32)(target) = int32(number)
		case integer64:
			*(*int64)(target) = int64(number)
		case textMap, resourceList:
			if !d.mapEntry(f.kind, target, start, next) {
				return false
			}
		default:
			if !d.message(f.plan, target, start, next) {
				return false
			}
		}
	}
	return true
}

// sliceHeader is how Go lays out any slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// content returns where the bytes of the field at start lie, if it has this tag.
func (d *decoder) content(want uint64, start, end int) (from, to int, ok bool) {
	tag, length, from := d.header(start, end)
	return from, from + int(length), from <= end && tag == want && length <= uint64(end-from)
}

// count returns how many fields in a row have this tag.
func (d *decoder) count(tag uint64, next, end int) (n int) {
	for ; ; n++ {
		var ok bool
		if _, next, ok = d.content(tag, next, end); !ok {
			return n
		}
	}
}

// The tags of a map entry's key and value. A quantity's text has the first too.
const firstTag, secondTag = 1<<3 | uint64(protowire.BytesType), 2<<3 | uint64(protowire.BytesType)

func (d *decoder) mapEntry(kind kind, at unsafe.Pointer, start, end int) bool {
	keyStart, keyEnd, ok := d.content(firstTag, start, end)
	if !ok {
		return false
	}
	from, to, ok := d.content(secondTag, keyEnd, end)
	if ok && to == end && kind == resourceList {
		from, to, ok = d.content(firstTag, from, end)
	}
	if !ok || to != end {
		return false
	}
	key, value := d.text(keyStart, keyEnd), d.text(from, to)
	if kind == textMap {
		put((*map[string]string)(at), key, value)
		return true
	}
	quantity, err := resource.ParseQuantity(value)
	put((*corev1.ResourceList)(at), corev1.ResourceName(key), quantity)
	return err == nil
}

func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
