package flat

import (
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
	"unique"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
)

// maxDepth ends the encoding of a value that holds itself.
const maxDepth = 1000

// writer encodes one value. An address given to its methods must be that of a variable of the planned type.
//
// A struct is the number and value of each field that is not zero, and then 0. A pointer, slice or map
// starts with 0 if it is nil, and otherwise with one more than its length. Maps are in the order of their keys.
type writer struct {
	data   []byte
	depth  int
	failed bool
	needs  []int // by slot, how many variables a reader will allocate
}

func (w *writer) number(n uint64) { w.data = binary.AppendUvarint(w.data, n) }

func (w *writer) text(s string) {
	w.number(uint64(len(s)))
	w.data = append(w.data, s...)
}

// count begins a pointer, slice or map.
func (w *writer) count(isNil bool, length int) {
	if isNil {
		w.number(0)
	} else {
		w.number(uint64(length) + 1)
	}
}

func bitsAt(at unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 1:
		return uint64(*(*uint8)(at))
	case 2:
		return uint64(*(*uint16)(at))
	case 4:
		return uint64(*(*uint32)(at))
	}
	return *(*uint64)(at)
}

func isZero(p *plan, at unsafe.Pointer) bool {
	switch p.kind {
	case text:
		return *(*string)(at) == ""
	case number:
		return bitsAt(at, p.size) == 0
	case pointer:
		return *(*unsafe.Pointer)(at) == nil
	case slice, bytesSlice:
		return (*sliceHeader)(at).data == nil
	}
	return reflect.NewAt(p.goType, at).Elem().IsZero()
}

// enter reports whether to go one level deeper. If so, the caller must leave.
func (w *writer) enter() bool {
	if w.failed = w.failed || w.depth == maxDepth; !w.failed {
		w.depth++
	}
	return !w.failed
}

func (w *writer) leave() { w.depth-- }

func (w *writer) value(p *plan, at unsafe.Pointer) {
	if !w.enter() {
		return
	}
	defer w.leave()
	switch p.kind {
	case opaque:
		w.failed = !isZero(p, at)
	case text:
		w.text(*(*string)(at))
	case number:
		w.number(bitsAt(at, p.size))
	case structure:
		for i, f := range p.fields {
			if at := unsafe.Add(at, f.offset); !isZero(f.plan, at) {
				w.number(uint64(i) + 1)
				w.value(f.plan, at)
			}
		}
		w.number(0)
	case pointer:
		target := *(*unsafe.Pointer)(at)
		if w.count(target == nil, 0); target != nil {
			w.needs[p.element.slot]++
			w.value(p.element, target)
		}
	case slice:
		items := (*sliceHeader)(at)
		w.count(items.data == nil, items.len)
		w.needs[p.element.slot] += items.len
		for i := range uintptr(items.len) {
			w.value(p.element, unsafe.Add(items.data, i*p.element.size))
		}
	case bytesSlice:
		data := *(*[]byte)(at)
		w.count(data == nil, len(data))
		w.data = append(w.data, data...)
	case textMap:
		writeMap(w, *(*map[string]string)(at), p.element)
	case bytesMap:
		writeMap(w, *(*map[string][]byte)(at), p.element)
	case resourceList:
		writeMap(w, *(*corev1.ResourceList)(at), p.element)
	case otherMap:
		w.otherMap(p, reflect.NewAt(p.goType, at).Elem())
	case jsonMap:
		w.jsonMap(*(*map[string]any)(at))
	case jsonValue:
		w.json(*(*any)(at))
	case location:
		known := locations()
		n := slices.Index(known[:], *(**time.Location)(at))
		w.failed = n < 0
		w.number(uint64(max(n, 0)))
	case internedText:
		handle := *(*unique.Handle[string])(at)
		if w.count(handle == unique.Handle[string]{}, 0); handle != (unique.Handle[string]{}) {
			w.text(handle.Value())
		}
	}
}

// sortedKeys uses the room given, which for most maps saves an allocation.
func sortedKeys[K ~string, V any](room []K, m map[K]V) []K {
	for key := range m {
		room = append(room, key)
	}
	slices.Sort(room)
	return room
}

func writeMap[K ~string, V any](w *writer, m map[K]V, element *plan) {
	w.count(m == nil, len(m))
	var value V
	for _, key := range sortedKeys(make([]K, 0, 16), m) {
		value = m[key]
		w.text(string(key))
		w.value(element, unsafe.Pointer(&value))
	}
}

func (w *writer) otherMap(p *plan, m reflect.Value) {
	w.count(m.IsNil(), m.Len())
	keys, value := m.MapKeys(), reflect.New(p.element.goType)
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys {
		value.Elem().Set(m.MapIndex(key))
		w.text(key.String())
		w.value(p.element, value.UnsafePointer())
	}
}

func (w *writer) jsonMap(m map[string]any) {
	w.count(m == nil, len(m))
	for _, key := range sortedKeys(make([]string, 0, 16), m) {
		w.text(key)
		w.json(m[key])
	}
}

func (w *writer) json(value any) {
	if !w.enter() {
		return
	}
	defer w.leave()
	switch value := value.(type) {
	case nil:
		w.number(jsonNull)
	case bool:
		if value {
			w.number(jsonTrue)
		} else {
			w.number(jsonFalse)
		}
	case string:
		w.number(jsonText)
		w.text(value)
	case int64:
		w.number(jsonInteger)
		w.number(uint64(value))
	case float64:
		w.number(jsonFloat)
		w.number(math.Float64bits(value))
	case map[string]any:
		w.number(jsonObject)
		w.jsonMap(value)
	case []any:
		w.number(jsonArray)
		w.count(value == nil, len(value))
		for _, item := range value {
			w.json(item)
		}
	default:
		w.failed = true
	}
}
