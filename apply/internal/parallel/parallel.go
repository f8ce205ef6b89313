// Package parallel shares work between goroutines.
package parallel

import (
	"sync"
	"sync/atomic"
)

// Each calls f for every value, on at most the given number of goroutines.
func Each[T any](workers int, values []T, f func(T)) {
	Map(workers, values, func(value T) struct{} {
		f(value)
		return struct{}{}
	})
}

// Map is Each for a function with a result. The results are in the order of the values.
func Map[T, R any](workers int, values []T, f func(T) R) []R {
	results := make([]R, len(values))
	var next atomic.Int64
	var running sync.WaitGroup
	for range min(workers, len(values)) {
		running.Go(func() {
			for i := next.Add(1); i <= int64(len(values)); i = next.Add(1) {
				results[i-1] = f(values[i-1])
			}
		})
	}
	running.Wait()
	return results
}

// Memo holds one computed value per key.
type Memo[K comparable, V any] struct{ values sync.Map }

// Get returns the key's value. Only the first caller computes it, and the others wait for that.
func (m *Memo[K, V]) Get(key K, compute func() V) V {
	stored, _ := m.values.LoadOrStore(key, sync.OnceValue(compute))
	once, _ := stored.(func() V)
	return once()
}
