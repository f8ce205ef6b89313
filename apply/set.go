package apply

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/status"
)

// Set is a set's record as it was read.
type Set struct {
	Namespace, Name string
	// Members are of these kinds, and in these namespaces or in none.
	Kinds      []schema.GroupKind
	Namespaces []string
	// Status is what [WriteSetStatus] last stored.
	Status string
	// UnfinishedJobs are the Jobs that delete themselves, and that no run has seen complete. They may be gone.
	UnfinishedJobs []status.Target

	adopted string
}

func noSet(ref set.Ref) error {
	return fmt.Errorf("%w: %q has no record in the namespace %q", ErrNoSet, ref.Name, ref.Namespace)
}

func storeOf(c *thole.Client, namespace, name string) (set.Store, error) {
	ref, err := set.Parse(cmp.Or(namespace, c.Namespace()), name)
	return set.Store{Conn: (*conn.Conn)(c), Ref: ref}, err
}

// ReadSet reads a set's record, from the client's namespace if none is given.
func ReadSet(ctx context.Context, c *thole.Client, namespace, name string) (*Set, error) {
	store, err := storeOf(c, namespace, name)
	if err != nil {
		return nil, err
	}
	rec, err := store.Read(ctx)
	if err != nil {
		return nil, err
	}
	if !rec.Exists() {
		return nil, noSet(store.Ref)
	}
	s := &Set{
		Namespace: store.Ref.Namespace, Name: store.Ref.Name, Status: rec.Status,
		Kinds: rec.Scope.SortedKinds(), Namespaces: sets.List(rec.Scope.Namespaces), adopted: rec.Adopted,
	}
	for _, key := range slices.Sorted(maps.Keys(rec.Jobs)) {
		if job := rec.Jobs[key]; !job.Completed {
			namespace, name, _ := strings.Cut(key, "/")
			known := map[string]any{"apiVersion": "batch/v1", "kind": "Job", "spec": map[string]any{"ttlSecondsAfterFinished": int64(0)}}
			s.UnfinishedJobs = append(s.UnfinishedJobs, status.Target{
				Kind: builtin.Job.WithVersion("v1"), Namespace: namespace, Name: name, UID: job.UID, Object: &unstructured.Unstructured{Object: known},
			})
		}
	}
	return s, nil
}

// WriteSetStatus stores a text in a set's record, for a program that keeps the
// set applied. It creates the record if need be, writes nothing if the text is
// there already, and disturbs no run.
func WriteSetStatus(ctx context.Context, c *thole.Client, namespace, name, text string) error {
	store, err := storeOf(c, namespace, name)
	if err != nil {
		return err
	}
	return store.Modify(ctx, func(rec *set.Record) bool {
		changed := rec.Status != text
		rec.Status = text
		return changed
	})
}

// Selector selects the members, and whatever has copied their labels. It needs
// only the set's Namespace and Name.
func (s *Set) Selector() labels.Selector {
	return labels.SelectorFromSet(labels.Set{object.MemberLabel: set.Ref{Namespace: s.Namespace, Name: s.Name}.ID()})
}

// Members returns the kind and metadata of each object that was applied as a
// member. If a kind cannot be listed, the others come with the error.
func (s *Set) Members(ctx context.Context, c *thole.Client) ([]*metav1.PartialObjectMetadata, error) {
	store, err := storeOf(c, s.Namespace, s.Name)
	if err != nil {
		return nil, err
	}
	record := &set.Record{Ref: store.Ref, Scope: set.Scope{Kinds: sets.New(s.Kinds...), Namespaces: sets.New(s.Namespaces...)}, Adopted: s.adopted}
	labelled, unlisted, err := observe.Labelled(ctx, api.New(store.Conn, DefaultConcurrency), record, nil)
	var members []*metav1.PartialObjectMetadata
	for _, id := range slices.SortedFunc(maps.Keys(labelled), object.Compare) {
		if o := labelled[id]; record.Applier(id, o.Live.Meta, store.Conn.FieldManager()) != "" {
			kind := metav1.TypeMeta{APIVersion: o.Kind.APIVersion(), Kind: id.Kind}
			members = append(members, &metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: *o.Live.Meta})
		}
	}
	return members, cmp.Or(err, observe.Unseen(unlisted))
}
