package observe

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// Match is how an input compares with a revision.
type Match struct {
	Same bool
	// Lost is set if a part of the revision was found to be gone.
	Lost bool
}

// Compare tells whether the input is that of the revision. Objects, which may be nil, is what
// was seen of the input's objects: Secrets that are as the input has them save a look at the history.
func (r *Observer) Compare(ctx context.Context, revision *set.Revision, objects map[object.ID]*Object) (Match, error) {
	in := r.Input
	if revision == nil || revision.Input != in.Digest {
		return Match{}, nil
	}
	// A namespace is in here if it is in doubt, and true if a Secret in it has been applied with other values.
	doubted := map[string]bool{}
	if len(in.Source.Values) > 0 {
		doubted[in.Set.Namespace] = false
	}
	for _, o := range slices.Concat(in.Objects, in.Hooks) {
		if !o.Is(builtin.Secret) || in.Carries(o) {
			continue
		}
		applied := ""
		if seen := objects[o.ID]; seen != nil && seen.Live != nil && revision.Outcome == set.Deployed && !leftAlone(in, o, seen.Live) {
			applied = seen.Live.Meta.Annotations[in.DigestKey]
		}
		if applied != o.Digest || o.Hook != nil {
			doubted[o.ID.Namespace] = doubted[o.ID.Namespace] || applied != "" && applied != o.Digest
		}
	}
	var mu sync.Mutex
	match := Match{Same: true}
	err := cmp.Or(parallel.Map(r.API.Concurrency, slices.Collect(maps.Keys(doubted)), func(namespace string) error {
		stored, lost, err := history.Store{API: r.API, Ref: *in.Set}.SecretDigest(ctx, *revision, namespace)
		mu.Lock()
		defer mu.Unlock()
		match.Same = match.Same && (stored == in.SecretDigests[namespace] || stored == "" && !doubted[namespace])
		match.Lost = match.Lost || lost
		return err
	})...)
	return match, err
}

// leftAlone reports whether the live object may have another manifest than the revision that was deployed.
func leftAlone(in *input.Input, o *input.Object, live *object.Stored) bool {
	given := o.Metadata()
	return o.Hook != nil && (in.SkipHooks || !o.Hook.For(input.Upgrade) || in.ByID[o.ID] != nil) ||
		marked.As(given, marked.CreateOnly, marked.HandsOff) || marked.As(live.Meta, marked.HandsOff) ||
		in.Ignore != nil && (in.Ignore(o.ID, given) || in.Ignore(o.ID, live.Meta))
}

// Member is what an object's metadata tells of how it came to be in a set.
type Member struct {
	// Digest is that of the manifest with which it was last applied.
	Digest  string
	Created time.Time
}

// Members returns the set's members but for hooks, and whether those are all.
func Members(ctx context.Context, c *api.Client, record *set.Record, manager string) (members map[object.ID]Member, all bool, err error) {
	labelled, unlisted, err := Labelled(ctx, c, record, nil)
	members = map[object.ID]Member{}
	for id, o := range labelled {
		if applier := record.Applier(id, o.Live.Meta, manager); applier != "" && !o.IsHook() {
			members[id] = Member{Digest: o.Live.Meta.Annotations[object.DigestKey(applier)], Created: o.Live.Meta.CreationTimestamp.Time}
		}
	}
	return members, len(unlisted) == 0, err
}

// IsHook reports whether the live object was created as a hook.
func (o *Object) IsHook() bool {
	return o.Live != nil && o.Live.Meta.Annotations[object.HookRunAnnotation] != ""
}
