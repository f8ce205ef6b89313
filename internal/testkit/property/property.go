// Package property runs rapid's property tests with a fixed seed, so that a
// commit passes or fails the same way everywhere. The flag -rapid.seed picks
// another seed, and -rapid.seed=0 a random one.
package property

import (
	"flag"
	"os"

	"pgregory.net/rapid"
)

// rapid takes its seed only from its flag. This runs before the command line is parsed, which overrides it.
func init() {
	if os.Getenv("RAPID_SEED") != "" {
		return
	}
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

// Check is [rapid.Check] with the fixed seed.
func Check(t rapid.TB, holds func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, holds)
}
