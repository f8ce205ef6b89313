package main

import (
	"os"
	"runtime"
	"runtime/metrics"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

// Every command pays for what its packages do as they are initialized. GODEBUG=inittrace=1 lists that.
func TestTheStartAllocatesLittleAndCollectsNothing(t *testing.T) {
	var start runtime.MemStats
	runtime.ReadMemStats(&start)
	if start.TotalAlloc > 14<<20 {
		t.Errorf("the start allocates %d MiB", start.TotalAlloc>>20)
	}
	if os.Getenv("GOGC") != "" {
		return // The user's setting holds from the start.
	}
	testkit.Equal(t, "collections", start.NumGC, 0)
	runtime.GC()
	testkit.Eventually(t, "the collector has its usual pace again", func() bool {
		pace := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(pace)
		return pace[0].Value.Uint64() == 100
	})
}
