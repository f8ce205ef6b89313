package live

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/scan"
)

// askTimeout bounds what settling one reply may add to the caller's request.
const askTimeout = 10 * time.Second

// observe brings the outcome of one of the client's requests into every stream
// that it concerns. It runs in the caller's goroutine, before the request returns.
func (v *View) observe(ctx context.Context, outcome conn.Outcome) {
	streams := v.concerned(outcome.Request)
	if len(streams) == 0 {
		return
	}
	r := readReply(outcome)
	if r.shows == showsNothing {
		return
	}
	for _, s := range streams {
		err := s.take(ctx, &r)
		// Doubt holds up a keeper's readers. That is of no use if the write found nothing to change, or the kind has gone.
		if err == nil || s.feed.key.keeper != nil && (apierrors.IsNotFound(outcome.Err) || apierrors.IsNotFound(err)) {
			continue
		}
		s.update(func() {
			if s.recording {
				s.distrust(fmt.Errorf("the result of a %s is not known: %w", outcome.Request.Verb, err))
			}
		})
	}
}

// storage is the same for kinds that are views of the same objects.
func storage(kind thole.Kind) schema.GroupResource {
	if builtin.Is(kind.GroupKind(), builtin.Events) {
		kind.Group = ""
	}
	return kind.GroupResource()
}

// concerned returns the streams that a request may tell something. Queries
// that the request may have healed are tried again at once.
func (v *View) concerned(r conn.Request) (streams []*stream) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ignoreReplies || v.stopped {
		return nil
	}
	heals := r.Verb.Writes() && (r.Kind.Group == builtin.CRD.Group || r.Kind.Group == builtin.RBACGroup)
	for _, f := range v.feeds {
		same := storage(f.kind) == storage(r.Kind)
		for _, s := range f.streams {
			switch {
			case same && s.recording && (s.Namespace == "" || r.Namespace == "" || s.Namespace == r.Namespace):
				streams = append(streams, s)
			case !s.recording && (heals || same && s.state == NotInstalled):
				s.Retry()
			}
		}
	}
	if r.Kind.Group == builtin.CRD.Group && r.Verb.Writes() {
		v.resolveAgain(nil)
	}
	return streams
}

// finding is what a reply shows.
type finding int

const (
	showsNothing  finding = iota
	showsObject           // reply.object as it is
	showsDeletion         // that reply.object is gone; its version may be missing
	showsList             // reply.list
	showsDoubt            // only that reply.object, or with no name anything in its namespace, may have changed
)

type reply struct {
	shows  finding
	write  bool
	kind   thole.Kind
	object scan.Object
	list   scan.List
	query  url.Values
	// partial says that objects have their metadata only.
	partial bool
}

// readReply decides what an outcome says about stored objects.
func readReply(outcome conn.Outcome) reply {
	request := outcome.Request
	r := reply{shows: showsDoubt, write: request.Verb.Writes(), kind: request.Kind, query: request.Query}
	r.object.Namespace, r.object.Name = request.Namespace, request.Name
	whole := request.Subresource == "" || request.Subresource == "status"
	switch {
	case !r.write && !whole, strings.Contains(request.Accept, "as=Table") && !r.write:
		return reply{}
	case outcome.Err != nil:
		// A collection may have been deleted in part. A 404 shows an absence, but not since when.
		absent := apierrors.IsNotFound(outcome.Err) && (request.Verb == conn.Get || request.Verb == conn.Delete)
		if !outcome.Unknown && !absent && request.Verb != conn.DeleteCollection {
			return reply{}
		}
		return r
	case !whole, request.Verb == conn.DeleteCollection, outcome.Unknown && request.Name == "":
		return r
	case request.Verb == conn.List:
		if list, err := scan.ParseList(outcome.Response.Body); err == nil {
			r.shows, r.list, r.partial = showsList, list, list.Kind == "PartialObjectMetadataList"
		}
		return r
	}

	o, err := scan.ParseObject(outcome.Response.Body)
	switch {
	case err != nil:
		return r
	case o.IsStatus():
		if status, err := o.Status(); err == nil && request.Verb == conn.Delete && status.Details != nil && status.Details.UID != "" {
			r.shows, r.object.UID = showsDeletion, string(status.Details.UID)
		}
		return r
	case o.Name == "" || o.Kind == "Table":
		return r
	}
	r.object, r.partial = o, o.Kind == "PartialObjectMetadata"
	switch {
	case !r.write, o.Terminating && o.Finalizers:
		r.shows = showsObject
	case !o.Terminating && request.Verb != conn.Delete:
		r.shows = showsObject
	case request.Kind.GroupKind() == builtin.Namespace:
		// Its finalizers are in its spec.
	case o.GraceOver:
		r.shows = showsDeletion
	case !o.Terminating && (request.Kind.Group == "" || request.Kind.Group == builtin.StorageClass.Group):
		// These return what they have deleted. An extension's server might return what it has yet to.
		r.shows = showsDeletion
	case request.Kind.GroupKind() == builtin.Pod:
		r.shows = showsObject // Within its grace period.
	}
	return r
}

