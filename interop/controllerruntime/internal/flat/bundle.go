package flat

import (
	"reflect"
	"slices"
	"strconv"
)

// Most of the time of a copy goes into allocating what its pointers and slices lead to. Values of one
// type tend to need the same, such as five conditions and two probes, so that is allocated in one piece.

// bundle is a struct with an array for each type of which most values need the same number.
type bundle struct {
	goType reflect.Type
	arrays []array // by slot
}

type array struct {
	offset uintptr
	length int
}

// longestArray bounds what is wasted on a value that needs less than most.
const longestArray = 15

// census counts, for each slot, how many values needed none of its type, one, two and so on. The last count is for all the rest.
type census struct {
	values int
	needed [][longestArray + 2]int32
}

// lastCensus is the number of values after which the bundle stays as it is. Go never frees a type.
const lastCensus = 1 << 16

// add counts one value, and reports whether the count has grown enough for a new bundle.
func (c *census) add(needs []int) bool {
	if c.values == lastCensus {
		return false
	}
	for slot, n := range needs {
		c.needed[slot][min(n, longestArray+1)]++
	}
	c.values++
	return c.values&(c.values-1) == 0
}

// bundle returns nil if the values have too little in common.
func (c *census) bundle(slots []*plan) *bundle {
	b := &bundle{arrays: make([]array, len(slots))}
	var fields []reflect.StructField
	var chosen []int
	for slot, counts := range c.needed {
		usual := slices.IndexFunc(counts[:longestArray+1], func(count int32) bool { return int(count) > c.values/2 })
		if usual > 0 && slots[slot].size > 0 {
			fields = append(fields, reflect.StructField{Name: "F" + strconv.Itoa(slot), Type: reflect.ArrayOf(usual, slots[slot].goType)})
			chosen = append(chosen, slot)
		}
	}
	if len(fields) < 2 {
		return nil
	}
	b.goType = reflect.StructOf(fields)
	for n, slot := range chosen {
		b.arrays[slot] = array{b.goType.Field(n).Offset, fields[n].Type.Len()}
	}
	return b
}
