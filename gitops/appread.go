package gitops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
	"github.com/thole-dev/thole/gitops/internal/snapshot"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/manifest"
)

// reading is what came of expanding an application once. It does not change.
type reading struct {
	spec *apps.Application
	err  error

	// commit is the snapshot's ID, files a digest of what was read there, and began the sync's clock at the start.
	commit string
	reads  apps.Reads
	files  snapshot.Digest
	began  int
	// early says that it has asked the cluster before the application's parent and dependencies were there.
	early bool

	// expansion lacks its objects, which take a tenth of the memory as JSON. Digest covers them, and after a dot the declaration.
	expansion *apps.Expansion
	objects   []packedObject
	digest    string
	// input is sorted.
	input []inputObject
	// mentions has the words of the files, if they could not be read as objects. If none were found, anywhere has those of the whole repository.
	mentions, anywhere words
}

type packedObject struct {
	source manifest.Source
	json   []byte
}

func (s *Syncer) clientAs(user string) *thole.Client {
	if user == "" {
		return s.client
	}
	return (*thole.Client)((*conn.Conn)(s.client).As(user))
}

func (s *Syncer) clientOf(account apps.Account) (*thole.Client, error) {
	return s.clientAs(account.User()), nil
}

// startReading expands the application. Pending says that others are yet to be read, which may declare what it needs.
func (s *appSync) startReading(ctx context.Context, a *application, pending bool) {
	ctx = s.begin(ctx, &a.reading)
	a.staleAgain, a.undecided = false, false
	readings := s.readings
	if a.spec.Release != nil {
		readings = s.charts
	}
	readings.Add(func(func()) {
		s.mu.Lock()
		files, env, allWords := s.files.Retain(), s.env, s.allWords
		env.Sources, env.HolderOf = s.folders.retain(), s.inventory.HolderOf
		defer s.folders.release()
		r := &reading{spec: a.spec, commit: files.ID, began: s.clock}
		a.staleAgain = false
		early := !a.unblocked && s.unblocked(a).kind != ready
		a.unblocked = false
		s.mu.Unlock()
		defer files.Release()
		env.Files, env.Revision, env.Pending = files.Files(), files.ID, pending
		s.expand(ctx, r, env, files)
		if r.err != nil && len(r.mentions) == 0 {
			r.anywhere = allWords()
		}
		r.early = early && r.reads.Cluster

		defer s.change()()
		s.end(&a.reading, r.err)
		s.accept(a, r, files, pending)
	})
}

func (s *appSync) expand(ctx context.Context, r *reading, env apps.Env, files *snapshot.Snapshot) {
	ctx, cancel := s.fetchTimeout(ctx)
	defer cancel()
	if r.err = context.Cause(ctx); r.err != nil {
		return
	}
	env.TakeOver = s.takesOver(r.spec)
	expansion, err := apps.Expand(ctx, r.spec, env)
	r.reads, r.files = expansion.Reads, files.Digest(expansion.Reads.Files, nil)
	if r.err = cmp.Or(files.Check(r.reads.Files), err); r.err == nil {
		r.err = s.checkEmpty(ctx, expansion)
	}
	if r.err == nil {
		r.err = r.pack(expansion)
	}
	if r.err != nil {
		r.mentions = wordsIn(files.Files(), r.reads.Files)
	}
}

// checkEmpty refuses what a failed generator leaves, where that would have something pruned.
func (s *appSync) checkEmpty(ctx context.Context, e *apps.Expansion) error {
	spec := e.Application
	if len(e.Empty) == 0 && (spec.Parent != nil || len(e.Objects)+len(e.Children) > 0) || s.opts.AllowEmpty || !spec.Prune {
		return nil
	}
	set, err := apply.ReadSet(ctx, s.client, spec.Namespace, spec.Set)
	if err != nil && !errors.Is(err, apply.ErrNoSet) {
		return err
	}
	isChild := func(entry inventory.Entry) bool {
		return len(entry.Path) > 1 && entry.Path[len(entry.Path)-2].ID == spec.ID
	}
	s.mu.Lock()
	known := s.inventory
	s.mu.Unlock()
	switch {
	case spec.Parent != nil && (set == nil || len(set.Kinds) == 0) && !slices.ContainsFunc(known.All(), isChild):
		return nil
	case len(e.Empty) > 0:
		return fmt.Errorf("%s: %w", strings.Join(e.Empty, ", "), apply.ErrEmpty)
	}
	return apply.ErrEmpty
}

