package flat

import (
	"encoding/binary"
	"math"
	"reflect"
	"time"
	"unique"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
)

// reader decodes one value. An address given to its methods must be that of a zero variable of the
// planned type. The plan alone decides where it writes, so wrong data can cause a panic but no stray write.
type reader struct {
	data []byte
	at   int
	// window is a copy of a part of data, from which neighbouring strings are cut.
	window      string
	windowStart int
	// room is an instance of the bundle, and free what is left of its arrays. Both may be empty.
	room unsafe.Pointer
	free []array
}

// windowSize is how many bytes share an allocation, and so the most that a caller keeps alive by holding on to a short string.
const windowSize = 1024

func (r *reader) number() uint64 {
	first := r.data[r.at]
	if r.at++; first < 0x80 {
		return uint64(first)
	}
	return r.longNumber()
}

func (r *reader) longNumber() uint64 {
	n, size := binary.Uvarint(r.data[r.at-1:])
	r.at += size - 1
	return n
}

// count returns the length of a slice or map, which is -1 for nil.
func (r *reader) count() int { return int(r.number()) - 1 }

func (r *reader) text() string {
	length := int(r.number())
	if length == 0 {
		return ""
	}
	start := r.at
	if r.at += length; r.at > r.windowStart+len(r.window) {
		r.window, r.windowStart = string(r.data[start:max(r.at, min(start+windowSize, len(r.data)))]), start
	}
	return r.window[start-r.windowStart : r.at-r.windowStart]
}

// fromBundle returns the address of so many new zero values in a row, or nil if the bundle has no room for them.
func (r *reader) fromBundle(p *plan, count int) unsafe.Pointer {
	if len(r.free) == 0 || r.free[p.slot].length < count {
		return nil
	}
	free := &r.free[p.slot]
	at := unsafe.Add(r.room, free.offset)
	free.offset, free.length = free.offset+uintptr(count)*p.size, free.length-count
	return at
}

// allocate returns the address of a new zero value.
func (r *reader) allocate(p *plan) unsafe.Pointer {
	if at := r.fromBundle(p, 1); at != nil {
		return at
	}
	return reflect.New(p.goType).UnsafePointer()
}

func (r *reader) structure(p *plan, at unsafe.Pointer) {
	for n := r.number(); n != 0; n = r.number() {
		if f := &p.fields[n-1]; f.kind == text {
			*(*string)(unsafe.Add(at, f.offset)) = r.text()
		} else {
			r.value(f.plan, unsafe.Add(at, f.offset))
		}
	}
}

func (r *reader) value(p *plan, at unsafe.Pointer) {
	switch p.kind {
	case opaque:
	case text:
		*(*string)(at) = r.text()
	case number:
		switch bits := r.number(); p.size {
		case 1:
			*(*uint8)(at) = uint8(bits)
		case 2:
			*(*uint16)(at) = uint16(bits)
		case 4:
			*(*uint32)(at) = uint32(bits)
		default:
			*(*uint64)(at) = bits
		}
	case structure:
		r.structure(p, at)
	case pointer:
		if r.number() != 0 {
			target := r.allocate(p.element)
			*(*unsafe.Pointer)(at) = target
			r.value(p.element, target)
		}
	case slice:
		r.slice(p, at)
	case bytesSlice:
		if length := r.count(); length >= 0 {
			source := r.data[r.at : r.at+length]
			data := make([]byte, len(source))
			copy(data, source)
			*(*[]byte)(at), r.at = data, r.at+length
		}
	case textMap:
		if length := r.count(); length >= 0 {
			m := make(map[string]string, length)
			for range length {
				key := r.text()
				m[key] = r.text()
			}
			*(*map[string]string)(at) = m
		}
	case bytesMap:
		*(*map[string][]byte)(at) = readMap[map[string][]byte](r, p.element)
	case resourceList:
		*(*corev1.ResourceList)(at) = readMap[corev1.ResourceList](r, p.element)
	case otherMap:
		r.otherMap(p, at)
	case jsonMap:
		*(*map[string]any)(at) = r.jsonMap()
	case jsonValue:
		*(*any)(at) = r.json()
	case location:
		*(**time.Location)(at) = locations()[r.number()]
	case internedText:
		if r.number() != 0 {
			*(*unique.Handle[string])(at) = unique.Make(r.text())
		}
	}
}

func (r *reader) slice(p *plan, at unsafe.Pointer) {
	length, items := r.count(), (*sliceHeader)(at)
	if length < 0 {
		return
	}
	if length <= 1 {
		items.data = r.allocate(p.element)
	} else if items.data = r.fromBundle(p.element, length); items.data == nil {
		reflect.NewAt(p.goType, at).Elem().Grow(length)
	}
	items.len, items.cap = length, length // An append must not reach a neighbour in the bundle.
	for i := range uintptr(length) {
		r.value(p.element, unsafe.Add(items.data, i*p.element.size))
	}
}

func readMap[M ~map[K]V, K ~string, V any](r *reader, element *plan) M {
	length := r.count()
	if length < 0 {
		return nil
	}
	m := make(M, length)
	var value, zero V
	for range length {
		key := K(r.text())
		r.value(element, unsafe.Pointer(&value))
		m[key], value = value, zero
	}
	return m
}

func (r *reader) otherMap(p *plan, at unsafe.Pointer) {
	length := r.count()
	if length < 0 {
		return
	}
	m := reflect.MakeMapWithSize(p.goType, length)
	key, value := reflect.New(p.goType.Key()).Elem(), reflect.New(p.element.goType)
	for range length {
		key.SetString(r.text())
		r.value(p.element, value.UnsafePointer())
		m.SetMapIndex(key, value.Elem())
		value.Elem().SetZero()
	}
	reflect.NewAt(p.goType, at).Elem().Set(m)
}

func (r *reader) jsonMap() map[string]any {
	length := r.count()
	if length < 0 {
		return nil
	}
	m := make(map[string]any, length)
	for range length {
		key := r.text()
		m[key] = r.json()
	}
	return m
}

func (r *reader) json() any {
	switch r.number() {
	case jsonFalse:
		return false
	case jsonTrue:
		return true
	case jsonText:
		return r.text()
	case jsonInteger:
		return int64(r.number())
	case jsonFloat:
		return math.Float64frombits(r.number())
	case jsonObject:
		return r.jsonMap()
	case jsonArray:
		var items []any
		if length := r.count(); length >= 0 {
			items = make([]any, length)
		}
		for i := range items {
			items[i] = r.json()
		}
		return items
	}
	return nil
}
