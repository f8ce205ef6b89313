// Package watcher is the one watch engine: it lists, watches, resumes and
// relists one query, and hands what it reads to a sink, still encoded.
package watcher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/thole-dev/thole/internal/wire/backoff"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/scan"
)

// DefaultSilence is a little over the minute between a healthy server's bookmarks.
const DefaultSilence = 75 * time.Second

const (
	// streamingPatience is how long a streaming list may pause before pages replace it.
	streamingPatience = 10 * time.Second
	// outagePatience is how long the server may take to answer after a watch broke, before that is a fault.
	outagePatience = 2 * time.Second
)

// Sink receives a watcher's findings, one call at a time. An object's data is
// valid during the call only.
type Sink interface {
	// Listing comes before a consistent list is requested. It voids the items of an unfinished one.
	Listing()
	Item(scan.Object)
	// Listed says that the items since Listing are all that there were at version.
	Listed(version string)
	// Changed reports an event. Gone means deleted, or no longer selected.
	Changed(o scan.Object, gone bool)
	// Advanced says that every event up to version has been reported.
	Advanced(version string)
	// Watching says that a watch has been established.
	Watching()
	// Failed reports a fault. The watcher tries again until its context ends.
	Failed(error)
}

// ColumnSink is a sink that wants the column definitions of a query for tables, as JSON.
type ColumnSink interface {
	Columns(definitions []byte)
}

// interruption marks a fault without changing its text.
type interruption struct{ error }

func (i interruption) Unwrap() error { return i.error }

// Interrupted reports whether a fault only says that a watch has ended early, and not that another could not be started.
func Interrupted(err error) bool { return errors.As(err, new(interruption)) }

// Watcher follows one query. Set the fields, then call Run once.
type Watcher struct {
	Query
	Sink Sink
	// Version is where to resume from; empty starts with a list.
	Version string
	// PageSize and Silence have defaults.
	PageSize int
	Silence  time.Duration
	// NoBookmarks asks for none, which also rules out streaming lists.
	NoBookmarks bool
	// ListIfUnwatchable has a kind that can be listed but not watched listed at each attempt. The fault is still reported.
	ListIfUnwatchable bool

	noStreaming bool // the server has refused streaming lists
	pageNext    bool // the last streaming list did not finish
	broken      bool // the last watch did not run its course
	reported    bool // the sink has heard of a fault since the last watch began
	healthy     bool // the last attempt got somewhere

	mu        sync.Mutex
	relist    bool
	hurry     bool               // Retry has been called since the attempt began
	stopWatch context.CancelFunc // of the watch in progress, once it has its list
	stopPause context.CancelFunc
}

// Relist asks for a list that starts after this call. One in progress is finished first.
func (w *Watcher) Relist() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.relist = true
	if w.stopWatch != nil {
		w.stopWatch()
	}
}

// Retry cuts short the pause after a fault, or the one that follows the attempt in progress.
func (w *Watcher) Retry() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hurry = true; w.stopPause != nil {
		w.stopPause()
	}
}

// Run follows the query until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	w.PageSize, w.Silence = cmp.Or(w.PageSize, defaultPageSize), cmp.Or(w.Silence, DefaultSilence)
	for failures := 0; ; failures++ {
		w.healthy = false
		err := w.attempt(ctx)
		if ctx.Err() != nil {
			return
		}
		if w.healthy {
			failures = 0
		}
		pause, stop := context.WithTimeout(ctx, Backoff.Pause(failures+1, err))
		w.mu.Lock()
		if w.stopPause = stop; w.hurry {
			stop()
		}
		w.mu.Unlock()
		w.prepareRetry(err)
		<-pause.Done()
		stop()
		w.mu.Lock()
		w.hurry = false
		w.mu.Unlock()
	}
}

// Backoff is the pause between attempts to watch.
var Backoff = backoff.Policy{First: 50 * time.Millisecond, Max: 15 * time.Second}

