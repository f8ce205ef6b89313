package live

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/watcher"
)

// tracked is a query's place in its view, whatever its Go type.
type tracked struct {
	handle  conn.Handle
	options conn.Options
	goType  reflect.Type
	form    form
	again   chan struct{} // asks for the kind to be resolved again

	stop    context.CancelFunc
	feed    *feed
	unbound *table // what readers see while there is no feed
}

func (q *tracked) table() *table {
	if q.feed != nil {
		return q.feed.snapshot()
	}
	return q.unbound
}

func (q *tracked) nudge() {
	select {
	case q.again <- struct{}{}:
	default:
	}
}

// KeepManagedFields makes a tracked query keep metadata.managedFields, which is often half of an object.
func KeepManagedFields() thole.Option {
	return func(o *conn.Options) {
		o.Use(conn.Watching, "KeepManagedFields")
		o.KeepManagedFields = true
	}
}

// Track adds a query to the view, before it runs or while it does. The handle
// must come from the view's client; the options are selectors, [thole.PageSize]
// and [KeepManagedFields]. A mistake in either makes the query [Failed].
//
// Of a struct that names only some fields, only those are kept. Equal queries
// share one stream and one copy of the objects.
func Track[T any](v *View, r thole.Resource[T], opts ...thole.Option) *Query[T] {
	q := &tracked{handle: conn.Handle(r), goType: reflect.TypeFor[T](), again: make(chan struct{}, 1)}
	var err error
	switch q.options, err = conn.ParseOptions(opts, conn.Selectors|conn.Paging|conn.Watching); {
	case err != nil:
	case q.handle.Conn() != v.conn:
		err = errors.New("the handle belongs to another client than the view, which would not see its writes")
	case q.options.OrOwnNamespace:
		err = errors.New("OrOwnNamespace is for Watch: track the client's namespace if this query is forbidden")
	}
	q.form, q.unbound = formOf[T](q.options), &table{status: Status{State: Loading}}

	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case err != nil:
		q.unbound = &table{status: Status{State: Failed, Err: err}}
	case v.stopped:
		q.unbound = &table{status: Status{State: Failed, Err: ErrStopped}}
	}
	v.queries[q] = struct{}{}
	v.start(q)
	v.touch()
	return &Query[T]{view: v, tracked: q}
}

func (v *View) start(q *tracked) {
	if v.running == nil || v.stopped || q.stop != nil || q.unbound.status.State == Failed {
		return
	}
	ctx, stop := context.WithCancel(v.running)
	q.stop = stop
	v.workers.Go(func() { v.resolve(ctx, q) })
}

func (v *View) drop(q *tracked) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, ok := v.queries[q]; !ok {
		return
	}
	delete(v.queries, q)
	if q.stop != nil {
		q.stop()
	}
	v.unbind(q)
	v.touch()
}

// resolve binds the query to a feed once its kind is known, and again whenever
// the feed's kind has gone, since it may be back in another version.
func (v *View) resolve(ctx context.Context, q *tracked) {
	for failures := 0; ; failures++ {
		kind, err := q.handle.Kind(ctx)
		v.mu.Lock()
		if ctx.Err() != nil {
			v.mu.Unlock()
			return
		}
		var retry <-chan time.Time
		if err == nil {
			v.bind(q, kind)
		} else {
			v.unresolved(q, err)
			retry = time.After(watcher.Backoff.Pause(failures+3, err))
		}
		v.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case <-q.again:
			failures = 0
		}
	}
}

func (v *View) unresolved(q *tracked, err error) {
	state := q.unbound.status.State
	switch {
	case errors.Is(err, thole.ErrUnknownKind):
		state = NotInstalled
		if q.feed != nil {
			v.unbind(q) // Discovery agrees with the stream's 404, so the objects are gone too.
			v.touch()
		}
	case apierrors.IsForbidden(err):
		state = Forbidden
	case !fromServer(err):
		state = Failed
	case state != Loading:
		return
	}
	changed := state != q.unbound.status.State
	q.unbound, v.snapshot = &table{status: Status{State: state, Err: err}}, nil
	if v.wake(); changed && q.feed == nil {
		v.touch()
	}
}

// fromServer reports whether err is trouble with the server, which may end, and not a mistake in the handle.
func fromServer(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) || errors.Is(err, thole.ErrUnreachable) || conn.Final(err) || errors.Is(err, context.DeadlineExceeded)
}

func (v *View) resolveAgain(f *feed) {
	for q := range v.queries {
		if q.feed == f {
			q.nudge()
		}
	}
}

func (v *View) bind(q *tracked, kind thole.Kind) {
	namespaces := q.handle.Namespaces(kind)
	key := feedKey{
		gvk: kind.GroupVersionKind(), goType: q.goType, namespaces: strings.Join(namespaces, ","),
		labels: q.options.Labels.String(), fields: q.options.Fields.String(),
		managedFields: q.form.managedFields, nothing: q.options.MatchesNothing(), keeper: q.form.keeper,
	}
	if q.feed != nil && q.feed.key == key {
		return
	}
	v.unbind(q)
	if v.feeds[key] == nil {
		v.feeds[key] = v.newFeed(q, key, kind, namespaces)
	}
	q.feed = v.feeds[key]
	q.feed.users++
	v.touch()
}

func (v *View) newFeed(q *tracked, key feedKey, kind thole.Kind, namespaces []string) *feed {
	ctx, stop := context.WithCancel(v.running)
	f := &feed{
		view: v, key: key, kind: kind, namespaces: namespaces, stop: stop,
		labels: q.options.Labels, fields: q.options.Fields, encoder: encoder{form: q.form},
	}
	if key.nothing {
		return f
	}
	for _, namespace := range namespaces {
		s := &stream{feed: f, state: Loading, overlay: overlay{
			objects: &f.objects, prefix: prefixOf(namespace), selective: key.labels != "" || !byKeyAlone(f.fields),
		}}
		s.Query = watcher.Query{Conn: v.conn, Kind: kind, Namespace: namespace, Labels: key.labels, Fields: key.fields, Format: q.form.format}
		s.Sink, s.PageSize, s.Silence = s, int(q.options.PageSize), v.silence
		s.NoBookmarks, s.ListIfUnwatchable = q.options.NoBookmarks, key.keeper != nil
		f.streams = append(f.streams, s)
		v.workers.Go(func() { s.Run(ctx) })
	}
	return f
}

func (v *View) unbind(q *tracked) {
	if f := q.feed; f != nil {
		q.feed = nil
		if f.users--; f.users == 0 {
			f.stop()
			delete(v.feeds, f.key)
		}
	}
}