// take settles a reply, asking the server where it must.
func (s *stream) take(ctx context.Context, r *reply) error {
	o := r.object
	switch r.shows {
	case showsList:
		return s.takePage(ctx, r)
	case showsObject:
		if !ordered(o.Version) {
			return s.relistAndWait(ctx, r.write)
		}
		if s.takeObject(r, o, o.Version, false) {
			return nil
		}
	case showsDeletion:
		if s.takeDeletion(o) {
			return nil
		}
	case showsDoubt, showsNothing:
	}
	if o.Name != "" && byKeyAlone(s.feed.fields) && !s.feed.fields.Matches(keyFields(o.Key())) {
		return nil
	}
	return s.ask(ctx, o.Namespace, o.Name)
}

// takeObject takes o as the state of its key at version, if the reply is enough to
// tell how the query sees it. With fieldsMatch, the server has applied the query's field selector.
func (s *stream) takeObject(r *reply, o scan.Object, version string, fieldsMatch bool) (settled bool) {
	f, key := s.feed, o.Key()
	if !strings.HasPrefix(key, prefixOf(s.Namespace)) {
		return true
	}
	var e *entry
	s.update(func() {
		// A reply that has nothing new costs no encoding.
		settled = !s.recording || s.overlay.knows(key, version) || !newer(o.Version, s.overlay.watermark)
		s.overlooked = s.overlooked || settled && r.write
		e = f.objects.Get(key)
	})
	switch {
	case settled:
		return true
	case e.Is(o.Meta):
	case !matchesLabels(f.labels, o.Labels), byKeyAlone(f.fields) && !f.fields.Matches(keyFields(key)):
		e = nil
	case !fieldsMatch && !byKeyAlone(f.fields), r.kind.GroupVersionKind() != f.key.gvk:
		return false
	case f.encoder.format == codec.AsMetadata:
		e = f.encoder.entry(o)
	case r.partial:
		return false
	default:
		if e = f.encoder.entryFromReply(o, f.key.gvk); e == nil {
			return false
		}
	}
	s.update(func() {
		if s.recording {
			s.overlay.reply(key, version, e)
		}
	})
	return true
}

func (s *stream) takeDeletion(o scan.Object) (settled bool) {
	s.update(func() {
		if settled = !s.recording; settled {
			return
		}
		settled = s.overlay.markDeleted(o.Key(), o.UID)
		if ordered(o.Version) {
			// The version is that of the deletion, or the last before it. Either rules out earlier objects of the name.
			s.overlay.reply(o.Key(), o.Version, nil)
			settled = true
		}
	})
	return settled
}

var errUnordered = errors.New("the server's resource versions cannot be compared")

// ask reads from the server what the query holds under one name, or with none, in a
// namespace or everywhere. It lists even for one name: only a list says when an object was absent.
func (s *stream) ask(ctx context.Context, namespace, name string) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	query := s.Query
	if namespace != "" {
		query.Namespace = namespace
	}
	if name != "" {
		byName := fields.OneTermEqualSelector("metadata.name", name).String()
		query.Fields = strings.TrimPrefix(query.Fields+","+byName, ",")
	}
	var version string
	found := map[string]bool{}
	own := &reply{kind: s.Kind}
	err := query.List(ctx, func() { clear(found) }, func(page scan.List) {
		version = page.ResourceVersion
		for _, o := range page.Items {
			found[o.Key()] = true
			if ordered(version) {
				s.takeObject(own, o, version, true)
			}
		}
	})
	switch {
	case err != nil:
		return err
	case !ordered(version):
		return s.relistAndWait(ctx, true)
	}
	s.update(func() {
		switch key := scan.Key(query.Namespace, name); {
		case !s.recording:
		case name == "":
			s.overlay.listed(scope{prefix: prefixOf(query.Namespace)}, version, found)
		case !found[key]:
			s.overlay.reply(key, version, nil)
		}
	})
	return nil
}

// relistAndWait is the only way to be sure where versions have no order. Reads are not worth it.
func (s *stream) relistAndWait(ctx context.Context, write bool) error {
	if !write {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var begun epoch
	s.update(func() {
		begun = s.overlay.epoch
		s.relist()
		s.Retry() // A kind that cannot be watched is nearly always in a pause.
	})
	if err := s.feed.view.await(ctx, func() bool { return s.covered > begun || s.feed.users == 0 }); err != nil {
		return fmt.Errorf("%w: %w", errUnordered, err)
	}
	return nil
}
