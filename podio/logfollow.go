package podio

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/live"
)

// A follower starts and stops the sources of a stream as its pods change.
type follower struct {
	*logStream
	batches chan []LogEvent
	exits   chan struct{}
	sources map[types.UID]map[string]*logSource
	active  int
	synced  bool
	// unmatched is why the last pod that gave no source gave none.
	unmatched error
}

func (s *logStream) follow(ctx context.Context) error {
	// The channels have no buffer, so a source's exit is seen after its last lines.
	f := &follower{logStream: s, batches: make(chan []LogEvent), exits: make(chan struct{}), sources: map[types.UID]map[string]*logSource{}}
	events, watchErr := make(chan podEvent), make(chan error, 1)
	s.workers.Go(func() {
		for event, err := range s.set.watch(ctx) {
			if err != nil {
				watchErr <- err
				return
			}
			select {
			case events <- event:
			case <-ctx.Done():
			}
		}
	})
	var jobCheck <-chan time.Time
	if s.set.isJob {
		jobCheck = time.Tick(time.Second)
	}
	jobFinished := false
	for {
		select {
		case batch := <-f.batches:
			if err := s.deliver(batch); err != nil {
				return err
			}
			continue
		case event := <-events:
			f.handle(ctx, event)
			if event.Type == live.Synced && len(f.sources) == 0 && f.unmatched != nil {
				return f.unmatched
			}
		case <-f.exits:
			f.active--
		case <-jobCheck:
			// One more round passes, for the watch to bring the Job's last pod.
			if f.synced && f.active == 0 && jobFinished {
				return nil
			}
			jobFinished = f.active == 0 && s.set.jobFinished(ctx)
		case err := <-watchErr:
			return err
		case <-ctx.Done():
			return nil
		}
		if f.synced && f.active == 0 && (s.set.named != nil || s.failure != nil) {
			return nil
		}
	}
}

func (f *follower) handle(ctx context.Context, event podEvent) {
	if event.Type == live.Synced {
		f.synced = true
		return
	}
	pod := event.Object
	if f.set.named != nil && pod.UID != f.set.named.UID {
		return
	}
	for _, source := range f.sources[pod.UID] {
		source.update(pod, event.Type == live.Removed)
	}
	if event.Type == live.Removed {
		delete(f.sources, pod.UID)
		return
	}
	names, err := f.opts.containers(pod)
	if err != nil {
		f.unmatched = err
	}
	for _, name := range names {
		if f.sources[pod.UID][name] != nil {
			continue
		}
		if f.sources[pod.UID] == nil {
			f.sources[pod.UID] = map[string]*logSource{}
		}
		source := f.newSource(pod, name, !f.synced)
		source.out, source.sole = f.batches, f.set.named != nil && len(names) == 1
		f.sources[pod.UID][name] = source
		f.active++
		f.workers.Go(func() {
			source.follow(ctx)
			select {
			case f.exits <- struct{}{}:
			case <-ctx.Done():
			}
		})
	}
}
