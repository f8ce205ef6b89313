package codec

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/thole-dev/thole/internal/wire/jsontype"
)

// Overlay returns after, together with the fields of whole that the Go type t does not
// name. Before is the JSON of a t that whole was decoded into, and after that of the t to
// be written. Where a type has JSON methods of its own, before tells which fields it names.
func Overlay(t reflect.Type, whole, before, after map[string]any) map[string]any {
	t = jsontype.Plain(t)
	fields, result := jsontype.Fields(t), map[string]any{}
	for key, now := range after {
		result[key] = overlayValue(cmp.Or(fields[key].Type, jsontype.Element(t)), whole[key], before[key], now)
	}
	for key, stored := range whole {
		_, written := after[key]
		_, seen := before[key]
		switch field, named := fields[key]; {
		case written:
		case !named && !seen:
			result[key] = stored
		case named && field.Type.Kind() == reflect.Struct:
			// Unlike a nil pointer, a struct that omitzero leaves out does not ask for a removal.
			all, _ := stored.(map[string]any)
			old, _ := before[key].(map[string]any)
			if len(Overlay(field.Type, all, old, nil)) > 0 && jsontype.Plain(field.Type) != nil {
				zero, _ := ToMap(reflect.New(field.Type).Interface())
				result[key] = Overlay(field.Type, all, old, zero)
			}
		}
	}
	return result
}

func overlayValue(t reflect.Type, whole, before, after any) any {
	switch now := after.(type) {
	case map[string]any:
		all, _ := whole.(map[string]any)
		seen, _ := before.(map[string]any)
		return Overlay(t, all, seen, now)
	case []any:
		all, _ := whole.([]any)
		if seen, _ := before.([]any); len(seen) == len(all) {
			return overlayList(jsontype.Element(jsontype.Plain(t)), all, seen, now)
		}
	}
	return after
}

// Adds reports whether the JSON value after has a field, other than a null, that before lacks.
func Adds(before, after any) bool {
	switch now := after.(type) {
	case map[string]any:
		old, _ := before.(map[string]any)
		for key, value := range now {
			if Adds(old[key], value) {
				return true
			}
		}
	case []any:
		old, _ := before.([]any)
		for i := range min(len(old), len(now)) {
			if Adds(old[i], now[i]) {
				return true
			}
		}
	}
	return before == nil && after != nil
}

// itemKeys are the fields that tell Kubernetes' list items apart, best first.
var itemKeys = []string{"mountPath", "name", "type", "containerPort", "port", "key", "uid", "ip"}

// overlayList finds the old item behind each new one: an equal item, else one
// with the same key, else for items without keys the one in the same place.
func overlayList(item reflect.Type, whole, before, after []any) []any {
	origin := slices.Repeat([]int{-1}, len(after))
	taken := make([]bool, len(before))
	pair := func(same func(old, now int) bool) {
		for now := range after {
			for step := 0; step < len(before) && origin[now] < 0; step++ {
				// Starting at its own place keeps look-alikes in order.
				if old := (now + step) % len(before); !taken[old] && same(old, now) {
					origin[now], taken[old] = old, true
				}
			}
		}
	}
	inPlace := len(after) >= len(before) // After a removal, places say nothing.
	pair(func(old, now int) bool { return old == now && reflect.DeepEqual(before[old], after[now]) })
	pair(func(old, now int) bool { return reflect.DeepEqual(before[old], after[now]) })
	pair(func(old, now int) bool {
		key := itemKey(before[old])
		return key != nil && reflect.DeepEqual(key, itemKey(after[now]))
	})
	pair(func(old, now int) bool { return inPlace && old == now && !named(before[old]) })

	result := slices.Clone(after)
	for now, old := range origin {
		if old >= 0 {
			result[now] = overlayValue(item, whole[old], before[old], after[now])
		}
	}
	return result
}

func itemKey(item any) any {
	fields, _ := item.(map[string]any)
	for _, key := range itemKeys {
		if value, ok := fields[key]; ok && value != "" {
			return value
		}
	}
	return nil
}

// named reports an item that another name or type makes a different item.
func named(item any) bool {
	fields, _ := item.(map[string]any)
	name, _ := fields["name"].(string)
	kind, _ := fields["type"].(string)
	return name != "" || kind != ""
}
