package child

import (
	"os"
	"runtime/metrics"
	"time"
)

// Within is for a child whose work has less time than others. If do has not returned by then, the child ends and its
// parent gets [ErrOverdue]. The time that the child took to start does not count.
func Within[T any](limit time.Duration, do func() T) T {
	timer := time.AfterFunc(limit, func() {
		checkMemory() // One large allocation can hold up the regular check until now, and is then the cause.
		os.Exit(exitOverdue)
	})
	result := do()
	if !timer.Stop() {
		select {} // The child is ending, and must not be given more work.
	}
	return result
}

func watchMemory() {
	for range time.Tick(5 * time.Millisecond) {
		checkMemory()
	}
}

func checkMemory() {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	if metrics.Read(samples); samples[0].Value.Uint64()-samples[1].Value.Uint64() > maxMemory {
		os.Exit(exitMemory)
	}
}
