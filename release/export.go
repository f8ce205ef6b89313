package release

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/release/common"
	helm "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/yamltext"
	"github.com/thole-dev/thole/manifest/chart"
)

// ErrTooLarge says that a revision does not fit into the one Secret in which Helm stores it.
var ErrTooLarge = errors.New("more than the 1 MiB that Helm can store")

// exported is the description by which a later call knows the records that an earlier one has written.
const exported = "Exported from thole"

// Export makes a release of Helm's of the set that a chart was deployed as, with its revisions and their
// values, and ends the set. It changes only who owns the objects, and runs no hook. After a failure, call it again.
func Export(ctx context.Context, c *thole.Client, name string, opts MoveOptions) (moved Moved, err error) {
	opts = opts.withDefaults(c, name)
	records, err := readRecords(ctx, c, opts.Namespace, name)
	if err != nil {
		return moved, err
	}
	set, err := apply.ReadSet(ctx, c, opts.SetNamespace, opts.Set)
	switch {
	case errors.Is(err, apply.ErrNoSet) && isLive(records):
		return moved, nil
	case err != nil:
		return moved, err
	case set.Newest == nil:
		return moved, fmt.Errorf("set %s/%s: %w", set.Namespace, set.Name, errNoChart)
	}
	// The history of a release that has been uninstalled stays, and the numbers go on from it, as for Helm's own --replace.
	offset := 0
	for i, r := range slices.Backward(records) {
		if r.Info.Status == common.StatusUninstalled {
			offset, records = r.Version, records[i+1:]
			break
		}
	}
	// The newest record is written last. Once it is there, Helm may have gone on, and the set's history may be partly deleted.
	var newest *helm.Release
	written := slices.IndexFunc(records, func(r *record) bool {
		return r.Info.Description == exported && r.Version == offset+set.Newest.Number && r.Info.LastDeployed.Equal(set.Newest.Time)
	})
	switch {
	case written >= 0:
		newest = &records[written].Release
	case slices.ContainsFunc(records, func(r *record) bool { return r.Info.Description != exported }):
		return moved, fmt.Errorf("%s in %s: %w already", name, opts.Namespace, ErrInHelm)
	default:
		if newest, moved.Revisions, err = writeRecords(ctx, c, set, name, opts.Namespace, offset); err != nil {
			return Moved{}, err
		}
	}
	moved.Objects, err = apply.HandOver(ctx, c, apply.HandOverOptions{
		Namespace: set.Namespace, Set: set.Name, FieldManager: opts.FieldManager, LeaseDuration: opts.LeaseDuration,
		Revision: set.Newest.Number, To: helmManager,
		Labels:      map[string]string{managedByLabel: "Helm"},
		Annotations: map[string]string{nameAnnotation: name, namespaceAnnotation: newest.Namespace},
	})
	return moved, err
}

