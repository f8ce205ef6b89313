package codec

import (
	"maps"
	"reflect"
	"slices"
)

// Overlay carries an edit over to a whole object. The edit was made on a
// struct that may name only some fields: before is how that struct saw whole,
// and after is what it holds now. What the struct cannot see stays.
func Overlay(whole, before, after map[string]any) map[string]any {
	result := map[string]any{}
	maps.Copy(result, whole)
	for key := range before {
		if _, kept := after[key]; !kept {
			delete(result, key)
		}
	}
	for key, now := range after {
		if seen, known := before[key]; !known || !reflect.DeepEqual(seen, now) {
			result[key] = overlayValue(whole[key], seen, now)
		}
	}
	return result
}

func overlayValue(whole, before, after any) any {
	switch now := after.(type) {
	case map[string]any:
		all, _ := whole.(map[string]any)
		seen, _ := before.(map[string]any)
		return Overlay(all, seen, now)
	case []any:
		all, _ := whole.([]any)
		if seen, _ := before.([]any); len(seen) == len(all) {
			return overlayList(all, seen, now)
		}
	}
	return after
}

// itemKeys are the fields that tell Kubernetes' list items apart, best first.
var itemKeys = []string{"mountPath", "name", "type", "containerPort", "port", "key", "uid", "ip"}

// overlayList finds the old item behind each new one: an equal item, else one
// with the same key, else for items without keys the one in the same place.
func overlayList(whole, before, after []any) []any {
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
			result[now] = overlayValue(whole[old], before[old], after[now])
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
