package live

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/internal/wire/watcher"
)

// EventType says what happened to an object.
type EventType string

// An object that comes into a selector is added, and one that leaves it is
// removed. The same name with a new UID is a removal and an addition.
const (
	Added   EventType = "added"
	Updated EventType = "updated"
	Removed EventType = "removed"
	// Synced comes once in a watch, when every object of the first list has been added.
	Synced EventType = "synced"
)

// Event is one step of a watch.
type Event[T any] struct {
	Type            EventType
	Namespace, Name string
	// Object belongs to the receiver. It is the last known state for Removed, and nil for Synced.
	Object *T
}

// ErrNarrowed is in the [Fault] by which a watch says that it has made use of [OrOwnNamespace].
var ErrNarrowed = errors.New("all namespaces are forbidden")

// Fault is an error after which a watch goes on: a lost connection, an
// undecodable object, one forbidden namespace among several.
type Fault struct {
	// Namespace is that of the stream at fault; empty is the whole cluster.
	Namespace string
	Err       error
}

func (f *Fault) Error() string { return f.Err.Error() }

// Unwrap returns the cause.
func (f *Fault) Unwrap() error { return f.Err }

// IsPassing says whether a watch goes on after err.
func IsPassing(err error) bool {
	var fault *Fault
	return errors.As(err, &fault)
}

// OrOwnNamespace lets a watch on all namespaces fall back to the client's
// namespace if it is forbidden from the start. The watch reports [ErrNarrowed] and goes on.
func OrOwnNamespace() thole.Option {
	return func(o *conn.Options) {
		o.Use(conn.Watching, "OrOwnNamespace")
		o.OrOwnNamespace = true
	}
}

// Watch yields an Added event for each object that matches the selectors, then
// Synced, and then every change. It resumes after a lost connection; where the
// server no longer can, it lists again and yields the true difference. It reads
// no faster than its receiver, and queues nothing.
//
// An error for which [IsPassing] holds needs no action. Any other is the last
// item: the kind is forbidden or not served, the selector or the credentials are
// refused. A watch that has worked first tries for three seconds more, since a
// server that has just restarted refuses everybody. When ctx ends the sequence ends, without an error.
//
// Under an allow-list, a watch on all namespaces covers each allowed one. A
// forbidden one is reported once and skipped, unless it is the last.
func Watch[T any](ctx context.Context, r thole.Resource[T], opts ...thole.Option) iter.Seq2[Event[T], error] {
	return func(yield func(Event[T], error) bool) {
		options, err := conn.ParseOptions(opts, conn.Selectors|conn.Paging|conn.Watching)
		if err != nil {
			yield(Event[T]{}, err)
			return
		}
		watchQuery(ctx, conn.Handle(r), options, nil, yield)
	}
}

// WatchObject is [Watch] for the one object with this name, which need not
// exist. If known is not nil, it is that object as last read: the watch starts
// with Synced and yields what has happened since that version.
func WatchObject[T any](ctx context.Context, r thole.Resource[T], name string, known *T) iter.Seq2[Event[T], error] {
	return func(yield func(Event[T], error) bool) {
		var start *scan.Object
		options, err := conn.ParseOptions([]thole.Option{thole.FieldSelector(fields.OneTermEqualSelector("metadata.name", name))}, conn.Selectors)
		switch {
		case name == "":
			err = errors.New("watch an object: the name is empty")
		case conn.Handle(r).IsAllNamespaces():
			err = fmt.Errorf("watch %q: one object needs one namespace, not all", name)
		case err == nil && known != nil:
			start, err = startingPoint(name, known)
		}
		if err != nil {
			yield(Event[T]{}, err)
			return
		}
		watchQuery(ctx, conn.Handle(r), options, start, yield)
	}
}