// writeRecords stores the set's revisions as Helm does, with the offset added to their numbers, and returns
// the newest. It writes nothing unless all that matters can be had.
func writeRecords(ctx context.Context, c *thole.Client, set *apply.Set, name, namespace string, offset int) (newest *helm.Release, count int, err error) {
	if set.Newest.Outcome == apply.Running {
		return nil, 0, fmt.Errorf("set %s/%s: %w: revision %d is being deployed", set.Namespace, set.Name, ErrBusy, set.Newest.Number)
	}
	if err := chartutil.ValidateReleaseName(name); err != nil {
		return nil, 0, fmt.Errorf("%s: %w", name, err)
	}
	if len(set.Revisions) == 0 {
		return nil, 0, fmt.Errorf("set %s/%s keeps no history: %w", set.Namespace, set.Name, apply.ErrNotStored)
	}
	var secrets []*corev1.Secret
	superseded := false
	for _, of := range slices.Backward(set.Revisions) {
		r, secret, err := recordOf(ctx, c, set, of, offset, superseded)
		if superseded && (isLost(err) || errors.Is(err, ErrTooLarge)) {
			(*conn.Conn)(c).Warn(fmt.Sprintf("Helm cannot roll back to this one: %v", err))
			continue
		} else if err != nil {
			return nil, 0, err
		} else if superseded && (r.Name != name || r.Namespace != newest.Namespace) {
			(*conn.Conn)(c).Warn(fmt.Sprintf("Helm cannot roll back to revision %d: it is of the release %s/%s", of.Number, r.Namespace, r.Name))
			continue
		} else if r.Name != name {
			return nil, 0, fmt.Errorf("%w: revision %d of set %s/%s is of the release %q, not %q", ErrNoRelease, of.Number, set.Namespace, set.Name, r.Name, name)
		}
		if newest == nil {
			newest = r
		}
		secrets, superseded = append(secrets, secret), superseded || of.Outcome == apply.Deployed
	}
	for _, secret := range slices.Backward(secrets) {
		if _, err := thole.For[corev1.Secret](c).In(namespace).Upsert(ctx, secret, thole.FieldManager(helmManager)); err != nil {
			return nil, 0, fmt.Errorf("write Helm's record: %w", err)
		}
	}
	return newest, len(secrets), nil
}

func recordOf(ctx context.Context, c *thole.Client, set *apply.Set, of apply.Revision, offset int, superseded bool) (*helm.Release, *corev1.Secret, error) {
	stored, err := readRevision(ctx, c, set, of)
	if err != nil {
		return nil, nil, err
	}
	d := stored.detail
	r := &helm.Release{
		Name: d.Release, Namespace: d.Namespace, Version: offset + of.Number, Config: stored.Source.Values,
		Chart: &helmchart.Chart{Files: stored.memoFiles()},
		Info:  &helm.Info{FirstDeployed: set.Revisions[0].Time, LastDeployed: of.Time, Description: exported, Notes: d.Notes, Status: common.StatusFailed},
		// Helm 4 then applies on the server too, and finds the fields under its own name.
		ApplyMethod: string(helm.ApplyMethodServerSideApply),
	}
	if of.Outcome == apply.Deployed && superseded {
		r.Info.Status = common.StatusSuperseded
	} else if of.Outcome == apply.Deployed {
		r.Info.Status = common.StatusDeployed
	}
	if r.Chart.Values, err = chart.ParseValues("values.yaml", []byte(d.Defaults)); err != nil {
		return nil, nil, err
	}
	if err := yaml.Unmarshal([]byte(d.Metadata), &r.Chart.Metadata); err != nil {
		return nil, nil, fmt.Errorf("the Chart.yaml of revision %d: %w", of.Number, err)
	}
	if r.Manifest, r.Hooks, err = stored.forHelm(); err != nil {
		return nil, nil, err
	}
	secret, err := encodeRecord(r)
	return r, secret, err
}

// forHelm returns the objects as Helm stores them. Those of the crds folders are left out, or Helm would delete them with the release.
func (r *revision) forHelm() (manifest string, hooks []*helm.Hook, err error) {
	files := map[string]string{}
	for _, o := range r.objects {
		if r.detail.inCRDs(idOf(o)) {
			continue
		}
		r.detail.restoreStringData(o)
		if o.GetGenerateName() != "" {
			o.SetName("") // The set has chosen it, and Helm refuses an object with both.
		}
		text, err := yamltext.Marshal(o.Object)
		if err != nil {
			return "", nil, fmt.Errorf("%s: %w", idOf(o), err)
		}
		// Helm passes over a file whose name starts with an underscore.
		files[r.Source.Chart+"/templates/"+strings.TrimLeft(path.Base(o.Source.File), "_")] += "---\n" + string(text)
	}
	hooks, objects, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	var text strings.Builder
	for _, o := range objects {
		fmt.Fprintf(&text, "---\n# Source: %s\n%s\n", o.Name, o.Content)
	}
	return text.String(), hooks, err
}
