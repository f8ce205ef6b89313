package apps

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/manifest"
)

// dropChance renders an application again, and takes the fields that come out differently for unchanged.
func (c *comparison) dropChance(ctx context.Context, e *Expansion) {
	again := map[apply.ID]packed{}
	anew, err := Expand(ctx, e.Application, e.env)
	all := stateOf(anew, err, e.env.Files).objects
	for _, p := range all {
		again[p.id] = p
	}
	for i, p := range c.pairs {
		second, sameName := again[p.after.id]
		// An object whose very name is made up is known by its template.
		if !sameName && p.before.text == "" && p.after.text != "" && len(all) == len(e.Objects) {
			if j := slices.IndexFunc(c.pairs[i:], func(gone *pair) bool { return gone.after.text == "" && gone.before.isLike(p.after) }); j >= 0 {
				p.before, c.pairs[i+j].before = c.pairs[i+j].before, packed{}
				second = all[slices.IndexFunc(e.Placed(), func(o manifest.Object) bool { return identityOf(o) == p.after.id })]
			}
		}
		if p.before.text != "" && p.after.text != "" && second.text != "" && second.text != p.after.text {
			text, _ := json.Marshal(steady(p.before.unpack().Object, p.after.unpack().Object, second.unpack().Object)) // They were read from JSON.
			p.after.text = string(text)
		}
	}
}

// steady returns the first rendering, with the value from before wherever the second differs from it.
func steady(before, first, second any) any {
	switch first := first.(type) {
	case map[string]any:
		old, _ := before.(map[string]any)
		other, _ := second.(map[string]any)
		for key, value := range first {
			first[key] = steady(old[key], value, other[key])
		}
	case []any:
		old, _ := before.([]any)
		other, _ := second.([]any)
		for i := range min(len(first), len(old), len(other)) {
			first[i] = steady(old[i], first[i], other[i])
		}
	case string:
		// Text of several lines may hold a real change beside what is made up.
		old, _ := before.(string)
		other, _ := second.(string)
		lines, oldLines, otherLines := strings.Split(first, "\n"), strings.Split(old, "\n"), strings.Split(other, "\n")
		for i := 0; i < len(lines) && old != "" && len(lines) == len(oldLines) && len(lines) == len(otherLines); i++ {
			if lines[i] != otherLines[i] {
				lines[i] = oldLines[i]
			}
		}
		return strings.Join(lines, "\n")
	}
	return first
}

func (p packed) isLike(other packed) bool {
	return p.id.GroupKind() == other.id.GroupKind() && p.source.File == other.source.File
}
