package gitops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
	"github.com/thole-dev/thole/gitops/internal/snapshot"
)

// startFetch looks for news in the repository. The other sources and the values in the cluster are asked beside it, so that none holds up another.
func (s *appSync) startFetch(ctx context.Context) {
	s.fetching, s.fetchWanted = true, false
	before, known, folders := s.files, s.inventory, s.folders
	s.jobs.Go(func() {
		ctx, cancel := s.fetchTimeout(ctx)
		defer cancel()
		var next *snapshot.Snapshot
		var err error
		if known == nil {
			known, err = inventory.Read(ctx, s.client, s.root.key.Namespace, s.root.key.Set)
		}
		if err == nil {
			folders, err = folders.next(ctx, s.opts.Apps.Sources, s.source)
		}
		if err == nil {
			if next, err = s.repository.snapshot(ctx, before); err != nil {
				folders.release()
			}
		}
		defer s.change()()
		if err != nil && !s.root.selected && s.fetchFailures == 0 {
			s.log.Error("cannot fetch", "error", err.Error())
		}
		s.fetching, s.fetchErr = false, err
		if s.fetchFailures++; err == nil {
			s.fetchFailures, s.inventory = 0, known
			s.takeIn(next, folders)
		}
		s.fetchAt = time.Now().Add(s.pause(s.fetchFailures))
	})
	if !s.once {
		s.refreshRemotes(ctx)
		s.refreshValues(ctx)
	}
}

// takeIn follows a fetch that has succeeded. What has nothing new is nil.
func (s *appSync) takeIn(next *snapshot.Snapshot, folders mapped) {
	if s.fetched = true; folders != nil {
		// Who has read what is known only of the repository itself.
		s.folders.release()
		s.folders = folders
		for _, a := range s.bySet {
			s.readAgain(a)
		}
	}
	if next == nil {
		return
	}
	s.files.Release()
	s.files, s.announced, s.rights = next, false, map[question]answer{}
	s.allWords = sync.OnceValue(func() words { return allWordsIn(next.Files()) })
	s.env.OtherBranch = s.repository.otherBranch(next)
	s.env.URLs, s.env.Branches = s.repository.names(next)
	known := map[string]string{}
	for _, a := range s.bySet {
		if a.read != nil && s.touched(a.read, known) {
			s.readAgain(a)
		}
	}
}

// touched reports whether the newest snapshot differs in what the reading has read.
func (s *appSync) touched(r *reading, known map[string]string) bool {
	return r.reads.Revision && r.commit != s.files.ID || errors.Is(r.err, snapshot.ErrMoved) || s.files.Digest(r.reads.Files, known) != r.files
}

// note is the last change to something that applications may have read.
type note struct {
	at int
	// by is the application whose reading has declared the object, if one has.
	by *application
}

func (s *appSync) noteChange(id apps.ID, by *application) {
	s.clock++
	s.changes[id], s.inputsChanged = note{s.clock, by}, true
}

// remoteID stands for a remote among the changes.
func remoteID(key string) apps.ID { return apps.ID{Name: key} }

// outdated reports whether an object or a remote that the application has read has changed since.
func (s *appSync) outdated(a *application) bool {
	changed := func(id apps.ID) bool { return s.changes[id].at > a.read.began && s.changes[id].by != a }
	return slices.ContainsFunc(a.read.reads.Objects, changed) || slices.ContainsFunc(a.read.reads.Remotes, func(key string) bool { return changed(remoteID(key)) })
}

// refreshRemotes asks each source that an application reads, and frees the others.
func (s *appSync) refreshRemotes(ctx context.Context) {
	used, reading := map[string]*application{}, s.surveying
	for _, a := range s.bySet {
		if reading = reading || a.reading.busy; a.read != nil {
			for _, key := range a.read.reads.Remotes {
				used[key] = a
			}
		}
	}
	for _, key := range s.fetcher.Keys() {
		if used[key] != nil {
			s.refreshRemote(ctx, key, used[key].spec.ID)
		} else if !reading && !s.refreshing[key] {
			_ = s.fetcher.Forget(key) // Nothing was written.
			delete(s.unreachable, key)
			delete(s.changes, remoteID(key))
		}
	}
}

