package treap

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit/property"
)

func self(key *string) string { return *key }

func TestVersionsBehaveAsMaps(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		keys := rapid.StringMatching(`[a-d]{1,3}`)
		var initial []*string
		model := map[string]*string{}
		for _, key := range slices.Compact(slices.Sorted(slices.Values(rapid.SliceOf(keys).Draw(t, "initial")))) {
			initial, model[key] = append(initial, &key), &key
		}
		before, was := FromSorted(initial, self), maps.Clone(model)
		after := before
		for _, key := range rapid.SliceOfN(keys, 0, 60).Draw(t, "edits") {
			if delete(model, key); rapid.Bool().Draw(t, "set") {
				model[key] = &key
			}
			after = after.Set(key, model[key])
		}

		if !maps.Equal(maps.Collect(before.From("")), was) || before.Len() != len(was) || after.Len() != len(model) {
			t.Fatal("a version has the wrong content")
		}
		prefix := keys.Draw(t, "prefix")
		var got []string
		for key, value := range after.WithPrefix(prefix) {
			if got = append(got, key); after.Get(key) != value || value != model[key] {
				t.Fatalf("wrong value under %s", key)
			}
		}
		if want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(key string) bool { return !strings.HasPrefix(key, prefix) }); !slices.Equal(got, want) {
			t.Fatalf("with prefix %s: got %v, want %v", prefix, got, want)
		}
		last := ""
		for old, now := range Diff(before, after) {
			key := *cmp.Or(old, now)
			if key <= last || old != was[key] || old == now {
				t.Fatalf("wrong difference at %s", key)
			}
			if last = key; now == nil {
				delete(was, key)
			} else {
				was[key] = now
			}
		}
		if !maps.Equal(was, model) {
			t.Fatal("the difference is incomplete")
		}
	})
}

func TestOneChangeLeavesTheRestShared(t *testing.T) {
	var values []*string
	for i := range 50_000 {
		values = append(values, new(fmt.Sprintf("%06d", i)))
	}
	before := FromSorted(values, self)
	key := "025000x"
	cost := testing.AllocsPerRun(10, func() {
		for range Diff(before, before.Set(key, &key).Set("000100", nil)) {
		}
	})
	if cost > 500 {
		t.Errorf("two changes and their difference took %v allocations", cost)
	}
}
