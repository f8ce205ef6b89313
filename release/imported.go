package release

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"helm.sh/helm/v4/pkg/release/common"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
		Source: apply.Source{Chart: r.Chart.Metadata.Name, Version: r.Chart.Metadata.Version},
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
		Format: detailFormat, Release: r.Name, Namespace: r.Namespace, Revision: r.Version, Upgrade: r.Version > 1,
		Notes: r.Info.Notes, Imported: map[string]string{},
	}}
	d := &stored.detail
	if d.Values, err = chart.EncodeValues(r.Config); err != nil {
		return nil, err
	}
	metadata, _ := json.Marshal(r.Chart.Metadata) // Both were decoded from JSON.
	defaults, _ := json.Marshal(r.Chart.Values)
	d.Metadata, d.Defaults = string(metadata), string(defaults)
	for _, file := range slices.Concat(r.Chart.Templates, r.Chart.Files) {
		d.Imported[file.Name] = digestOf(file.Data)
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
	place(objects, r.Namespace)
	d.noteStringData(objects)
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

// reuseImported is reuse for a revision that Helm has rendered. Its record has neither the dependencies nor the
// lookups, so the objects are compared too, beside the chart's own files and the values. Only what is left to chance may differ.
func (p preparation) reuseImported(ctx context.Context, stored *revision) (*Release, error) {
	d := stored.detail
	if d.Release != p.Render.Release || d.Namespace != p.Render.Namespace || !sameValues(stored.Source.Values, p.Render.Values) || !p.hasFiles(d.Imported) {
		return nil, nil
	}
	r, err := p.render(ctx, d.Revision, d.Upgrade)
	if err != nil {
		return nil, ctx.Err() // Any other error comes again when the next revision is rendered.
	}
	other, err := p.chart.RenderWithoutChance(ctx, p.as(d.Revision, d.Upgrade))
	if err == nil {
		other.Objects, err = p.process(other)
	}
	if err != nil || len(other.Objects) != len(r.Objects) {
		return nil, ctx.Err()
	}
	unmatched := slices.DeleteFunc(slices.Clone(stored.objects), func(o manifest.Object) bool { return d.inCRDs(idOf(o)) })
	for i, o := range r.Objects {
		if r.detail.inCRDs(idOf(o)) {
			continue
		}
		first, second := content(o), content(other.Objects[i])
		named := o.GetName() != "" && o.GetName() == other.Objects[i].GetName()
		at := slices.IndexFunc(unmatched, func(old manifest.Object) bool {
			return (!named || old.GetName() == o.GetName()) && (old.GetNamespace() == "" || old.GetNamespace() == cmp.Or(o.GetNamespace(), d.Namespace)) &&
				agrees(content(old), first, second)
		})
		if at < 0 {
			return nil, nil
		}
		r.Objects[i].Unstructured = unmatched[at].DeepCopy()
		decrypted.Note(r.Objects[i].Object, decrypted.Fields(o.Object).UnsortedList()...)
		unmatched = slices.Delete(unmatched, at, at+1)
	}
	if len(unmatched) > 0 {
		return nil, nil
	}
	r.Reused, r.Notes, r.detail.Notes = true, d.Notes, d.Notes
	return r, nil
}

// sameValues goes by plain JSON, which is all that Helm keeps of them.
func sameValues(a, b map[string]any) bool {
	first, _ := json.Marshal(a) // Both have been encoded before.
	second, _ := json.Marshal(b)
	return len(a)+len(b) == 0 || bytes.Equal(first, second)
}

func (p preparation) hasFiles(digests map[string]string) bool {
	for name, digest := range digests {
		if data, err := p.chart.File(name); err != nil || digestOf(data) != digest {
			return false
		}
	}
	return true
}

// content returns an object without what a set adds to it or takes from it before storing it.
func content(o manifest.Object) map[string]any {
	fields := decrypted.WithoutNote(asStored(o, ""))
	for _, path := range [][]string{{"status"}, {"metadata", "namespace"}, {"metadata", "creationTimestamp"}} {
		unstructured.RemoveNestedField(fields, path...)
	}
	if o.GetGenerateName() != "" {
		unstructured.RemoveNestedField(fields, "metadata", "name")
	}
	return fields
}

// agrees reports whether a stored value is the same as two fresh ones, wherever those are the same as each other.
func agrees(stored, first, second any) bool {
	switch first := first.(type) {
	case map[string]any:
		old, isMap := stored.(map[string]any)
		other, _ := second.(map[string]any)
		keys := slices.Concat(slices.Collect(maps.Keys(old)), slices.Collect(maps.Keys(first)))
		return (isMap || stored == nil) && !slices.ContainsFunc(slices.Compact(slices.Sorted(slices.Values(keys))), func(key string) bool {
			return !agrees(old[key], first[key], other[key])
		})
	case []any:
		old, _ := stored.([]any)
		other, _ := second.([]any)
		if len(old) != len(first) || len(other) != len(first) {
			return false
		}
		for i := range first {
			if !agrees(old[i], first[i], other[i]) {
				return false
			}
		}
		return true
	case nil:
		old, isMap := stored.(map[string]any)
		return stored == nil || isMap && len(old) == 0
	}
	return first == stored || stored != nil && !reflect.DeepEqual(first, second)
}