func startingPoint[T any](name string, known *T) (*scan.Object, error) {
	data, err := json.Marshal(known)
	if err != nil {
		return nil, fmt.Errorf("watch %q: %w", name, err)
	}
	o, err := scan.ParseObject(data)
	if err != nil || o.Name != name || o.UID == "" || o.Version == "" {
		return nil, fmt.Errorf("watch %q: the known object must have that name, a UID and a resource version, as read from the server", name)
	}
	return &o, nil
}

func watchQuery[T any](ctx context.Context, h conn.Handle, options conn.Options, start *scan.Object, yield func(Event[T], error) bool) {
	kind, err := h.Kind(ctx)
	if err == nil && start != nil && kind.Namespaced && start.Namespace != h.Namespace() {
		err = fmt.Errorf("watch %q: the known object is in namespace %q, not %q", start.Name, start.Namespace, h.Namespace())
	}
	if err != nil {
		if ctx.Err() == nil {
			yield(Event[T]{}, err)
		}
		return
	}
	if options.MatchesNothing() {
		if yield(Event[T]{Type: Synced}, nil) {
			<-ctx.Done()
		}
		return
	}

	ctx, cancel := context.WithCancel(ctx)
	var streams sync.WaitGroup
	defer streams.Wait()
	defer cancel()
	notices := make(chan notice)
	encoder := &encoder{form: formOf[T](conn.Options{KeepManagedFields: true})}
	follow := func(namespace string) {
		ctx, stop := context.WithCancel(ctx)
		sink := &eventSink{namespace: namespace, encoder: encoder, known: map[string]*entry{}, notices: notices, done: ctx.Done(), stop: stop}
		w := &watcher.Watcher{Sink: sink, PageSize: int(options.PageSize), Query: watcher.Query{
			Conn: h.Conn(), Kind: kind, Namespace: namespace, Format: encoder.format,
			Labels: options.Labels.String(), Fields: options.Fields.String(),
		}}
		if start != nil {
			sink.known[start.Key()], w.Version = stored.NewEntry(*start, encoder.packer.Pack("", start.Data)), start.Version
		}
		streams.Go(func() {
			defer stop()
			if start != nil {
				sink.announce()
			}
			w.Run(ctx)
		})
	}
	namespaces := h.Namespaces(kind)
	for _, namespace := range namespaces {
		follow(namespace)
	}

	running, loading := len(namespaces), len(namespaces)
	mayNarrow := options.OrOwnNamespace && kind.Namespaced && h.IsAllNamespaces()
	for {
		var n notice
		select {
		case <-ctx.Done():
			return
		case n = <-notices:
		}
		var event Event[T]
		var err error
		loaded := false
		switch forbidden := apierrors.IsForbidden(n.err); {
		case n.entry != nil:
			event.Type = n.event
			event.Namespace, event.Name = splitKey(n.entry.Key())
			if event.Object, err = decode[T](n.entry, kind.GroupVersionKind()); err != nil {
				err = &Fault{Namespace: n.namespace, Err: err}
			}
		case n.err == nil:
			loaded = true
		case !n.final:
			err = &Fault{Namespace: n.namespace, Err: n.err}
		case forbidden && mayNarrow && n.namespace == "" && n.loading:
			own := (*thole.Client)(h.Conn()).Namespace()
			follow(own)
			err = &Fault{Err: fmt.Errorf("%w, so only namespace %q is watched: %w", ErrNarrowed, own, n.err)}
		case forbidden && running > 1:
			running--
			loaded, err = n.loading, &Fault{Namespace: n.namespace, Err: fmt.Errorf("skipping namespace %q: %w", n.namespace, n.err)}
		case apierrors.IsNotFound(n.err):
			yield(event, notInstalled(kind, n.err))
			return
		default:
			yield(event, n.err)
			return
		}
		if (err != nil || event.Type != "") && !yield(event, err) {
			return
		}
		if loaded {
			if loading--; loading == 0 && !yield(Event[T]{Type: Synced}, nil) {
				return
			}
		}
	}
}
