package release

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

const detailFormat = 1

// detail is what a revision stores about its chart, as [apply.Source.Detail]. The format is described
// in docs/charts.md, and every later version must be able to read it.
type detail struct {
	Format    int    `json:"chartFormat"`
	Release   string `json:"release"`
	Namespace string `json:"namespace"`
	// Revision and Upgrade are what the templates saw.
	Revision int  `json:"revision"`
	Upgrade  bool `json:"upgrade,omitempty"`
	// Values are from [chart.EncodeValues], which keeps apart what plain JSON does not.
	Values json.RawMessage `json:"values"`
	// Decrypted has those of the values that were encrypted.
	Decrypted []string `json:"decrypted,omitempty"`
	Notes     string   `json:"notes,omitempty"`
	// CRDs are the objects of the crds folders, without namespaces.
	CRDs []apply.ID `json:"crds,omitempty"`
	// StringData has, by NAMESPACE/NAME, the keys that a Secret was given under stringData.
	StringData map[string][]string `json:"stringData,omitempty"`
	// Metadata and Defaults are Chart.yaml and values.yaml, which Helm wants in its record.
	Metadata string `json:"metadata"`
	Defaults string `json:"defaults,omitempty"`

	// Input is a digest of the chart, the values and the processing. See [fingerprint] for Fingerprints.
	Input        string     `json:"input,omitempty"`
	Seen         chart.Seen `json:"seen,omitzero"`
	Fingerprints []string   `json:"fingerprints,omitempty"`

	// Imported is set instead for a revision that Helm has rendered. It has a digest of each file that Helm kept.
	Imported map[string]string `json:"imported,omitzero"`
}

func (d *detail) inCRDs(id apply.ID) bool {
	id.Namespace = ""
	return slices.Contains(d.CRDs, id)
}

// isOutdatedBy reports whether the release is of another chart or other values, or knows of more that were encrypted.
func (d *detail) isOutdatedBy(r *Release) bool {
	if d.Imported != nil && r.Reused {
		return !sets.New(d.Decrypted...).IsSuperset(sets.New(decrypted.Within(r.source.Values, r.detail.Decrypted)...))
	}
	return d.Input != r.detail.Input
}

func idOf(o manifest.Object) apply.ID {
	return apply.ID{Group: o.GroupVersionKind().Group, Kind: o.GetKind(), Name: o.GetName()}
}

// revision is one that has come from a chart.
type revision struct {
	apply.Revision
	detail  detail
	objects []manifest.Object
}

var errNoChart = errors.New("it has not come from a chart")

// readRevision returns an error that wraps errNoChart for a revision of plain manifests.
func readRevision(ctx context.Context, c *thole.Client, set *apply.Set, of apply.Revision) (r *revision, err error) {
	fail := func(err error) error {
		return fmt.Errorf("revision %d of set %s/%s: %w", of.Number, set.Namespace, set.Name, err)
	}
	if of.Source.Chart == "" {
		return nil, fail(errNoChart)
	}
	r = &revision{}
	if r.Revision, r.objects, err = apply.ReadRevision(ctx, c, set.Namespace, set.Name, of.Number); err != nil {
		return nil, err
	}
	switch err := json.Unmarshal(r.Source.Detail, &r.detail); {
	case r.detail.Format > detailFormat:
		return nil, fail(fmt.Errorf("its chart is stored in format %d, and this version reads %d: upgrade thole", r.detail.Format, detailFormat))
	case err != nil || r.detail.Format == 0:
		return nil, fail(errNoChart)
	}
	return r, nil
}
