//go:build unix

package kustomize

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

// processorSeconds returns what this process and its ended children have used.
func processorSeconds(b *testing.B) (seconds float64) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		testkit.Check(b, syscall.Getrusage(who, &usage))
		seconds += float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
	}
	return seconds
}

// BenchmarkFleet builds 1,000 and 10,000 objects. Kubectl gets only the former, as it needs many minutes for the latter.
func BenchmarkFleet(b *testing.B) {
	measure := func(name string, files map[string]string, build func(b *testing.B, dir string)) {
		b.Run(name, func(b *testing.B) {
			dir := onDisk(b, files)
			start := processorSeconds(b)
			for b.Loop() {
				build(b, dir)
			}
			b.ReportMetric((processorSeconds(b)-start)/float64(b.N), "cpu-s/op")
		})
	}
	for name, fleet := range fleets {
		measure(name+"/1000/kubectl", fleet(250), func(b *testing.B, dir string) { kubectlKustomize(b, dir) })
		for _, size := range []int{1000, 10_000} {
			measure(fmt.Sprint(name, "/", size, "/thole"), fleet(size/4), func(b *testing.B, dir string) {
				if objects, err := Build(b.Context(), dir); err != nil || len(objects) != size {
					b.Fatalf("got %d objects, error %v", len(objects), err)
				}
			})
		}
	}
}
