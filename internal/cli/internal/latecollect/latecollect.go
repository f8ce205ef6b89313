// Package latecollect puts off the program's first garbage collection, which usually comes at a heap of 4 MiB.
//
// The libraries of the command allocate twice that as they are initialized, and collecting meanwhile would take a quarter
// of the time to start. So this cannot wait for main. The package imports little, and is thus initialized before them.
package latecollect

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync"
)

var (
	mu sync.Mutex
	// waiting is set until the first collection, unless the user has set the collector's pace.
	waiting = os.Getenv("GOGC") == ""
)

func init() {
	Until(20)
	runtime.AddCleanup(new([32]byte), func(struct{}) {
		mu.Lock()
		defer mu.Unlock()
		if waiting {
			debug.SetGCPercent(100)
		}
		waiting = false
	}, struct{}{})
}

// Until puts off the first collection until the heap has that many MiB. After it, the collector has its usual pace.
func Until(mebibytes int) {
	mu.Lock()
	defer mu.Unlock()
	if waiting {
		debug.SetGCPercent(mebibytes * 100 / 4)
	}
}
