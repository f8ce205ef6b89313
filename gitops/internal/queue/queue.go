// Package queue runs jobs in the order of their coming, a few at a time.
package queue

import (
	"sync"
	"time"
)

// Job is a piece of work. One that comes to wait for something calls stepAside, which lets the next begin.
type Job func(stepAside func())

// Queue holds no goroutine for a job that has not begun.
type Queue struct {
	width    int
	patience time.Duration
	group    *sync.WaitGroup

	mu      sync.Mutex
	pending []Job
	running int
}

// New returns a queue whose jobs run in the group. A job that outlasts the patience is made to step aside, so that no few can hold up the rest.
func New(width int, patience time.Duration, group *sync.WaitGroup) *Queue {
	return &Queue{width: width, patience: patience, group: group}
}

// Add does not wait.
func (q *Queue) Add(job Job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = append(q.pending, job)
	q.startNext()
}

func (q *Queue) startNext() {
	if q.running == q.width || len(q.pending) == 0 {
		return
	}
	job := q.pending[0]
	q.pending[0], q.pending = nil, q.pending[1:]
	q.running++
	q.group.Go(func() {
		stepAside := sync.OnceFunc(func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.running--
			q.startNext()
		})
		defer stepAside()
		defer time.AfterFunc(q.patience, stepAside).Stop()
		job(stepAside)
	})
}
