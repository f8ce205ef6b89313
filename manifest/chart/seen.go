package chart

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/thole-dev/thole"
)

// Seen is what a chart has asked about the cluster, with a digest of the answers. It can be stored as JSON.
// If [Chart.InputDigest] is the same and [Seen.Holds], then rendering again would differ only by chance,
// by the time, and by the release's revision.
type Seen struct {
	Lookups []Lookup `json:"lookups,omitempty"`
	// APIVersions are those for which it called .Capabilities.APIVersions.Has.
	APIVersions []string `json:"apiVersions,omitempty"`
	// AllAPIVersions is set if it may have read their list in another way, and KubeVersion if it may have read the version.
	AllAPIVersions bool   `json:"allAPIVersions,omitempty"`
	KubeVersion    bool   `json:"kubeVersion,omitempty"`
	Digest         string `json:"digest"`
}

// Holds asks the cluster the same again, and reports whether the answers are the same.
// An object's resourceVersion and managedFields do not count.
func (s Seen) Holds(ctx context.Context, cluster Cluster) (bool, error) {
	asker := newAsker(cluster)
	for _, what := range s.Lookups {
		if answer := asker.ask(ctx, what); answer.err != nil && !errors.Is(answer.err, thole.ErrUnknownKind) {
			return false, fmt.Errorf("lookup of %s: %w", what.Kind, answer.err)
		}
	}
	return asker.digest(s) == s.Digest, nil
}

// Recording returns the cluster with its lookups noted, and a function that gives all that any chart may have seen through it.
func (c Cluster) Recording() (Cluster, func() Seen) {
	var mu sync.Mutex
	asker := newAsker(c)
	c.Lookup = func(ctx context.Context, what Lookup) (map[string]any, error) {
		mu.Lock()
		defer mu.Unlock()
		found := asker.ask(ctx, what)
		return found.object, found.err
	}
	return c, func() Seen {
		mu.Lock()
		defer mu.Unlock()
		seen := Seen{Lookups: slices.Clone(asker.asked), AllAPIVersions: true, KubeVersion: true}
		seen.Digest = asker.digest(seen)
		return seen
	}
}

// asker makes each lookup once, so that all templates see the same.
type asker struct {
	cluster Cluster
	asked   []Lookup
	answers map[Lookup]answer
}

type answer struct {
	object map[string]any
	err    error
}

func newAsker(cluster Cluster) *asker { return &asker{cluster: cluster, answers: map[Lookup]answer{}} }

func (a *asker) ask(ctx context.Context, what Lookup) answer {
	found, known := a.answers[what]
	if !known {
		if a.cluster.Lookup != nil {
			found.object, found.err = a.cluster.Lookup(ctx, what)
		}
		a.asked, a.answers[what] = append(a.asked, what), found
	}
	return found
}

func (a *asker) digest(s Seen) string {
	hash := sha256.New()
	if s.KubeVersion {
		fmt.Fprintln(hash, a.cluster.KubeVersion)
	}
	if s.AllAPIVersions {
		fmt.Fprintln(hash, slices.Sorted(slices.Values(a.cluster.APIVersions)))
	}
	for _, name := range s.APIVersions {
		fmt.Fprintln(hash, name, slices.Contains(a.cluster.APIVersions, name))
	}
	for _, what := range s.Lookups {
		// What cannot be encoded has not reached the chart either.
		_ = json.NewEncoder(hash).Encode(withoutBookkeeping(a.answers[what].object))
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

// withoutBookkeeping returns an object or a list without what changes on every write.
func withoutBookkeeping(object map[string]any) map[string]any {
	if len(object) == 0 {
		return nil
	}
	object = maps.Clone(object)
	if metadata, ok := object["metadata"].(map[string]any); ok {
		metadata = maps.Clone(metadata)
		delete(metadata, "resourceVersion")
		delete(metadata, "managedFields")
		object["metadata"] = metadata
	}
	if items, ok := object["items"].([]any); ok {
		items = slices.Clone(items)
		for i, item := range items {
			if item, ok := item.(map[string]any); ok {
				items[i] = withoutBookkeeping(item)
			}
		}
		object["items"] = items
	}
	return object
}
