package release

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"helm.sh/helm/v4/pkg/release/common"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

// fluxLabels are what Flux adds to every object of a HelmRelease, to say that it is Flux's.
var fluxLabels = []string{"helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace"}

// isLive reports whether the records are of a release that has not been uninstalled.
func isLive(records []*record) bool {
	return len(records) > 0 && records[len(records)-1].Info.Status != common.StatusUninstalled
}

func (r *record) summary() apply.Revision {
	summary := apply.Revision{
		Number: r.Version, Outcome: apply.Interrupted, Time: r.Info.LastDeployed.UTC(),
		Source: apply.Source{Chart: r.Chart.Metadata.Name, Version: r.Chart.Metadata.Version, Release: r.Namespace + "/" + r.Name},
	}
	switch r.Info.Status {
	case common.StatusDeployed, common.StatusSuperseded:
		summary.Outcome = apply.Deployed
	case common.StatusFailed:
		summary.Outcome = apply.RunFailed // Helm's description may quote a Secret, so it stays out of the set's record.
	default:
	}
	return summary
}

// revision returns the record as a set would have stored it.
func (r *record) revision(ctx context.Context, c *thole.Client) (_ *revision, err error) {
	stored := &revision{Revision: r.summary(), detail: detail{
		Format: detailFormat, Release: r.Name, Namespace: r.Namespace, Revision: r.memo.Revision, Upgrade: r.memo.Upgrade,
		Decrypted: r.memo.Decrypted, Notes: decrypted.NewSearch(r.memo.Decrypted).Hide(r.Info.Notes), Imported: map[string]string{},
	}}
	d := &stored.detail
	metadata, _ := json.Marshal(r.Chart.Metadata) // Both were decoded from JSON.
	defaults, _ := json.Marshal(r.Chart.Values)
	d.Metadata, d.Defaults = string(metadata), string(defaults)
	for _, file := range slices.Concat(r.Chart.Templates, r.Chart.Files) {
		if file.Name != memoFile {
			d.Imported[file.Name] = digestOf(file.Data)
		}
	}
	if stored.objects, err = r.installedCRDs(ctx, c); err != nil {
		return nil, err
	}
	for _, o := range stored.objects {
		d.CRDs = append(d.CRDs, idOf(o))
	}
	objects, err := chart.ReadRendered(ctx, r.secret.Name, r.text(), r.Namespace)
	if err != nil {
		return nil, err
	}
	if d.Values, err = chart.EncodeValues(withIntegers(r.Config, objects)); err != nil {
		return nil, err
	}
	place(objects, r.Namespace)
	d.noteStringData(objects)
	manifest.NoteDecrypted(objects, d.Decrypted)
	for _, o := range objects {
		for _, key := range fluxLabels {
			delete(nested.Map(o.Object, "metadata", "labels"), key)
		}
	}
	stored.objects, stored.Source.Values = append(stored.objects, objects...), r.Config
	stored.Source.Detail, err = json.Marshal(d)
	return stored, err
}

func digestOf(data []byte) string { return fmt.Sprintf("%.16x", sha256.Sum256(data)) }

// installedCRDs returns the objects of the chart's crds folder that Helm has created. It leaves
// out those that were there before, or were skipped. Helm's record lacks those of dependencies.
func (r *record) installedCRDs(ctx context.Context, c *thole.Client) (installed []manifest.Object, err error) {
	for _, file := range r.Chart.CRDObjects() {
		objects, err := chart.ReadRendered(ctx, file.Filename, string(file.File.Data), r.Namespace)
		if err != nil {
			continue // Then Helm has not read it either.
		}
		for _, o := range objects {
			kind := o.GroupVersionKind().GroupKind().WithVersion("")
			live, err := thole.ForGVK[metav1.PartialObjectMetadata](c, kind).In(cmp.Or(o.GetNamespace(), r.Namespace)).Get(ctx, o.GetName())
			if err == nil && slices.ContainsFunc(live.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return slices.Contains(helmManagers, e.Manager) }) {
				installed = append(installed, o)
			} else if err != nil && !apierrors.IsNotFound(err) && !conn.Denied(err) && !errors.Is(err, thole.ErrUnknownKind) {
				return nil, err
			}
		}
	}
	return installed, nil
}
