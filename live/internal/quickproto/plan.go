package quickproto

import (
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// kind is a way of decoding.
type kind uint8

const (
	unknown kind = iota
	text
	boolean
	integer32
	integer64
	textMap
	resourceList
	byFields  // a struct, field by field
	generated // a struct, by its Unmarshal method
)

type unmarshaler interface{ Unmarshal([]byte) error }

// plan says how to decode one Go type.
type plan struct {
	kind      kind
	wire      protowire.Type
	goType    reflect.Type
	size      uintptr
	sliceType reflect.Type
	fields    []field // by number
}

// field is a field of a struct. For a pointer or a slice, the plan is that of its element.
// It repeats the plan's kind and wire type, so that most fields are decoded without a look at the plan.
type field struct {
	offset         uint32
	kind           kind
	wire           protowire.Type
	pointer, slice bool
	*plan
}

var plans sync.Map // reflect.Type to *plan

// planFor returns the plan for an object, whose kind is unknown if it has no generated decoder.
func planFor(t reflect.Type) *plan {
	known, ok := plans.Load(t)
	if !ok {
		p := new(plan)
		if t.Kind() == reflect.Struct {
			p = planner{}.plan(t)
		}
		known, _ = plans.LoadOrStore(t, p)
	}
	return known.(*plan)
}

// planner remembers the plans for structs.
type planner map[reflect.Type]*plan

func (known planner) plan(t reflect.Type) *plan {
	if p, ok := known[t]; ok {
		return p
	}
	p := &plan{wire: protowire.BytesType, goType: t, size: t.Size(), sliceType: reflect.SliceOf(t)}
	switch {
	case t.Kind() == reflect.String:
		p.kind = text
	case t.Kind() == reflect.Bool:
		p.kind, p.wire = boolean, protowire.VarintType
	case t.Kind() == reflect.Int32:
		p.kind, p.wire = integer32, protowire.VarintType
	case t.Kind() == reflect.Int64:
		p.kind, p.wire = integer64, protowire.VarintType
	case t == reflect.TypeFor[map[string]string]():
		p.kind = textMap
	case t == reflect.TypeFor[corev1.ResourceList]():
		p.kind = resourceList
	case t.Kind() == reflect.Struct && reflect.PointerTo(t).Implements(reflect.TypeFor[unmarshaler]()):
		p.kind = generated
		known[t] = p // A type can hold itself.
		if p.fields = known.fields(t); p.fields != nil {
			p.kind = byFields
		}
	}
	return p
}

// fields returns a struct's fields by number, or nil if we cannot decode one of them.
func (known planner) fields(t reflect.Type) (fields []field) {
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
			return nil
		}
		f, element := field{offset: uint32(member.Offset)}, member.Type
		if element.Kind() == reflect.Pointer {
			f.pointer, element = true, element.Elem()
		} else if element.Kind() == reflect.Slice && element.Name() == "" { // A named slice can be a message of its own.
			f.slice, element = true, element.Elem()
		}
		f.plan = known.plan(element)
		f.kind, f.wire = f.plan.kind, f.plan.wire
		// A slice of numbers can be packed into one field.
		if f.kind == unknown || f.slice && f.wire == protowire.VarintType {
			return nil
		}
		fields = append(fields, make([]field, max(int(number)+1-len(fields), 0))...)
		fields[number] = f
	}
	return fields
}
