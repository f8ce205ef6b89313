package podio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
)

// LogOptions says which logs to read. The zero value reads all that every
// container has written so far.
type LogOptions struct {
	// Container keeps only containers of this name.
	Container string
	// DefaultContainer, without Container, keeps of each pod only the
	// container that kubectl would pick.
	DefaultContainer bool
	// Follow goes on with new lines, restarted containers and new pods.
	Follow bool
	// Previous reads the run before the container's last restart. It excludes Follow.
	Previous bool
	// Since leaves out lines older than this, by the node's clock.
	Since time.Duration
	// SinceTime leaves out lines before this moment. It excludes Since.
	SinceTime time.Time
	// Tail starts each container that has already started so many lines before
	// its end. The node counts a line over 16 kB as several.
	Tail *int
}

func (o LogOptions) validate() error {
	switch {
	case o.Follow && o.Previous:
		return errors.New("a previous container's log cannot be followed")
	case o.Since != 0 && !o.SinceTime.IsZero():
		return errors.New("a log starts at a duration or at a time, not both")
	case o.Since < 0:
		return fmt.Errorf("a log cannot start %s ago", o.Since)
	case o.Tail != nil && *o.Tail < 0:
		return fmt.Errorf("a log has no tail of %d lines", *o.Tail)
	}
	return nil
}

func (o LogOptions) containers(pod *corev1.Pod) ([]string, error) {
	if o.Container == "" && !o.DefaultContainer {
		return containerNames(pod), nil
	}
	name, err := chooseContainer(pod, o.Container)
	if err != nil {
		return nil, err
	}
	return []string{name}, nil
}

// A Source is one container of one pod, across its restarts.
type Source struct {
	Namespace string
	Pod       string
	UID       types.UID
	Container string
}

// String returns POD/CONTAINER.
func (s Source) String() string { return s.Pod + "/" + s.Container }

// LogEventType says what a [LogEvent] tells.
type LogEventType string

// The types of [LogEvent].
const (
	// Line is a line of the log.
	Line LogEventType = "line"
	// Started comes before a container's first line, and again after each restart.
	Started LogEventType = "started"
	// Ended comes after the last line of what Started began.
	Ended LogEventType = "ended"
	// Waiting says, in Err, why a container has no log yet.
	Waiting LogEventType = "waiting"
	// Retrying says, in Err, why a source has failed several times in a row. It is tried again.
	Retrying LogEventType = "retrying"
	// Gap says that lines may be missing here: while the connection was down,
	// the node moved them to a file that it does not serve.
	Gap LogEventType = "gap"
	// Failed says, in Err, why a source was given up.
	Failed LogEventType = "failed"
)

// A LogEvent is a line, or news of its source.
type LogEvent struct {
	Type LogEventType
	Source
	// Sole is true if the stream can have no other source.
	Sole bool
	// Time is when the node received the line.
	Time time.Time
	// Text is the line's bytes, as written, without the newline. The receiver may keep them.
	Text []byte
	// Partial is true if no newline followed Text: it ends the container's
	// output, or is a part of a line longer than 16 MiB.
	Partial bool
	// ExitCode is set in Ended, if the container is known to have exited.
	ExitCode *int
	// Err is set in Waiting, Retrying and Failed.
	Err error
}

// Logs reads the logs of a target's containers, init containers included, as
// one stream. The lines of each container come in order and once each, also
// when a connection breaks. While the loop's body runs, reading pauses.
//
// Without Follow, containers come one after the other. With it, the stream ends
// when ctx does, or when the target is a pod or a Job and that has finished or
// is gone.
//
// An error is the last item. A source that fails does not stop the others, but
// makes the stream end with an error. If ctx ends, the error is its cause.
func Logs(ctx context.Context, c *thole.Client, target Target, opts LogOptions) iter.Seq2[LogEvent, error] {
	return func(yield func(LogEvent, error) bool) {
		set, err := resolveForLogs(ctx, c, target, opts)
		if err == nil {
			err = streamLogs(ctx, set, opts, func(event LogEvent) bool { return yield(event, nil) })
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(LogEvent{}, err)
		}
	}
}

func resolveForLogs(ctx context.Context, c *thole.Client, target Target, opts LogOptions) (*podSet, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	set, err := resolve(ctx, c, target)
	if err == nil && set.named != nil {
		_, err = opts.containers(set.named)
	}
	return set, err
}

var errStopped = errors.New("the reader stopped")

// A logStream is one call of Logs.
type logStream struct {
	set     *podSet
	opts    LogOptions
	began   time.Time
	yield   func(LogEvent) bool
	workers sync.WaitGroup

	failure  error // of the first source that failed
	failures int
}

func streamLogs(ctx context.Context, set *podSet, opts LogOptions, yield func(LogEvent) bool) error {
	s := &logStream{set: set, opts: opts, began: time.Now(), yield: yield}
	ctx, cancel := context.WithCancel(ctx)
	defer s.workers.Wait()
	defer cancel()
	read := s.readOnce
	if opts.Follow {
		read = s.follow
	}
	switch err := read(ctx); {
	case errors.Is(err, errStopped):
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	case s.failures > 1:
		return fmt.Errorf("%w (and %d more containers failed)", s.failure, s.failures-1)
	}
	return s.failure
}

func (s *logStream) deliver(batch []LogEvent) error {
	for _, event := range batch {
		if event.Type == Failed {
			s.failures++
			s.failure = cmp.Or(s.failure, fmt.Errorf("read the log of %s: %w", event.Source, event.Err))
		}
		if !s.yield(event) {
			return errStopped
		}
	}
	return nil
}

// readAhead is how many logs are open at once when not following.
const readAhead = 8

func (s *logStream) readOnce(ctx context.Context) error {
	sources, err := s.currentSources(ctx)
	if err != nil {
		return err
	}
	outputs := make([]chan []LogEvent, len(sources))
	opened := 0
	for i := range sources {
		for ; opened < min(i+readAhead, len(sources)); opened++ {
			source, out := sources[opened], make(chan []LogEvent, 1)
			source.out, source.sole, outputs[opened] = out, len(sources) == 1, out
			s.workers.Go(func() {
				defer close(out)
				source.readOnce(ctx)
			})
		}
		for batch := range outputs[i] {
			if err := s.deliver(batch); err != nil {
				return err
			}
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil
}

func (s *logStream) currentSources(ctx context.Context) ([]*logSource, error) {
	pods, err := s.set.list(ctx)
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		return nil, s.set.errNoPod("exists")
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	var sources []*logSource
	for _, pod := range pods {
		var names []string
		names, err = s.opts.containers(pod)
		for _, name := range names {
			sources = append(sources, s.newSource(pod, name, true))
		}
	}
	if len(sources) == 0 {
		return nil, err
	}
	return sources, nil
}
