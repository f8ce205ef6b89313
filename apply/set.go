package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/marked"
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
	// UID is the record's.
	UID types.UID
	// Created is when the record was.
	Created time.Time
	// Revisions lists those that are kept, oldest first. Newest is there even if none are, and nil before the first.
	Revisions []Revision
	Newest    *Revision
	// Hold is set from a rollback until the set gets another input, or is resumed.
	Hold *Hold
	// Deleting is set from the start of [DeleteSet] until that has succeeded, or the set is applied again.
	Deleting bool

	adopted string
}

func noSet(ref set.Ref) error {
	return fmt.Errorf("%w: %q has no record in the namespace %q", ErrNoSet, ref.Name, ref.Namespace)
}

func storeOf(c *thole.Client, namespace, name string) (set.Store, error) {
	ref, err := set.Parse(cmp.Or(namespace, c.Namespace()), name)
	return set.Store{Conn: (*conn.Conn)(c).Origin(), Ref: ref}, err
}

func readExisting(ctx context.Context, c *thole.Client, namespace, name string) (store set.Store, record *set.Record, err error) {
	if store, err = storeOf(c, namespace, name); err != nil {
		return store, nil, err
	}
	if record, err = store.Read(ctx); err == nil && !record.Exists() {
		err = noSet(store.Ref)
	}
	return store, record, err
}

// ReadSet reads a set's record, from the client's namespace if none is given.
func ReadSet(ctx context.Context, c *thole.Client, namespace, name string) (*Set, error) {
	_, record, err := readExisting(ctx, c, namespace, name)
	if err != nil {
		return nil, err
	}
	return setOf(record), nil
}

// ListSets returns the sets of a namespace, by default the client's. If a record cannot be read, the others come with the error.
func ListSets(ctx context.Context, c *thole.Client, namespace string) ([]*Set, error) {
	return listSets(ctx, thole.For[corev1.ConfigMap](c).In(cmp.Or(namespace, c.Namespace())))
}

// ListAllSets is [ListSets] for all namespaces.
func ListAllSets(ctx context.Context, c *thole.Client) ([]*Set, error) {
	return listSets(ctx, thole.For[corev1.ConfigMap](c).AllNamespaces())
}

func listSets(ctx context.Context, configMaps thole.Resource[corev1.ConfigMap]) (all []*Set, err error) {
	selector, _ := labels.Parse(set.RecordSelector) // It is a constant.
	for stored, fault := range configMaps.All(ctx, thole.LabelSelector(selector)) {
		if fault != nil {
			return nil, fault
		}
		record, fault := set.DecodeAny(stored)
		if err = errors.Join(err, fault); record != nil {
			all = append(all, setOf(record))
		}
	}
	return all, err
}

func setOf(rec *set.Record) *Set {
	s := &Set{
		Namespace: rec.Ref.Namespace, Name: rec.Ref.Name, Status: rec.Status, Hold: holdOf(rec.History), Deleting: rec.History.Deleting.ID != "",
		Kinds: rec.Scope.SortedKinds(), Namespaces: sets.List(rec.Scope.Namespaces), adopted: rec.Adopted,
	}
	if rec.Exists() {
		s.UID, s.Created = rec.UID(), rec.Created()
	}
	for _, revision := range rec.History.Revisions {
		if s.Newest = new(revisionOf(rec, revision)); revision.Limit > 0 {
			s.Revisions = append(s.Revisions, *s.Newest)
		}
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
	return s
}

// WriteSetStatus stores a text in a set's record, for a program that keeps the
// set applied. It creates the record if need be, writes nothing if the text is
// there already, and disturbs no run.
func WriteSetStatus(ctx context.Context, c *thole.Client, namespace, name, text string) error {
	_, err := UpdateSetStatus(ctx, c, namespace, name, func(*Set) string { return text })
	return err
}

// UpdateSetStatus is [WriteSetStatus] for a text that depends on the record, which it returns as it then is.
// Update is called again if another writer comes first. A set without a record has nothing but its names.
func UpdateSetStatus(ctx context.Context, c *thole.Client, namespace, name string, update func(*Set) string) (*Set, error) {
	store, err := storeOf(c, namespace, name)
	if err != nil {
		return nil, err
	}
	record, err := store.Update(ctx, func(rec *set.Record) bool {
		before := rec.Status
		rec.Status = update(setOf(rec))
		return rec.Status != before
	})
	if err != nil {
		return nil, err
	}
	return setOf(record), nil
}

// Selector selects the members, and whatever has copied their labels. It needs
// only the set's Namespace and Name.
func (s *Set) Selector() labels.Selector {
	return labels.SelectorFromSet(labels.Set{marked.MemberLabel: set.Ref{Namespace: s.Namespace, Name: s.Name}.ID()})
}

// Members returns the kind and metadata of each object that was applied as a
// member, and not as a hook. If a kind cannot be listed, the others come with the error.
func (s *Set) Members(ctx context.Context, c *thole.Client) ([]*metav1.PartialObjectMetadata, error) {
	return s.list(ctx, c, false)
}

// Hooks is [Set.Members] for the objects that were created as hooks, and are still there.
func (s *Set) Hooks(ctx context.Context, c *thole.Client) ([]*metav1.PartialObjectMetadata, error) {
	return s.list(ctx, c, true)
}

func (s *Set) list(ctx context.Context, c *thole.Client, hooks bool) ([]*metav1.PartialObjectMetadata, error) {
	store, err := storeOf(c, s.Namespace, s.Name)
	if err != nil {
		return nil, err
	}
	record := &set.Record{Ref: store.Ref, Scope: set.Scope{Kinds: sets.New(s.Kinds...), Namespaces: sets.New(s.Namespaces...)}, Adopted: s.adopted}
	labelled, unlisted, err := observe.Labelled(ctx, api.New((*conn.Conn)(c), DefaultConcurrency), record, nil)
	var members []*metav1.PartialObjectMetadata
	for _, id := range slices.SortedFunc(maps.Keys(labelled), object.Compare) {
		if o := labelled[id]; o.IsHook() == hooks && record.Applier(id, o.Live.Meta, store.Conn.FieldManager()) != "" {
			kind := metav1.TypeMeta{APIVersion: o.Kind.APIVersion(), Kind: id.Kind}
			members = append(members, &metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: *o.Live.Meta})
		}
	}
	return members, cmp.Or(err, observe.Unseen(unlisted))
}
