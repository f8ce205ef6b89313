package document

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit/property"
)

// checkBatch reports whether the parts were read together.
func checkBatch(t rapid.TB, raw string) bool {
	text, err := Decode([]byte(raw))
	if err != nil {
		return false
	}
	parts, _ := Split(text, false, &Budget{})
	batch := Batch(parts)
	for i, part := range parts {
		want, wantErr := part.Parse(&Budget{})
		got, gotErr := batch[i].Parse(&Budget{})
		if !reflect.DeepEqual(got, want) || fmt.Sprint(gotErr) != fmt.Sprint(wantErr) {
			t.Fatalf("%q: part %d is %#v (%v) in a batch, and %#v (%v) alone", raw, i, got, gotErr, want, wantErr)
		}
	}
	return len(batch) > 0 && batch[0].root != nil
}

var batchLines = []string{
	"a: 1", "b: x", "a: 2", "items:", "- c: d", "  e: |+", "    text", "", "# comment", "f: &x 1", "g: *x", "%TAG ! tag:yaml.org,2002:", "h: !str 1",
	"i: 'open", "shut'", "j: [1,", "2]", "k: a\u2028---\u2028l: b", "m: a\u0085b", "n: .inf", "word", "---", "---", "---", "--- o: p", "...",
}

func TestPartsMeanTheSameInABatch(t *testing.T) {
	if !checkBatch(t, "a: 1\n---\n# b\nitems:\n- c: |+\n    d\n\n---\ne: 1\ne: 2\n") {
		t.Error("plain parts are not read together")
	}
	for _, first := range batchLines {
		for _, second := range batchLines {
			checkBatch(t, "z: 0\n"+first+"\n---\ny: 0\n"+second+"\n")
		}
	}
	property.Check(t, func(t *rapid.T) {
		checkBatch(t, strings.Join(rapid.SliceOfN(rapid.SampledFrom(batchLines), 1, 10).Draw(t, "lines"), "\n"))
	})
}

func FuzzBatch(f *testing.F) {
	for _, line := range batchLines {
		f.Add("z: 0\n" + line + "\n---\ny:\n- " + line + "\n---\nx: >\n  w\n")
	}
	f.Fuzz(func(t *testing.T, raw string) { checkBatch(t, raw) })
}
