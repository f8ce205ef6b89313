package podio

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
)

const (
	// quietFailures is how many failures in a row pass without an event.
	quietFailures = 3
	// maxFailures is how many in a row end a source that is not followed.
	maxFailures = 6
	// usualStart is how long a followed container may take to start without an event.
	usualStart = 3 * time.Second
)

// A logSource reads one container across broken connections and restarts.
//
// The server names logs only "current" and "previous", and the pod's status
// lags behind the node. So lines are told apart by one cursor that runs through
// all restarts, and the status only drives the events.
type logSource struct {
	Source
	client *thole.Client
	opts   LogOptions
	began  time.Time
	sole   bool
	out    chan<- []LogEvent

	mu      sync.Mutex
	pod     *corev1.Pod
	gone    bool
	abandon func() // ends the reading in progress
	changed chan struct{}

	cursor     cursor
	floor      time.Time // older lines are not wanted
	tail       *int      // until it has been served
	unfinished *record   // a line that more bytes may yet finish
	batch      []LogEvent
	lines      int // delivered so far
	dialled    bool
	probed     time.Time

	current  instance // the run that was announced last
	ended    bool     // and whether Ended has been sent for it
	progress bool     // and whether the cursor is in it
	done     int      // the restart count of the last run that needs no more reading, or -1
	linked   bool     // the run with the cursor was read to its end, so nothing can be missing after it
}

// newSource returns a source for a container. If it existed when the stream
// began, its earlier runs are not wanted.
func (s *logStream) newSource(pod *corev1.Pod, container string, existed bool) *logSource {
	source := &logSource{
		Source: Source{Namespace: pod.Namespace, Pod: pod.Name, UID: pod.UID, Container: container},
		client: s.set.client, opts: s.opts, began: s.began, floor: s.opts.SinceTime,
		pod: pod, changed: make(chan struct{}, 1), abandon: func() {}, done: -1,
	}
	if in := instanceOf(pod, container); existed && in.id != "" {
		source.tail, source.done = s.opts.Tail, in.restarts-1
	}
	return source
}