// prepareRetry decides how the next attempt starts, and tells the sink of real faults.
func (w *Watcher) prepareRetry(err error) {
	switch {
	case err == nil:
		return
	case apierrors.IsResourceExpired(err), apierrors.IsGone(err), apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
		w.Version = ""
		return
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		// Start with a watch, so that the right to list alone does not look like success.
		w.Version, w.noStreaming, w.pageNext = "", false, false
	case w.ListIfUnwatchable && apierrors.IsMethodNotSupported(err):
		w.Version = ""
	case Interrupted(err) && apierrors.IsInternalError(err):
		w.Version = "" // The server cannot send some change, and a resumed watch would come to it again.
	}
	w.reported = true
	w.Sink.Failed(err)
}

func (w *Watcher) attempt(ctx context.Context) error {
	if w.Version != "" && w.broken {
		if err := w.checkHistory(ctx); err != nil {
			return err
		}
	}
	w.mu.Lock()
	if w.relist {
		w.Version, w.relist = "", false
	}
	w.mu.Unlock()

	if w.Version == "" && !w.noStreaming && !w.NoBookmarks && !w.pageNext && w.Format != codec.AsTable {
		err := w.watch(ctx, true)
		if w.Version != "" || ctx.Err() != nil || !w.pagesMightWork(err) {
			return err
		}
	}
	if w.Version == "" {
		if err := w.list(ctx); err != nil {
			return err
		}
	}
	return w.watch(ctx, false)
}

// pagesMightWork judges a streaming list that ended with err before it was complete.
func (w *Watcher) pagesMightWork(err error) bool {
	switch {
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		w.noStreaming = true
		return true
	case w.ListIfUnwatchable && (apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)):
		return true
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err), apierrors.IsUnauthorized(err),
		apierrors.IsTooManyRequests(err), apierrors.IsMethodNotSupported(err):
		return false
	}
	w.pageNext = true
	var status apierrors.APIStatus
	return err == nil || errors.As(err, &status)
}

// checkHistory drops the version if the server is behind it, as after etcd was
// restored from a backup. A watch from the future is accepted, and stays silent.
func (w *Watcher) checkHistory(ctx context.Context) error {
	probe := Query{Conn: w.Conn, Kind: w.Kind, Namespace: w.Namespace, Format: codec.AsMetadata}
	if selector, err := fields.ParseSelector(w.Fields); err == nil {
		// The right to read may be limited to this name.
		if name, ok := selector.RequiresExactMatch("metadata.name"); ok {
			probe.Fields = fields.OneTermEqualSelector("metadata.name", name).String()
		}
	}
	// The connection retries quietly for a long time, and the sink should hear of an outage sooner.
	patience := w.Silence
	if !w.reported {
		patience = min(patience, outagePatience)
	}
	err := probe.pages(ctx, 1, patience, func() {}, func(page scan.List, _ []byte) (string, error) {
		if order, err := resourceversion.CompareResourceVersion(page.ResourceVersion, w.Version); err != nil || order < 0 {
			w.Version = ""
		}
		return "", nil
	})
	if apierrors.IsForbidden(err) {
		return nil // The watch will tell.
	} else if errors.Is(err, errSilent) && !w.reported {
		return interruption{err}
	}
	return err
}

func (w *Watcher) list(ctx context.Context) error {
	var version string
	err := w.pages(ctx, w.PageSize, w.Silence, w.Sink.Listing, func(page scan.List, body []byte) (next string, err error) {
		if version = page.ResourceVersion; w.Format == codec.AsTable {
			page.Items, err = w.rows(body)
		}
		for _, item := range page.Items {
			w.Sink.Item(item)
		}
		return page.Continue, err
	})
	switch {
	case errors.Is(err, errSilent):
		// A list that needs longer than the limit would otherwise never finish.
		w.Silence = max(w.Silence, min(2*w.Silence, DefaultSilence))
	case err == nil && version == "":
		if w.ListIfUnwatchable {
			w.Sink.Listed(version)
		}
		err = apierrors.NewMethodNotSupported(w.Kind.GroupResource(), "watch")
	case err == nil:
		w.Version, w.pageNext = version, false
		w.Sink.Listed(version)
	}
	return err
}

