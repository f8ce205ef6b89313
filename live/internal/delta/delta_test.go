package delta

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"weak"

	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit/property"
)

func TestWhatIsPackedComesBack(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		var packer Packer
		text := rapid.SliceOfN(rapid.ByteRange('a', 'c'), 0, 40)
		data := rapid.SliceOfN(rapid.ByteRange('a', 'c'), 80, 600).Draw(t, "first")
		var want [][]byte
		var packed []Packed
		for range 12 {
			from := rapid.IntRange(0, len(data)).Draw(t, "from")
			data = slices.Replace(data, from, min(len(data), from+rapid.IntRange(0, 30).Draw(t, "cut")), text.Draw(t, "insert")...)
			want, packed = append(want, bytes.Clone(data)), append(packed, packer.Pack(rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "family"), data))
		}
		var scratch []byte
		for i := range want {
			if got := packed[i].Bytes(&scratch); !bytes.Equal(got, want[i]) {
				t.Fatalf("got %q, want %q", got, want[i])
			}
		}
	})
}

func noise(seed byte) []byte {
	data := make([]byte, 2000)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func TestInterleavedFamiliesStaySmall(t *testing.T) {
	var packer Packer
	var all []Packed
	size := 0
	for i := range 300 {
		family := byte(i % 3)
		p := packer.Pack(fmt.Sprint(family), slices.Insert(noise(family), 700, fmt.Append(nil, i)...))
		if all, size = append(all, p), size+len(p.script); len(p.script) == 0 {
			size += len(p.base.data)
		}
	}
	// Two families may share a slot, and then have no base to keep.
	if runtime.KeepAlive(all); len(packer.families) == 3 && size > 3*2100+300*30 {
		t.Errorf("300 near copies of 3 strings take %d bytes", size)
	}
}

func TestABaseGoesWithItsLastUser(t *testing.T) {
	var packer Packer
	first := weak.Make(packer.Pack("a", noise(1)).base)
	packer.Pack("b", noise(2))
	packer.Pack("c", noise(3))
	if runtime.GC(); first.Value() != nil {
		t.Error("the packer keeps a base that nothing uses")
	}
	runtime.KeepAlive(&packer)
}
