package apply

import (
	"sync"
	"sync/atomic"
)

// each calls f for every value, on at most the given number of goroutines.
func each[T any](workers int, values []T, f func(T)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range min(workers, len(values)) {
		running.Go(func() {
			for i := next.Add(1); i <= int64(len(values)); i = next.Add(1) {
				f(values[i-1])
			}
		})
	}
	running.Wait()
}

// memo computes a value per key, once.
type memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]func() V
}

func (m *memo[K, V]) get(key K, compute func() V) V {
	m.mu.Lock()
	value, ok := m.values[key]
	if !ok {
		if m.values == nil {
			m.values = map[K]func() V{}
		}
		value = sync.OnceValue(compute)
		m.values[key] = value
	}
	m.mu.Unlock()
	return value()
}
