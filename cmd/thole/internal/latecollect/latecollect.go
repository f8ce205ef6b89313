// Package latecollect puts off the program's first garbage collection until the heap has 20 MiB, from the usual 4.
//
// The libraries of the command allocate half of that as they are initialized, and collecting meanwhile would take a quarter
// of the time to start. So this cannot wait for main. The package imports little, and is thus initialized before them.
package latecollect

import (
	"os"
	"runtime"
	"runtime/debug"
)

func init() {
	if os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(500)
		runtime.AddCleanup(new([32]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
	}
}