// rows splits a table. Each row becomes an object that has the metadata of the object it describes.
func (w *Watcher) rows(data []byte) ([]scan.Object, error) {
	var table struct {
		Columns *json.RawMessage  `json:"columnDefinitions"` // A watch sends them with its first event only.
		Rows    []json.RawMessage `json:"rows"`
	}
	err := json.Unmarshal(data, &table)
	if sink, ok := w.Sink.(ColumnSink); ok && table.Columns != nil && string(*table.Columns) != "[]" {
		sink.Columns(*table.Columns)
	}
	rows := make([]scan.Object, len(table.Rows))
	for i, data := range table.Rows {
		var row metav1.TableRow
		err = cmp.Or(err, json.Unmarshal(data, &row))
		described, _ := scan.ParseObject(row.Object.Raw) // A row need not have one.
		rows[i] = scan.Object{Data: data, Meta: described.Meta}
	}
	return rows, err
}

// watch reads one watch to its end, which with initial starts with a streaming
// list. It returns nil when there is nothing to report.
func (w *Watcher) watch(ctx context.Context, initial bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	lifetime := 5*time.Minute + rand.N(5*time.Minute)
	values := url.Values{"watch": {"true"}, "allowWatchBookmarks": {strconv.FormatBool(!w.NoBookmarks)}, "timeoutSeconds": {strconv.Itoa(int(lifetime.Seconds()))}}
	silence := w.Silence
	if initial {
		values.Set("sendInitialEvents", "true")
		values.Set("resourceVersionMatch", "NotOlderThan")
		silence = min(silence, streamingPatience)
		w.Sink.Listing()
	} else {
		values.Set("resourceVersion", w.Version)
		w.stopOnRelist(stop)
	}

	started := time.Now()
	body, err := w.open(ctx, w.request(conn.Watch, values), silence)
	if err == nil {
		defer body.close()
		err = w.read(body, initial, stop)
		w.healthy = w.healthy || time.Since(started) > 5*time.Second && w.Version != ""
		if errors.Is(err, errSilent) {
			err = nil // Kinds that the server does not cache have no bookmarks, so silence alone is no fault.
		} else if err != nil {
			err = interruption{err}
		}
	}
	w.broken = err != nil || time.Since(started) < lifetime-5*time.Second
	if ctx.Err() != nil {
		w.broken, w.healthy = false, true
		return nil
	}
	return err
}

// stopOnRelist has stop called as soon as a relist is asked for.
func (w *Watcher) stopOnRelist(stop context.CancelFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopWatch = stop; w.relist {
		stop()
	}
}

func (w *Watcher) read(body *body, initial bool, stop context.CancelFunc) error {
	if w.reported = false; !initial {
		w.Sink.Watching()
	}
	events := scan.NewEvents(body, body.contentType)
	for {
		eventType, o, err := events.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("the watch broke off: %w", err)
		case eventType == watch.Error:
			status, err := o.Status()
			if err != nil {
				return fmt.Errorf("the watch ended with an unreadable error: %w", err)
			}
			return &apierrors.StatusError{ErrStatus: status}
		case initial && eventType == watch.Added:
			w.Sink.Item(o)
		case initial && eventType == watch.Bookmark && o.EndsInitialEvents:
			initial, body.silence, w.Version = false, w.Silence, o.Version
			w.Sink.Listed(o.Version)
			w.Sink.Watching()
			w.stopOnRelist(stop)
		case initial:
			// The server took this for an ordinary watch, and will never mark the end of the list.
			return nil
		case eventType == watch.Bookmark:
			if o.Version != "" {
				w.Version = o.Version
				w.Sink.Advanced(o.Version)
			}
		default:
			if err := w.changed(eventType, o); err != nil {
				return err
			}
		}
	}
}

func (w *Watcher) changed(eventType watch.EventType, o scan.Object) (err error) {
	if eventType != watch.Added && eventType != watch.Modified && eventType != watch.Deleted {
		return fmt.Errorf("the server sent a watch event of unknown type %q", eventType)
	}
	objects := []scan.Object{o}
	if w.Format == codec.AsTable {
		if objects, err = w.rows(o.Data); err != nil {
			return err
		}
	}
	for _, o := range objects {
		w.Version, w.healthy = cmp.Or(o.Version, w.Version), true
		w.Sink.Changed(o, eventType == watch.Deleted)
	}
	return nil
}
