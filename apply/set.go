package apply

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/record"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// Set is a set's record as it was read.
type Set struct {
	Namespace, Name string
	// Members are of these kinds, and in these namespaces or in none.
	Kinds      []schema.GroupKind
	Namespaces []string
	// Status is what [WriteSetStatus] last stored.
	Status string
}

func noSet(ref record.Ref) error {
	return fmt.Errorf("%w: %q has no record in the namespace %q", ErrNoSet, ref.Name, ref.Namespace)
}

func storeOf(c *thole.Client, namespace, name string) (record.Store, error) {
	ref := record.Ref{Namespace: cmp.Or(namespace, c.Namespace()), Name: name}
	return record.Store{Conn: (*conn.Conn)(c), Ref: ref}, ref.Validate()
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
	return &Set{
		Namespace: store.Ref.Namespace, Name: name, Status: rec.Status,
		Kinds: rec.Scope.SortedKinds(), Namespaces: sets.List(rec.Scope.Namespaces),
	}, nil
}

// WriteSetStatus stores a text in a set's record, for a program that keeps the
// set applied. It creates the record if need be, writes nothing if the text is
// there already, and disturbs no run.
func WriteSetStatus(ctx context.Context, c *thole.Client, namespace, name, status string) error {
	store, err := storeOf(c, namespace, name)
	if err != nil {
		return err
	}
	return store.Modify(ctx, func(rec *record.Record) bool {
		changed := rec.Status != status
		rec.Status = status
		return changed
	})
}

// Selector selects the members, and whatever has copied their labels. It needs
// only the set's Namespace and Name.
func (s *Set) Selector() labels.Selector {
	return labels.SelectorFromSet(labels.Set{record.MemberLabel: record.Ref{Namespace: s.Namespace, Name: s.Name}.ID()})
}

// Members returns the kind and metadata of each object that was applied as a
// member. If a kind cannot be listed, the others come with the error.
func (s *Set) Members(ctx context.Context, c *thole.Client) ([]*metav1.PartialObjectMetadata, error) {
	r, err := newRun(c, Options{Namespace: s.Namespace, Set: s.Name})
	if err != nil {
		return nil, err
	}
	if r.set == nil {
		return nil, ErrNoSet
	}
	ro, err := r.listMembers(ctx, record.Scope{Kinds: sets.New(s.Kinds...), Namespaces: sets.New(s.Namespaces...)}, nil)
	if err != nil {
		return nil, err
	}
	var members []*metav1.PartialObjectMetadata
	for _, id := range slices.SortedFunc(maps.Keys(ro.labelled), compareIDs) {
		if f := ro.labelled[id]; r.applier(id, f.live) != "" {
			kind := metav1.TypeMeta{APIVersion: f.kind.APIVersion(), Kind: id.Kind}
			members = append(members, &metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: *f.live})
		}
	}
	return members, ro.unseen()
}
