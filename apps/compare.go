package apps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/manifest"
)

// Difference is what would change in one application.
type Difference struct {
	Application    *Application
	Added, Removed bool
	// Settings are the fields of its declaration that have changed, where its objects do not show that. They have no values, which may be secret.
	Settings []string
	// Changes lacks the objects that stay as they are. Unchanged counts those.
	Changes   []apply.Change
	Unchanged int
	// Incomplete is the expansion's.
	Incomplete []string
	// Err says why the application cannot be compared, or not in full. It may be an [ErrNotExpanded].
	Err error
}

// Differs reports whether anything would change.
func (d *Difference) Differs() bool {
	return d.Added || d.Removed || len(d.Settings) > 0 ||
		slices.ContainsFunc(d.Changes, func(c apply.Change) bool { return c.Before != nil || c.After != nil })
}

// state is what a comparison keeps of an expansion.
type state struct {
	app    *Application
	err    error
	charts []string
	prunes bool
	crds   map[apply.ID]string
	// objects are in JSON, which is a fraction of their size as maps.
	objects []packed
	// reads has the specs of the sources that it has read, or tried to.
	reads map[ID][]byte
	// files has a digest of each file of the repository that it has read, if it is not expanded.
	files map[string]string
}

type packed struct {
	id     apply.ID
	source manifest.Source
	text   string
}

func (p packed) unpack() manifest.Object {
	if p.text == "" {
		return manifest.Object{}
	}
	o := manifest.Object{Unstructured: &unstructured.Unstructured{}, Source: p.source}
	_ = o.UnmarshalJSON([]byte(p.text)) // It was an object before.
	return o
}

// identityOf also tells apart the hooks that have only the beginning of a name.
func identityOf(o manifest.Object) apply.ID {
	id := objectID(o)
	id.Name = cmp.Or(id.Name, o.GetGenerateName())
	return id
}

func stateOf(e *Expansion, err error, repository fs.FS) *state {
	s := &state{app: e.Application, err: err, charts: e.charts, crds: e.crds, prunes: e.ApplyOptions(apply.Options{Prune: true}).Prune, reads: e.sources}
	if errors.Is(err, ErrNotExpanded) {
		s.files = map[string]string{}
		for _, name := range e.Reads.Files {
			if text, err := files.Read(repository, name); err == nil {
				s.files[name] = digest(text)
			}
		}
	}
	for _, o := range e.Placed() {
		text, _ := json.Marshal(o.Object) // It was read from JSON.
		s.objects = append(s.objects, packed{identityOf(o), o.Source, string(text)})
	}
	return s
}

// pair is one object before and after, of which one may be missing.
type pair struct {
	before, after packed
	note          string
	// instead is set if the change would not be made.
	instead apply.Action
}

type comparison struct {
	Difference
	pairs []*pair
}

// Compare walks two states of a repository, and returns a difference for each application of either, with the names as for [Walk].
// It compares manifests, so it needs no cluster. A chart whose input is the same has no changes, whatever it makes up at random.
// An application that could not be read before has all its objects created.
func Compare(ctx context.Context, entry *Application, before, after Env, names ...string) ([]Difference, error) {
	old := map[ID]*state{}
	var oldOrder []*state
	for e, err := range Walk(ctx, entry, before, names...) {
		if s := stateOf(e, err, before.Files); old[s.app.ID] == nil {
			old[s.app.ID], oldOrder = s, append(oldOrder, s)
		}
	}
	var all []*comparison
	now := map[ID]*state{}
	for e, err := range Walk(ctx, entry, after, names...) {
		s := stateOf(e, err, after.Files)
		c := compareStates(old[s.app.ID], s)
		if e.hasChart && len(c.pairs) > 0 {
			c.dropChance(ctx, e)
		}
		c.Incomplete, all = append(c.Incomplete, e.Incomplete...), append(all, c)
		if s.objects, now[s.app.ID] = nil, s; old[s.app.ID] != nil {
			old[s.app.ID].objects = nil
		}
	}
	for _, s := range oldOrder {
		if now[s.app.ID] == nil && (len(names) == 0 || s.app.Within(names...)) {
			if c := removal(s, now); c != nil {
				all = append(all, c)
			}
		}
	}
	matchMoves(all)
	differences := make([]Difference, len(all))
	for i, c := range all {
		differences[i] = c.finish()
	}
	return differences, context.Cause(ctx)
}

func compareStates(before, after *state) *comparison {
	c := &comparison{Difference: Difference{Application: after.app, Err: after.err, Added: before == nil}}
	if before == nil {
		before = &state{}
	} else {
		c.Settings = changedSettings(before, after)
	}
	switch {
	case after.err != nil:
		return c
	case before.err != nil:
		c.Incomplete = []string{"it could not be expanded before, so all of its objects count as new"}
	}
	// Hooks may share an identity.
	earlier := map[apply.ID][]packed{}
	for _, p := range before.objects {
		earlier[p.id] = append(earlier[p.id], p)
	}
	sameChart := len(after.charts) > 0 && slices.Equal(before.charts, after.charts) && before.app.TargetNamespace == after.app.TargetNamespace
	for _, p := range after.objects {
		var was packed
		if len(earlier[p.id]) > 0 {
			was, earlier[p.id] = earlier[p.id][0], earlier[p.id][1:]
		}
		if was.text == p.text || sameChart {
			c.Unchanged++
		} else if policy := after.crds[p.id]; !c.Added && before.err == nil && (policy == "Skip" || policy == "Create" && was.text != "") {
			c.pairs = append(c.pairs, &pair{before: was, after: p, instead: apply.Ignored, note: "spec.upgrade.crds is " + policy})
		} else {
			c.pairs = append(c.pairs, &pair{before: was, after: p})
		}
	}
	for _, p := range before.objects {
		if len(earlier[p.id]) > 0 && !sameChart {
			c.pairs, earlier[p.id] = append(c.pairs, before.leaving(earlier[p.id][0], after.prunes, "its application does not prune")), earlier[p.id][1:]
		}
	}
	return c
}

