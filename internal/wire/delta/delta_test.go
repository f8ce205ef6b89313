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
		text := rapid.SliceOfN(rapid.ByteRange('a', 'c'), 0, 200)
		data := rapid.SliceOfN(rapid.ByteRange('a', 'c'), 80, 600).Draw(t, "first")
		var want [][]byte
		var packed []Packed
		for range 12 {
			from := rapid.IntRange(0, len(data)).Draw(t, "from")
			data = slices.Replace(data, from, min(len(data), from+rapid.IntRange(0, 100).Draw(t, "cut")), text.Draw(t, "insert")...)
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

func noise(seed int) []byte {
	data := make([]byte, 2000)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return data
}

// sizeOf counts the bytes that the strings keep alive together.
func sizeOf(all []Packed) (size int) {
	seen := map[*Packed]bool{}
	for _, p := range all {
		for at := &p; at != nil && !seen[at]; at = at.base {
			seen[at], size = true, size+len(at.script)
		}
	}
	return size
}

func TestInterleavedFamiliesStaySmall(t *testing.T) {
	var packer Packer
	var all []Packed
	for i := range 300 {
		family := i % 3
		all = append(all, packer.Pack(fmt.Sprint(family), slices.Insert(noise(family), 700, fmt.Append(nil, i)...)))
	}
	// Two families may share a slot, and then have no base to keep.
	if size := sizeOf(all); len(packer.families) == 3 && size > 3*2100+300*30 {
		t.Errorf("300 near copies of 3 strings take %d bytes", size)
	}
}

func TestWhatAllStringsShareIsKeptOnceThoughMostOfEachIsItsOwn(t *testing.T) {
	for name, first := range map[string][]byte{"nothing": noise(-1), "a part": noise(0)[:500]} {
		for _, members := range []int{1, 2} {
			var packer Packer
			all := []Packed{packer.Pack("", first)}
			const families = 3000
			for i := range families * members {
				data := slices.Insert(noise(0)[:1000], 500, noise(1+i/members)...)
				all = append(all, packer.Pack(fmt.Sprint(i/members), append(data, byte(i))))
			}
			if size := sizeOf(all) / families; size > 2100 {
				t.Errorf("in families of %d, after a string that shares %s: 2,000 bytes of their own take %d", members, name, size)
			}
		}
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