func (s *logSource) update(pod *corev1.Pod, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pod, s.gone = pod, gone
	// A deleted pod's log ends by itself, after its last lines. One that only left the selector would go on.
	if gone && pod.DeletionTimestamp == nil && instanceOf(pod, s.Container).exitCode == nil {
		s.abandon()
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *logSource) latest() (pod *corev1.Pod, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pod, s.gone
}

func (s *logSource) add(event LogEvent) {
	event.Source, event.Sole = s.Source, s.sole
	s.batch = append(s.batch, event)
}

func (s *logSource) flush(ctx context.Context) {
	if len(s.batch) == 0 {
		return
	}
	select {
	case s.out <- s.batch:
	case <-ctx.Done():
	}
	s.batch = make([]LogEvent, 0, len(s.batch))
}

func (s *logSource) addLine(r record) {
	s.cursor.advance(r)
	s.unfinished, s.tail, s.progress, s.linked = nil, nil, true, false
	s.lines++
	s.add(LogEvent{Type: Line, Time: r.time, Text: r.text, Partial: r.partial})
}

func (s *logSource) deliverUnfinished() {
	if s.unfinished != nil {
		s.addLine(*s.unfinished)
	}
}

// end closes the announced run, if it is open.
func (s *logSource) end(exitCode *int) {
	if s.current.id == "" || s.ended {
		return
	}
	s.deliverUnfinished()
	s.add(LogEvent{Type: Ended, ExitCode: exitCode})
	s.ended, s.progress, s.tail, s.done = true, false, nil, s.current.restarts
}

func (s *logSource) readOnce(ctx context.Context) {
	defer s.flush(ctx)
	in := instanceOf(s.pod, s.Container)
	if s.opts.Previous {
		in.exitCode = in.lastExit
		if in.lastExit == nil {
			in = instance{waiting: errors.New("the container has not been restarted, so it has no previous log")}
		}
	}
	if in.id == "" {
		// Among many containers some have no log, and that is no failure.
		event := LogEvent{Type: Waiting, Err: in.waiting}
		if s.sole {
			event.Type = Failed
		}
		s.add(event)
		return
	}
	// The API server ends a log cleanly also when it loses the node, so we first learn how far this one must reach.
	reach := s.probe(ctx, s.opts.Previous)
	for failures := 1; ; failures++ {
		before := s.lines
		err := s.readWhole(ctx, in)
		if s.lines > before {
			failures = 0
		}
		switch {
		case err == nil && s.lines > before && s.cursor.newest.Before(reach):
		case err == nil:
			s.end(in.exitCode)
			return
		case hopeless(err) || unserved(err) && !betweenFiles(err, in) || failures == maxFailures:
			s.add(LogEvent{Type: Failed, Err: err})
			return
		case !pause(ctx, retryBackoff.Step(failures), nil):
			return
		}
	}
}

func (s *logSource) readWhole(ctx context.Context, in instance) error {
	resumed := s.lines > 0
	body, err := s.open(ctx, s.query(s.opts.Previous, false))
	if err != nil {
		return err
	}
	defer body.Close()
	if resumed && !s.opts.Previous {
		if _, err := s.readPrevious(ctx); err != nil {
			return err
		}
	}
	s.announce(in)
	_, err = s.consume(ctx, body)
	return err
}

func (s *logSource) announce(in instance) {
	if in.id != s.current.id {
		s.current, s.ended = in, false
		s.add(LogEvent{Type: Started})
	}
}

func (s *logSource) follow(ctx context.Context) {
	defer s.flush(ctx)
	failures, waitingFor, born := 0, "", time.Now()
	for ctx.Err() == nil {
		pod, gone := s.latest()
		in := instanceOf(pod, s.Container)
		if gone {
			s.end(in.exitCode)
			return
		}
		if in.id == "" || in.id == s.current.id && s.ended {
			if fitnessOf(pod) == finished {
				s.end(nil)
				return
			}
			wait := time.Hour
			if in.id == "" && in.waiting.Error() != waitingFor {
				if wait = time.Until(born.Add(usualStart)); wait <= 0 {
					waitingFor = in.waiting.Error()
					s.add(LogEvent{Type: Waiting, Err: in.waiting})
				}
			}
			s.flush(ctx)
			pause(ctx, wait, s.changed)
			continue
		}
		before, began := s.lines, time.Now()
		err := s.readConnection(ctx, in)
		if s.lines > before || s.ended && err == nil || time.Since(began) > idleProbe {
			failures = 0
		} else {
			failures++
		}
		switch {
		case errors.Is(err, errReplaced):
			s.end(nil)
			return
		case hopeless(err):
			s.add(LogEvent{Type: Failed, Err: err})
			return
		case unserved(err) && in.exitCode != nil:
			s.announce(in)
			if !s.progress && pod.DeletionTimestamp == nil {
				s.add(LogEvent{Type: Gap})
			}
			s.end(in.exitCode)
		case err != nil && failures == quietFailures && pod.DeletionTimestamp == nil:
			s.add(LogEvent{Type: Retrying, Err: err})
		}
		s.flush(ctx)
		pause(ctx, retryBackoff.Step(failures), s.changed)
	}
}

// readConnection connects once, and reads until the connection or the run ends.
func (s *logSource) readConnection(streamCtx context.Context, in instance) error {
	ctx, cancel := context.WithCancel(streamCtx)
	defer cancel()
	s.mu.Lock()
	s.abandon = cancel
	gone := s.gone
	s.mu.Unlock()
	if gone {
		return nil
	}
	exited := in.exitCode != nil
	if s.tail != nil && !exited {
		if err := s.readTail(ctx, streamCtx, in); err != nil {
			return err
		}
	}

	// Opening the current log first pins it, so that a restart can put nothing between it and the previous one.
	body, err := s.open(ctx, s.query(false, !exited))
	if err != nil {
		return err
	}
	defer body.Close()
	if s.current.id == "" {
		s.announce(in)
	}
	cursorInPrevious := false
	if s.tail == nil && (s.progress || s.done < 0 || in.restarts != s.done+1) {
		if cursorInPrevious, err = s.readPrevious(streamCtx); err != nil {
			return err
		}
	}
	switch {
	case in.id != s.current.id:
		s.end(in.lastExit)
		if in.restarts > s.done+2 {
			s.add(LogEvent{Type: Gap})
		}
		s.announce(in)
		s.progress, s.done = false, in.restarts-1
	case cursorInPrevious && s.progress && in.restarts > 0 && s.done < 0:
		s.progress, s.done = false, in.restarts-1 // the pod was first seen after a restart
	case cursorInPrevious && s.progress && exited:
		s.end(in.exitCode)
		return nil
	case cursorInPrevious && s.progress:
		return nil // the run is over, and the status will say so
	}

	var r io.Reader = body
	if !exited {
		watched := s.watchIdle(ctx, body, cancel)
		defer watched.stop()
		r = watched
	}
	before := s.lines
	if _, err := s.consume(streamCtx, r); err != nil {
		return err
	}
	// The API server ends a log cleanly also when it loses the node, so only a reading that brings nothing new is proof.
	if exited && s.lines == before {
		s.end(in.exitCode)
		s.linked = true
	}
	return nil
}

// readTail turns "the last lines" into a cursor, which stays right when the
// log grows between two connections.
func (s *logSource) readTail(ctx, streamCtx context.Context, in instance) error {
	query := s.query(false, false)
	wanted := *s.tail > 0
	if !wanted {
		query.Set("tailLines", "1")
	}
	body, err := s.open(ctx, query)
	if err != nil {
		return err
	}
	defer body.Close()
	s.announce(in)
	if wanted {
		_, err = s.consume(streamCtx, body)
		if s.unfinished != nil && s.cursor.empty() {
			s.floor = s.unfinished.time
		}
	} else {
		var last time.Time
		if last, err = lastTimestamp(body); !last.IsZero() && !last.Before(s.floor) {
			s.floor = last.Add(time.Nanosecond)
		}
	}
	if err == nil {
		s.tail = nil
	}
	return err
}

// readPrevious delivers what the run before the current one wrote after the
// cursor, and reports whether the cursor is now in that run.
func (s *logSource) readPrevious(ctx context.Context) (bool, error) {
	for {
		before, unfinished := s.lines, s.unfinished
		s.unfinished = nil
		body, err := s.open(ctx, s.query(true, false))
		var found bool
		if err == nil {
			found, err = s.consume(ctx, body)
			_ = body.Close()
		}
		if s.lines > before && err == nil {
			continue
		}
		if err == nil && (found || s.unfinished != nil) {
			s.deliverUnfinished()
			s.linked = true
			return true, nil
		}
		if s.lines == before {
			s.unfinished = unfinished
		}
		if unserved(err) {
			err = nil
		}
		return false, err
	}
}

// unserved reports whether the node says that it has no such log.
func unserved(err error) bool {
	var refusal nodeRefusal
	return apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) || errors.As(err, &refusal) && refusal.final()
}

// betweenFiles reports whether the log may be missing only because it is being rotated.
func betweenFiles(err error, in instance) bool {
	var refusal nodeRefusal
	return in.exitCode == nil && errors.As(err, &refusal) && refusal.noFile()
}
