package podio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
)

var podKind = builtin.V1(builtin.Pod)

func (s *logSource) query(previous, follow bool) url.Values {
	query := url.Values{"container": {s.Container}, "timestamps": {"true"}}
	if previous {
		query.Set("previous", "true")
	}
	if follow {
		query.Set("follow", "true")
	}
	if s.tail != nil {
		query.Set("tailLines", strconv.Itoa(*s.tail))
	}
	switch {
	case !s.cursor.empty() && s.cursor.since().Unix() > 0:
		query.Set("sinceTime", s.cursor.since().UTC().Format(time.RFC3339))
	case !s.floor.IsZero():
		query.Set("sinceTime", s.floor.Add(-disorder).UTC().Format(time.RFC3339))
	case s.opts.Since > 0:
		seconds := math.Ceil(s.opts.Since.Seconds()) + math.Floor(time.Since(s.began).Seconds())
		query.Set("sinceSeconds", strconv.Itoa(int(seconds)))
	}
	return query
}

func (s *logSource) request(ctx context.Context, query url.Values) (io.ReadCloser, error) {
	response, err := (*conn.Conn)(s.client).Stream(ctx, conn.Request{
		Verb: conn.Get, Kind: podKind, Namespace: s.Namespace, Name: s.Pod, Subresource: "log",
		Query: query, Accept: "application/json, */*",
		// A look at the tail or the previous run is seldom worth a handshake.
		Trickles: query.Has("follow") || !query.Has("tailLines") && query.Has("previous") == s.opts.Previous,
	})
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// open requests a log. That goes by the pod's name, so after the first time it
// checks that the name still means the same pod.
func (s *logSource) open(ctx context.Context, query url.Values) (io.ReadCloser, error) {
	body, err := s.request(ctx, query)
	if err != nil {
		pod, _ := s.latest()
		return nil, explain(ctx, s.client, pod, err)
	}
	if s.dialled {
		pod, err := thole.For[corev1.Pod](s.client).In(s.Namespace).Metadata().Get(ctx, s.Pod)
		if err == nil && pod.UID != s.UID {
			_ = body.Close()
			return nil, errReplaced
		}
	}
	s.dialled = true
	return body, nil
}

// A nodeRefusal is an error that the kubelet wrote in place of a log, after it
// had answered 200.
type nodeRefusal string

func (e nodeRefusal) Error() string { return "the node says: " + string(e) }

// final reports whether the log is gone, with its container.
func (e nodeRefusal) final() bool {
	return strings.HasPrefix(string(e), "unable to retrieve container logs") || e.noFile() || strings.Contains(string(e), "code = NotFound")
}

func (e nodeRefusal) noFile() bool { return strings.Contains(string(e), "no such file or directory") }

// consume delivers the new lines of one response, and reports whether it had
// the last line that was delivered before.
func (s *logSource) consume(ctx context.Context, body io.Reader) (found bool, err error) {
	scanner := logScanner{r: body, limit: maxLine}
	replay := s.cursor.replay()
	checked := false
	isNew := func(r record) bool {
		if !replay.isNew(r) || r.stamped && r.time.Before(s.floor) {
			return false
		}
		if !checked && !r.partial && replay.adrift() && !s.linked {
			s.add(LogEvent{Type: Gap})
		}
		checked = true
		return true
	}
	for err == nil {
		s.flush(ctx)
		err = scanner.fill()
		for r, ok := scanner.next(); ok; r, ok = scanner.next() {
			if isNew(r) {
				s.addLine(r)
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		return replay.found, fmt.Errorf("%w: %w", ErrConnectionLost, err)
	}
	midLine := scanner.continues
	switch r, ok := scanner.rest(); {
	case !ok:
	case !r.stamped && !midLine:
		return replay.found, nodeRefusal(r.text)
	case isNew(r):
		s.unfinished = &r
	}
	return replay.found, nil
}

// lastTimestamp returns the time of a log's last record, or zero if it is empty.
func lastTimestamp(body io.Reader) (time.Time, error) {
	scanner := logScanner{r: body, limit: maxLine}
	var err error
	for err == nil {
		err = scanner.fill()
		for ok := true; ok; {
			_, ok = scanner.next()
		}
	}
	if !errors.Is(err, io.EOF) {
		return time.Time{}, fmt.Errorf("%w: %w", ErrConnectionLost, err)
	}
	scanner.rest()
	return scanner.last, nil
}

// A silent log is first checked after idleProbe, then ever more rarely.
const (
	idleProbe    = 10 * time.Second
	maxIdleProbe = 2 * time.Minute
)

// An idleWatch notices a followed log that has stalled. A kubelet that is still
// catching up when the file is rotated waits on the old file for ever.
type idleWatch struct {
	body  io.Reader
	reads atomic.Uint64 // odd while a read waits
	seen  atomic.Pointer[time.Time]
	at    *cursor
	stop  func()
}

func (w *idleWatch) Read(p []byte) (int, error) {
	w.seen.Store(new(w.at.newest))
	w.reads.Add(1)
	defer w.reads.Add(1)
	return w.body.Read(p)
}

func (s *logSource) watchIdle(ctx context.Context, body io.Reader, reconnect func()) *idleWatch {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	w := &idleWatch{body: body, at: &s.cursor, stop: func() { cancel(); <-done }}
	go func() {
		defer close(done)
		interval, before := idleProbe, uint64(1)
		for pause(ctx, interval, nil) {
			if now := w.reads.Load(); now != before || now%2 == 0 {
				interval, before = idleProbe, now
				continue
			}
			interval = min(2*interval, maxIdleProbe)
			last := s.probe(ctx, false)
			// The end of a long or unfinished line is newer than the cursor without any stall, hence one try per timestamp.
			if last.After(*w.seen.Load()) && last.After(s.probed) && pause(ctx, time.Second, nil) && w.reads.Load() == before {
				s.probed = last
				reconnect()
			}
		}
	}()
	return w
}

// probe returns the time of the log's last record, or zero if that cannot be had.
func (s *logSource) probe(ctx context.Context, previous bool) time.Time {
	ctx, cancel := context.WithTimeout(ctx, maxIdleProbe)
	defer cancel()
	body, err := s.request(ctx, url.Values{
		"container": {s.Container}, "timestamps": {"true"}, "tailLines": {"1"}, "previous": {strconv.FormatBool(previous)},
	})
	if err != nil {
		return time.Time{}
	}
	defer body.Close()
	last, _ := lastTimestamp(body) // a failed probe proves nothing
	return last
}
