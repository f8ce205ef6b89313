package quickproto

import (
	"reflect"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var decoders sync.Map // reflect.Type to decoder

func decoderFor(t reflect.Type) decoder {
	known, ok := decoders.Load(t)
	if !ok {
		known, _ = decoders.LoadOrStore(t, planner{}.message(t))
	}
	return known.(decoder)
}

// planner makes decoders, and remembers those for structs.
type planner map[reflect.Type]decoder

type unmarshaler interface{ Unmarshal([]byte) error }

// message returns the decoder for a struct, or nil if it has no generated one.
func (p planner) message(t reflect.Type) decoder {
	if known, ok := p[t]; ok || t.Kind() != reflect.Struct || !reflect.PointerTo(t).Implements(reflect.TypeFor[unmarshaler]()) {
		return known
	}
	// This also serves a type within itself.
	p[t] = func(_ *texts, at unsafe.Pointer, value []byte) bool {
		return reflect.NewAt(t, at).Interface().(unmarshaler).Unmarshal(value) == nil
	}
	var all fields
	for member := range t.Fields() {
		tag := member.Tag.Get("protobuf")
		if tag == "" && member.Type == reflect.TypeFor[metav1.TypeMeta]() {
			continue // It travels in the envelope.
		}
		// Kubernetes' generator takes a field's number from its tag. The wire type in the tag is often wrong.
		_, tag, _ = strings.Cut(tag, ",")
		tag, _, _ = strings.Cut(tag, ",")
		number, err := strconv.ParseUint(tag, 10, 12)
		if err != nil {
			return p[t]
		}
		f := p.field(member.Type)
		if f.offset = member.Offset; f.decode == nil {
			return p[t]
		}
		all = append(all, make(fields, max(int(number)+1-len(all), 0))...)
		all[number] = f
	}
	p[t] = all.decode
	return p[t]
}

// field describes a field of type t. It has no decoder if the type is not one that we handle.
func (p planner) field(t reflect.Type) field {
	f := field{wire: protowire.BytesType}
	switch t.Kind() {
	case reflect.String:
		f.decode = decodeString
	case reflect.Bool:
		f.decode, f.wire = decodeBool, protowire.VarintType
	case reflect.Int32:
		f.decode, f.wire = decodeInt[int32], protowire.VarintType
	case reflect.Int64:
		f.decode, f.wire = decodeInt[int64], protowire.VarintType
	case reflect.Struct:
		f.decode = p.message(t)
	case reflect.Pointer:
		if target := p.field(t.Elem()); target.decode != nil && target.slice == nil {
			f.decode, f.wire = pointerTo(t.Elem(), target.decode), target.wire
		}
	case reflect.Slice:
		// A named slice can be a message of its own, and a slice of numbers can be packed.
		if kind := t.Elem().Kind(); t.Name() == "" && (kind == reflect.String || kind == reflect.Struct) {
			f.decode, f.slice = p.field(t.Elem()).decode, t
		}
	case reflect.Map:
		if t == reflect.TypeFor[map[string]string]() {
			f.decode = mapOf[string](func(t *texts, value []byte) (string, bool) { return t.of(value), true })
		} else if t == reflect.TypeFor[corev1.ResourceList]() {
			f.decode = mapOf[corev1.ResourceName](func(_ *texts, value []byte) (q resource.Quantity, ok bool) {
				err := q.Unmarshal(value)
				return q, err == nil
			})
		}
	default:
	}
	return f
}

func decodeString(t *texts, at unsafe.Pointer, value []byte) bool {
	*(*string)(at) = t.of(value)
	return true
}

func decodeBool(_ *texts, at unsafe.Pointer, value []byte) bool {
	number, _ := protowire.ConsumeVarint(value)
	*(*bool)(at) = number != 0
	return true
}

func decodeInt[T int32 | int64](_ *texts, at unsafe.Pointer, value []byte) bool {
	number, _ := protowire.ConsumeVarint(value)
	*(*T)(at) = T(number)
	return true
}

func pointerTo(target reflect.Type, decode decoder) decoder {
	return func(t *texts, at unsafe.Pointer, value []byte) bool {
		pointer := (*unsafe.Pointer)(at)
		if *pointer == nil {
			*pointer = reflect.New(target).UnsafePointer()
		}
		return decode(t, *pointer, value)
	}
}

// mapOf returns the decoder for one entry of a map: a key in field 1, and then a value in field 2.
func mapOf[K ~string, V any](decodeValue func(*texts, []byte) (V, bool)) decoder {
	return func(t *texts, at unsafe.Pointer, entry []byte) bool {
		number, wire, key, keySize := next(entry)
		if number != 1 || wire != protowire.BytesType {
			return false
		}
		number, wire, data, size := next(entry[keySize:])
		if number != 2 || wire != protowire.BytesType || keySize+size != len(entry) {
			return false
		}
		m := (*map[K]V)(at)
		if *m == nil {
			*m = map[K]V{}
		}
		value, ok := decodeValue(t, data)
		(*m)[K(t.of(key))] = value
		return ok
	}
}