func (r *reading) pack(e *apps.Expansion) error {
	digest := sha256.New()
	// A chart's stored objects are spelt otherwise than those just rendered, so it goes by what it was rendered from.
	chart := e.ApplyOptions(apply.Options{}).Source.Detail
	digest.Write(chart)
	r.objects = make([]packedObject, len(e.Objects))
	for i, o := range e.Objects {
		text, err := json.Marshal(o.Object)
		if err != nil {
			return &manifest.Error{Source: o.Source, Err: err}
		}
		if len(chart) == 0 {
			digest.Write(text)
		}
		if r.objects[i] = (packedObject{o.Source, text}); o.GetName() != "" {
			r.input = append(r.input, inputObjectOf(o, r.spec.Namespace, text))
		}
	}
	slices.SortFunc(r.input, inputObject.compare)
	r.expansion, r.digest, e.Objects = e, fmt.Sprintf("%.6x.%.4x", digest.Sum(nil), sha256.Sum256([]byte(r.spec.Digest))), nil
	return nil
}

// hasObjectsOf reports whether a revision has the reading's objects, whatever its declaration was.
func (r *reading) hasObjectsOf(revision *apply.Revision) bool {
	objects, _, _ := strings.Cut(r.digest, ".")
	return strings.Contains(revision.Source.Commit, "+"+objects+".")
}

func (r *reading) unpack() []manifest.Object {
	objects := make([]manifest.Object, len(r.objects))
	for i, o := range r.objects {
		objects[i] = manifest.Object{Unstructured: &unstructured.Unstructured{}, Source: o.source}
		_ = kubejson.Unmarshal(o.json, &objects[i].Object) // We have written it.
	}
	return objects
}

// accept makes a reading the application's.
func (s *appSync) accept(a *application, r *reading, files *snapshot.Snapshot, pending bool) {
	s.startSurvey()
	missing, _ := errors.AsType[*apps.MissingError](r.err)
	if !a.selected && r.err != nil && missing == nil && a.reading.failures == 1 {
		s.log.Warn("an application that is not synced here cannot be read", "application", r.spec.String(), "error", r.err.Error())
	}
	a.read, a.came, s.inputsChanged, s.unreviewed = r, cmp.Or(a.came, r.commit), true, true
	a.stale = a.staleAgain || files != s.files && s.touched(r, nil)
	if !a.stale && pending && missing != nil && !holdsValues(missing.Kind) {
		a.stale, a.undecided = true, true
	}
	if errors.Is(r.err, snapshot.ErrMoved) {
		s.fetchWanted = true
	}
	if r.err != nil {
		if !a.stale {
			a.broke = cmp.Or(a.broke, r.commit)
		}
		return
	}
	if a.broke = ""; len(r.expansion.Children)+len(a.children) > 0 {
		s.regrown = false
	}
	s.owners.replace(a, a.good, r)
	s.declare(a, a.good, r)
	a.good = r
}

func holdsValues(kind string) bool { return kind == "ConfigMap" || kind == "Secret" }

// declare replaces the sources and projects of one reading by those of another. Either may be nil.
func (s *appSync) declare(a *application, before, after *reading) {
	var changed []apps.ID
	if before != nil && (after == nil || before.spec.ID != after.spec.ID) {
		changed = s.env.Declared.Set(before.spec.ID, nil)
	}
	if after != nil {
		changed = append(changed, s.env.Declared.Set(after.spec.ID, after.expansion)...)
	}
	for _, id := range changed {
		s.noteChange(id, a)
	}
}
