package manifest_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
)

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestInputPastALimitIsRefusedCheaply(t *testing.T) {
	testkit.Slow(t)
	laughs := configMap("a") + "l0: &l0 [x, x]\n"
	for i := range 80 {
		laughs += fmt.Sprintf("l%d: &l%[1]d [*l%d, *l%[2]d]\n", i+1, i)
	}
	var stairs strings.Builder
	for i := range 300 {
		stairs.WriteString(strings.Repeat(" ", i) + "a:\n")
	}
	longAliases := "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a, ", 15) + "]\n"
	for name, c := range map[string]struct {
		input any
		cause string
		mib   uint64
	}{
		"endless input":      {endless{}, "128 MiB", 600},
		"billion laughs":     {[]byte(laughs), "aliases expand", 8},
		"aliases of a text":  {[]byte(longAliases + "c: [*a, *a]\n"), "aliases expand", 32},
		"aliases everywhere": {[]byte(strings.Repeat(longAliases+"---\n", 9)), "128 MiB", 256},
		"deep block":         {[]byte(stairs.String()), "200 levels", 8},
		"deep JSON":          {[]byte(strings.Repeat("[", 500_000)), "200 levels", 16},
		"deep flow":          {[]byte("a: " + strings.Repeat("[", 500_000)), "200 levels", 64},
		"dense document":     {[]byte("[" + strings.Repeat("1,", 2_000_000) + "1]"), "separators", 64},
		"many values":        {[]byte(strings.Repeat("a:\n"+strings.Repeat("- x\n", 400_000)+"---\n", 8)), "3000000 values", 1000},
		"many documents":     {[]byte(strings.Repeat("a\n---\n", 300_000)), "250000 documents", 128},
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := manifest.Load(c.input)
			runtime.ReadMemStats(&after)
			if !errors.Is(err, manifest.ErrLimit) || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("got %v, want %q", err, c.cause)
			}
			if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > c.mib {
				t.Errorf("allocated %d MiB, want at most %d", allocated, c.mib)
			}
		})
	}
}
