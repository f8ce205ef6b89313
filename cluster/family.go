package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/owners"
)

// maxVerdicts bounds what a long watch remembers; what it forgets it asks again.
const maxVerdicts = 50_000

// A family is an object and all that it owns. The nil family holds everything.
type family struct {
	client          *thole.Client
	kind            thole.Kind
	namespace, name string
	absent          error // why the object could not be read

	verdicts map[types.UID]bool
	created  map[child]bool
}

// A child is what a member's event says that it created or deleted.
type child struct{ kind, namespace, name string }

func newFamily(ctx context.Context, c *thole.Client, opts EventOptions) (*family, error) {
	if opts.Kind == "" {
		return nil, nil
	}
	kind, err := c.Resolve(ctx, opts.Kind)
	if err != nil {
		return nil, err
	}
	f := &family{client: c, kind: kind, name: opts.Name, verdicts: map[types.UID]bool{}, created: map[child]bool{}}
	if kind.Namespaced {
		if opts.AllNamespaces {
			return nil, fmt.Errorf("%s/%s has one namespace, so its events cannot be read in all", opts.Kind, opts.Name)
		}
		f.namespace = cmp.Or(opts.Namespace, c.Namespace())
	}
	return f, nil
}

// sift sorts events by time and keeps the family's.
func (f *family) sift(ctx context.Context, events []Event) ([]Event, error) {
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	if f == nil {
		return events, nil
	}
	if err := f.load(ctx); err != nil {
		return nil, err
	}
	// Each round finds one more generation of deleted objects.
	for known := -1; known < len(f.created); {
		known = len(f.created)
		for _, event := range events {
			if f.knows(event.Object) {
				f.learn(event)
			}
		}
	}
	return slices.DeleteFunc(events, func(e Event) bool { return !f.knows(e.Object) }), nil
}

func (f *family) load(ctx context.Context) error {
	meta, err := thole.ForGVK[metav1.PartialObjectMetadata](f.client, f.kind.GroupVersionKind()).In(f.namespace).Get(ctx, f.name)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		f.absent = err
		return nil
	}
	if err != nil {
		return err
	}
	root := owners.FromMetadata(f.kind.GroupVersionKind(), meta)
	trees, unread, err := owners.Tree(ctx, f.client, []*unstructured.Unstructured{root})
	if err != nil {
		return err
	}
	if slices.Contains(unread, "pods") {
		(*conn.Conn)(f.client).Warn("pods cannot be listed, so some of their events may be missing")
	}
	for node := range trees[0].All() {
		f.verdicts[node.Object.GetUID()] = true
	}
	return nil
}

// knows reports whether the object is known to be a member, without a request.
// The root counts by name, so that the events of its predecessors do too.
func (f *family) knows(ref corev1.ObjectReference) bool {
	isRoot := ref.Kind == f.kind.Kind && ref.Name == f.name && (!f.kind.Namespaced || ref.Namespace == f.namespace) &&
		(ref.APIVersion == "" || ref.GroupVersionKind().Group == f.kind.Group)
	return isRoot || f.verdicts[ref.UID] || f.created[child{strings.ToLower(ref.Kind), ref.Namespace, ref.Name}]
}

// learn reads the built-in controllers' "Created pod: NAME", "Deleted job NAME"
// and "create Pod NAME in StatefulSet …".
func (f *family) learn(e Event) {
	if e.Reason != "SuccessfulCreate" && e.Reason != "SuccessfulDelete" {
		return
	}
	if words := strings.Fields(strings.TrimPrefix(e.Message, "(combined from similar events): ")); len(words) >= 3 {
		f.created[child{strings.ToLower(strings.TrimSuffix(words[1], ":")), e.Object.Namespace, words[2]}] = true
	}
}

// admits reports whether a new event is the family's.
func (f *family) admits(ctx context.Context, e Event) bool {
	if f == nil {
		return true
	}
	if len(f.verdicts)+len(f.created) > maxVerdicts {
		clear(f.verdicts)
		clear(f.created)
	}
	if !f.descends(ctx, e.Object) {
		return false
	}
	f.learn(e)
	return true
}

// descends follows an object's owners upwards.
func (f *family) descends(ctx context.Context, ref corev1.ObjectReference) bool {
	if f.knows(ref) {
		return true
	}
	if _, asked := f.verdicts[ref.UID]; asked || ref.UID == "" {
		return false
	}
	f.verdicts[ref.UID] = false // also ends a cycle of owners
	object, err := thole.ForGVK[metav1.PartialObjectMetadata](f.client, ref.GroupVersionKind()).In(ref.Namespace).Get(ctx, ref.Name)
	if err != nil {
		if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			delete(f.verdicts, ref.UID)
		}
		return false
	}
	f.verdicts[ref.UID] = slices.ContainsFunc(object.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return f.descends(ctx, corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: ref.Namespace, Name: owner.Name, UID: owner.UID})
	})
	return f.verdicts[ref.UID]
}