// refreshRemote takes one of the applications that read the remote, for the log. After a failure, they keep the revision that they have.
func (s *appSync) refreshRemote(ctx context.Context, key string, reader apps.ID) {
	if s.refreshing[key] {
		return
	}
	s.refreshing[key] = true
	s.refreshes.Add(func(func()) {
		bounded, cancel := s.fetchTimeout(ctx)
		defer cancel()
		moved, err := s.fetcher.Refresh(bounded, key)
		defer s.change()()
		if delete(s.refreshing, key); moved {
			s.noteChange(remoteID(key), nil)
		}
		if err == nil {
			delete(s.unreachable, key)
		} else if s.unreachable[key] != err.Error() && ctx.Err() == nil {
			s.unreachable[key] = err.Error()
			s.log.Error("cannot fetch a source", "application", reader.String(), "error", err.Error())
		}
	})
}

// fewValues are got by name. More are listed, so that the requests do not grow with the applications.
const fewValues = 4

// refreshValues has the applications read again whose ConfigMaps and Secrets have been changed by others.
func (s *appSync) refreshValues(ctx context.Context) {
	wanted, began := map[string]map[apps.ID]bool{}, s.clock
	for _, a := range s.order {
		for id := range a.valuesRead() {
			if wanted[id.Kind] == nil {
				wanted[id.Kind] = map[apps.ID]bool{}
			}
			wanted[id.Kind][id] = true
		}
	}
	if s.askingValues || len(wanted) == 0 {
		return
	}
	s.askingValues = true
	s.jobs.Go(func() {
		ctx, cancel := s.fetchTimeout(ctx)
		defer cancel()
		versions := map[apps.ID]string{}
		for kind, ids := range wanted {
			maps.Copy(versions, versionsOf(ctx, s.client, kind, ids))
		}
		defer s.change()()
		s.askingValues = false
		for _, a := range s.order {
			for id, version := range a.valuesRead() {
				if now, known := versions[id]; known && now != version && a.read.began <= began {
					s.readAgain(a)
				}
			}
		}
	})
}

func (a *application) valuesRead() map[apps.ID]string {
	if a.read == nil {
		return nil
	}
	return a.read.reads.Versions
}

// versionsOf gives "" for an object that does not exist, and leaves out those that cannot be asked for.
func versionsOf(ctx context.Context, c *thole.Client, kind string, ids map[apps.ID]bool) map[apps.ID]string {
	objects, versions := thole.ForGVK[metav1.PartialObjectMetadata](c, corev1.SchemeGroupVersion.WithKind(kind)), map[apps.ID]string{}
	if len(ids) > fewValues {
		if err := listVersions(ctx, objects, kind, ids, versions); !apierrors.IsForbidden(err) {
			return versions
		}
	}
	for id := range ids {
		if object, err := objects.In(id.Namespace).Get(ctx, id.Name); err == nil {
			versions[id] = object.ResourceVersion
		} else if apierrors.IsNotFound(err) {
			versions[id] = ""
		}
	}
	return versions
}

func listVersions(ctx context.Context, objects thole.Resource[metav1.PartialObjectMetadata], kind string, ids map[apps.ID]bool, into map[apps.ID]string) error {
	const pageSize = 5000
	for object, err := range objects.AllNamespaces().All(ctx, thole.PageSize(pageSize)) {
		if err != nil {
			return fmt.Errorf("listing each %s: %w", kind, err)
		}
		if id := (apps.ID{Kind: kind, Namespace: object.Namespace, Name: object.Name}); ids[id] {
			into[id] = object.ResourceVersion
		}
	}
	for id := range ids {
		if _, found := into[id]; !found {
			into[id] = ""
		}
	}
	return nil
}
