package api

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestLimiterHalvesOncePerBurstAndGrowsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLimiter(8)
		// fill takes every free slot, runs during, and gives them back.
		fill := func(throttled bool, during func()) (taken int) {
			for ; len(l.slots) < cap(l.slots); taken++ {
				if err := l.acquire(t.Context()); err != nil {
					t.Fatal(err)
				}
			}
			during()
			for range taken {
				l.release(throttled)
			}
			return taken
		}
		burst := func() {
			l.throttled()
			l.throttled()
			time.Sleep(throttleWindow)
		}
		for _, want := range []int{8, 4, 2, 1, 1} {
			if got := fill(true, burst); got != want {
				t.Fatalf("falling: %d slots, want %d", got, want)
			}
		}
		for _, want := range []int{1, 2, 3, 4, 5, 6, 7, 8, 8} {
			if got := fill(false, func() {}); got != want {
				t.Fatalf("rising: %d slots, want %d", got, want)
			}
		}
	})
}
