package child

import (
	"context"
	"fmt"
	"os"
	"runtime/metrics"
	"time"
)

const checkEvery = 5 * time.Millisecond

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

// await returns what done gives, unless ctx ends first or the child passes its memory. The child watches that too, but
// Go runs none of its other goroutines while one fills a large allocation, as a template's repeat does.
func (p *process) await(ctx context.Context, done <-chan error) error {
	tick := time.NewTicker(4 * checkEvery)
	defer tick.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
			if p.ownMemory() > maxMemory {
				return errMemory
			}
		}
	}
}

// ownMemory returns the bytes that are resident and belong to no file. It is 0 on other systems than Linux.
func (p *process) ownMemory() int {
	var size, resident, shared int
	pages, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.cmd.Process.Pid))
	_, _ = fmt.Sscan(string(pages), &size, &resident, &shared)
	return (resident - shared) * os.Getpagesize()
}

func watchMemory() {
	for range time.Tick(checkEvery) {
		checkMemory()
	}
}

func checkMemory() {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	if metrics.Read(samples); samples[0].Value.Uint64()-samples[1].Value.Uint64() > maxMemory {
		os.Exit(exitMemory)
	}
}
