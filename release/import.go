package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/release/common"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/manifest"
)

var (
	// ErrNoRelease says that Helm has no such release, and that no set has come of one.
	ErrNoRelease = errors.New("no such release")
	// ErrBusy says that the release is being changed.
	ErrBusy = errors.New("it is being changed")
)

// helmPatience is how long a revision that is pending is taken for the work of a Helm that still runs. Helm's own timeout is five minutes.
const helmPatience = 10 * time.Minute

// MoveOptions say where a release and its set are. The zero value has both under the release's name, in the client's namespace.
type MoveOptions struct {
	// Namespace has Helm's Secrets.
	Namespace string
	// Set and SetNamespace default to the release's name, and to Namespace.
	Set, SetNamespace string
	// FieldManager is the set's, and defaults to the client's.
	FieldManager string
	// LeaseDuration is as in [apply.Options].
	LeaseDuration time.Duration
}

func (o MoveOptions) withDefaults(c *thole.Client, name string) MoveOptions {
	o.Namespace = cmp.Or(o.Namespace, c.Namespace())
	o.Set, o.SetNamespace = cmp.Or(o.Set, name), cmp.Or(o.SetNamespace, o.Namespace)
	return o
}

// Moved says what [Import] or [Export] has done. It is zero if an earlier call had done it all.
type Moved struct {
	Revisions int `json:"revisions"`
	// Objects counts those whose owner has changed in this call.
	Objects int `json:"objects"`
}

// Import makes a set of a release of Helm 3 or 4, with its revisions and their values, and then deletes Helm's record.
// It changes only who owns the objects, also those that have drifted from the chart, and runs no hook.
// After a failure, call it again.
func Import(ctx context.Context, c *thole.Client, name string, opts MoveOptions) (Moved, error) {
	opts = opts.withDefaults(c, name)
	records, err := readRecords(ctx, c, opts.Namespace, name)
	if err != nil {
		return Moved{}, err
	} else if !isLive(records) {
		return Moved{}, importedBefore(ctx, c, name, opts)
	}
	newest := records[len(records)-1]
	if busy := newest.Info.Status.IsPending() || newest.Info.Status == common.StatusUninstalling; busy && time.Since(newest.changed()) < helmPatience {
		return Moved{}, fmt.Errorf("release %s: %w: revision %d is %s; if Helm has been killed, try again after %s",
			name, ErrBusy, newest.Version, newest.Info.Status, newest.changed().Add(helmPatience).Local().Format(time.TimeOnly))
	}
	revisions, err := adoptable(ctx, c, records)
	if err != nil {
		return Moved{}, err
	}
	taken, err := apply.Adopt(ctx, c, revisions, apply.AdoptOptions{
		Namespace: opts.SetNamespace, Set: opts.Set, FieldManager: opts.FieldManager, LeaseDuration: opts.LeaseDuration,
		From: apply.Tool{
			Managers: helmManagers, Labels: append([]string{managedByLabel}, fluxLabels...), Annotations: []string{nameAnnotation, namespaceAnnotation},
		},
		Only: func(live metav1.Object) bool { return mayBeOf(live, name, newest.Namespace) },
	})
	if err != nil {
		return Moved{}, err
	}
	// While the newest is there, another call finds the release.
	for _, r := range records {
		if err := thole.For[corev1.Secret](c).In(opts.Namespace).Delete(ctx, r.secret.Name, thole.IfUID(r.secret.UID), thole.IgnoreAbsent()); err != nil {
			return Moved{}, fmt.Errorf("delete Helm's record: %w", err)
		}
	}
	return Moved{Revisions: len(revisions), Objects: taken}, nil
}

// mayBeOf reports whether the object is marked as no other release's. Before version 3.2, Helm did not mark its objects.
func mayBeOf(live metav1.Object, name, namespace string) bool {
	marks := live.GetAnnotations()
	return marks[nameAnnotation] == "" || marks[nameAnnotation] == name && marks[namespaceAnnotation] == namespace
}

// changed returns when Helm began the last thing that it has done with the revision.
func (r *record) changed() time.Time {
	if r.Info.Deleted.After(r.Info.LastDeployed) {
		return r.Info.Deleted
	}
	return r.Info.LastDeployed
}

// importedBefore returns nil if the set is that of a chart, and otherwise [ErrNoRelease].
func importedBefore(ctx context.Context, c *thole.Client, name string, opts MoveOptions) error {
	set, err := apply.ReadSet(ctx, c, opts.SetNamespace, opts.Set)
	if errors.Is(err, apply.ErrNoSet) || err == nil && (set.Newest == nil || set.Newest.Source.Chart == "") {
		return fmt.Errorf("%w: the Secrets of the namespace %q hold no release %q that Helm has installed", ErrNoRelease, opts.Namespace, name)
	}
	return err
}

// adoptable returns the records as revisions of a set. Those since the last that was deployed, and that one, name the objects to take.
func adoptable(ctx context.Context, c *thole.Client, records []*record) (revisions []apply.Adopted, err error) {
	warn, current := (*conn.Conn)(c).Warn, true
	for _, r := range slices.Backward(records) {
		if !current && len(revisions) >= apply.DefaultHistory {
			break
		}
		stored, err := r.revision(ctx, c)
		if _, unreadable := errors.AsType[*manifest.Error](err); unreadable && !current {
			warn(fmt.Sprintf("revision %d is left out of the history: %v", r.Version, err))
			continue
		} else if err != nil {
			return nil, err
		}
		if current {
			if stored.objects, err = asServed(ctx, c, stored.objects); err != nil {
				return nil, err
			}
		}
		revisions = append(revisions, apply.Adopted{
			ID: string(r.secret.UID), Revision: stored.Revision, Objects: stored.objects, Keep: stored.detail.inCRDs, Current: current,
		})
		current = current && stored.Outcome != apply.Deployed
	}
	slices.Reverse(revisions)
	return revisions, nil
}

// asServed helps with a release that is older than the cluster, and that Helm itself can no longer upgrade. An
// object of a version that has been removed gets the one that is served, and one of a kind that is gone is dropped.
func asServed(ctx context.Context, c *thole.Client, objects []manifest.Object) (served []manifest.Object, err error) {
	for _, o := range objects {
		kind, err := c.ResolveGVK(ctx, o.GroupVersionKind())
		if errors.Is(err, thole.ErrUnknownKind) {
			kind, err = c.ResolveGVK(ctx, o.GroupVersionKind().GroupKind().WithVersion(""))
		}
		switch {
		case errors.Is(err, thole.ErrUnknownKind):
			(*conn.Conn)(c).Warn(fmt.Sprintf("%s is left out: %v", idOf(o), err))
		case err != nil:
			return nil, err
		default:
			o.SetAPIVersion(kind.APIVersion())
			served = append(served, o)
		}
	}
	return served, nil
}
