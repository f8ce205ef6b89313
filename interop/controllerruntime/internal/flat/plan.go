package flat

import (
	"reflect"
	"time"
	"unique"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
)

// kind is a way of encoding.
type kind uint8

const (
	opaque kind = iota // can be encoded only while it is zero
	text
	number // any boolean, integer or float, by its bits
	structure
	pointer
	slice
	bytesSlice
	textMap
	bytesMap
	resourceList
	otherMap // with keys that are strings
	jsonMap
	jsonValue // an empty interface, which can be encoded if it holds what JSON decodes to
	location
	internedText // managed fields, in a program built with the tag fieldsv1string
)

// plan says how to encode one type.
type plan struct {
	kind    kind
	size    uintptr
	goType  reflect.Type
	element *plan
	fields  []field
	slot    int // numbers the types that pointers and slices lead to
}

// field is a field of a struct, or of a struct inside it.
type field struct {
	offset uintptr
	kind   kind // the plan's, repeated so that strings are read without a look at the plan
	plan   *plan
}

// planner makes the plans for one type and all that it holds.
type planner struct {
	begun map[reflect.Type]*plan // since a type can hold itself
	slots []*plan
}

func (known *planner) plan(t reflect.Type) *plan {
	if p, ok := known.begun[t]; ok {
		return p
	}
	p := &plan{kind: kindOf(t), size: t.Size(), goType: t, slot: -1}
	known.begun[t] = p
	switch p.kind {
	case structure:
		p.fields = known.fields(nil, t, 0)
	case pointer, slice:
		if p.element = known.plan(t.Elem()); p.element.slot < 0 {
			p.element.slot, known.slots = len(known.slots), append(known.slots, p.element)
		}
	case textMap, bytesMap, resourceList, otherMap, jsonMap:
		p.element = known.plan(t.Elem())
	}
	return p
}

func (known *planner) fields(fields []field, t reflect.Type, offset uintptr) []field {
	for member := range t.Fields() {
		var p *plan
		switch kind := kindOf(member.Type); {
		case kind == structure:
			fields = known.fields(fields, member.Type, offset+member.Offset)
			continue
		case kind == pointer && !member.IsExported():
			// Its owner may depend on where it points, and not only on what is there.
			p = &plan{kind: opaque, goType: member.Type}
		default:
			p = known.plan(member.Type)
		}
		fields = append(fields, field{offset + member.Offset, p.kind, p})
	}
	return fields
}

func kindOf(t reflect.Type) kind {
	switch k := t.Kind(); {
	case t == reflect.TypeFor[*time.Location]():
		return location
	case t == reflect.TypeFor[unique.Handle[string]]():
		return internedText
	case k == reflect.String:
		return text
	case k >= reflect.Bool && k <= reflect.Float64:
		return number
	case k == reflect.Struct:
		return structure
	case k == reflect.Pointer:
		return pointer
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return bytesSlice
	case k == reflect.Slice:
		return slice
	case k == reflect.Interface && t.NumMethod() == 0:
		return jsonValue
	case k != reflect.Map || t.Key().Kind() != reflect.String:
		return opaque
	case t.ConvertibleTo(reflect.TypeFor[map[string]string]()):
		return textMap
	case t.ConvertibleTo(reflect.TypeFor[map[string][]byte]()):
		return bytesMap
	case t.ConvertibleTo(reflect.TypeFor[corev1.ResourceList]()):
		return resourceList
	case t.ConvertibleTo(reflect.TypeFor[map[string]any]()):
		return jsonMap
	}
	return otherMap
}

// sliceHeader is how Go lays out any slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// The first number of a JSON value.
const (
	jsonNull = iota
	jsonFalse
	jsonTrue
	jsonText
	jsonInteger
	jsonFloat
	jsonObject
	jsonArray
)

// locations are the time zones that can be encoded. Kubernetes' own times are all in the local one.
func locations() [3]*time.Location { return [...]*time.Location{nil, time.Local, time.UTC} }