func (s *state) leaving(p packed, deleted bool, whyNot string) *pair {
	if s.crds[p.id] != "" {
		whyNot = "it is from a chart's crds folder"
	} else if deleted {
		return &pair{before: p}
	}
	return &pair{before: p, instead: apply.Kept, note: whyNot}
}

// fate says of an application that is missing whether it has left, and if so whether its objects are deleted.
// It has not left if one above it cannot be expanded.
func fate(app *Application, now map[ID]*state) (left, deleted bool) {
	deleted = true
	for a := app; a.Parent != nil; a = a.Parent {
		deleted = deleted && a.DeleteOnRemoval
		if parent := now[a.Parent.ID]; parent != nil {
			return parent.err == nil, deleted && parent.prunes
		}
	}
	return true, deleted
}

// removal returns nil for an application that has not left.
func removal(s *state, now map[ID]*state) *comparison {
	left, deleted := fate(s.app, now)
	if !left {
		return nil
	}
	c := &comparison{Difference: Difference{Application: s.app, Removed: true}}
	for _, p := range s.objects {
		c.pairs = append(c.pairs, s.leaving(p, deleted, "its application leaves its objects behind"))
	}
	return c
}

// matchMoves makes one change of an object that leaves one application and joins another.
func matchMoves(all []*comparison) {
	type origin struct {
		*pair
		app ID
	}
	left := map[apply.ID]origin{}
	for _, c := range all {
		for _, p := range c.pairs {
			if p.after.text == "" {
				left[p.before.id] = origin{p, c.Application.ID}
			}
		}
	}
	for _, c := range all {
		for _, p := range c.pairs {
			if from, moved := left[p.after.id]; moved && p.before.text == "" {
				p.before, p.note, from.before = from.before, "moved from "+from.app.String(), packed{}
				delete(left, p.after.id)
			}
		}
	}
}

func (c *comparison) finish() Difference {
	for _, p := range c.pairs {
		if p.before.text+p.after.text == "" {
			continue
		}
		after := p.after.unpack()
		change := apply.Compare(p.before.unpack(), after)
		if change.After != nil {
			switch leftAlone, _, createdOnly := marksOn(after); {
			case leftAlone:
				change.Action, change.Note = apply.Ignored, "it is marked to be left alone"
			case createdOnly && change.Before != nil:
				change.Action, change.Note = apply.Ignored, "it is marked to be created only"
			}
		}
		if p.note != "" {
			change.Note = p.note
		}
		if change.Action != apply.Unchanged {
			change.Action = cmp.Or(p.instead, change.Action)
		}
		if change.Action == apply.Unchanged && p.note == "" {
			c.Unchanged++
		} else {
			c.Changes = append(c.Changes, change)
		}
	}
	c.keepOutliving()
	return c.Difference
}

// deploymentFields are the fields of a spec that bear on how its objects are deployed, and not on what they are.
var deploymentFields = []string{
	"prune", "deletionPolicy", "dependsOn", "wait", "healthChecks", "healthCheckExprs", "ignore", "force", "suspend", "timeout", "serviceAccountName",
	"releaseName", "storageNamespace", "install", "upgrade", "test", "driftDetection", "project", "syncPolicy", "ignoreDifferences",
}

// changedSettings has all that has changed of an application that is not expanded, also in its sources and its files.
func changedSettings(before, after *state) []string {
	changed := changedPaths(before.app.spec, after.app.spec)
	if !errors.Is(after.err, ErrNotExpanded) {
		changed = slices.DeleteFunc(changed, func(path string) bool { return !slices.Contains(deploymentFields, strings.Split(path+".", ".")[1]) })
	}
	// Finalizers, annotations and other applications have a say too.
	if old, next := before.app, after.app; len(changed) == 0 {
		for _, setting := range []struct {
			name    string
			differs bool
		}{
			{"whether removing it deletes its objects", old.DeleteOnRemoval != next.DeleteOnRemoval}, {"whether it is suspended", old.Suspend != next.Suspend},
			{"its service account", old.Account != next.Account}, {"what it depends on", !slices.Equal(old.DependsOn, next.DependsOn)},
		} {
			if setting.differs {
				changed = append(changed, setting.name)
			}
		}
	}
	if !errors.Is(after.err, ErrNotExpanded) {
		return changed
	}
	for _, id := range slices.SortedFunc(maps.Keys(after.reads), ID.compare) {
		if was, both := before.reads[id]; both {
			for _, path := range changedPaths(was, after.reads[id]) {
				changed = append(changed, fmt.Sprintf("%s of %s", path, id))
			}
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(before.files)), maps.Keys(after.files))))) {
		if before.files != nil && before.files[name] != after.files[name] {
			changed = append(changed, "the file "+name)
		}
	}
	return changed
}

// changedPaths compares two specs down to their lists.
func changedPaths(before, after []byte) (paths []string) {
	var visit func(path string, before, after json.RawMessage)
	visit = func(path string, before, after json.RawMessage) {
		var old, next map[string]json.RawMessage
		switch {
		case slices.Equal(before, after):
		case json.Unmarshal(before, &old) != nil || json.Unmarshal(after, &next) != nil:
			paths = append(paths, path)
		default:
			for _, key := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next))))) {
				visit(path+"."+key, old[key], next[key])
			}
		}
	}
	visit("spec", before, after)
	return paths
}
