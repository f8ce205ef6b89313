package release

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

// reuseImported is reuse for a revision that Helm has rendered. Its record has neither the dependencies nor the
// lookups, so the objects are compared too, beside the chart's own files and the values. Only what is left to chance may differ.
func (p preparation) reuseImported(ctx context.Context, stored *revision) (*Release, error) {
	d := stored.detail
	if d.Release != p.Render.Release || d.Namespace != p.Render.Namespace || !sameValues(stored.Source.Values, p.Render.Values) || !p.hasFiles(d.Imported) || !p.hasDefaults(d) {
		return nil, nil
	}
	r, err := p.render(ctx, d.Revision, d.Upgrade)
	if err != nil {
		return nil, ctx.Err() // Any other error comes again when the next revision is rendered.
	}
	opts := p.as(d.Revision, d.Upgrade)
	same := p.pairUp(ctx, stored, r, opts)
	// Helm may have rendered before the release's own objects were there. That will do if they still hold what it gave them.
	if same == nil && len(r.detail.Seen.Lookups) > 0 {
		written, before := opts, p
		written.Cluster = afterApplying(opts.Cluster, stored.objects, d)
		before.Render.Cluster = beforeApplying(opts.Cluster, stored.objects, d.Namespace)
		if now := fingerprint(ctx, p.chart, opts); now != "" && now == fingerprint(ctx, p.chart, written) {
			if first, err := before.render(ctx, d.Revision, d.Upgrade); err == nil {
				same = p.pairUp(ctx, stored, first, before.as(d.Revision, d.Upgrade))
			}
		}
	}
	if same == nil {
		return nil, ctx.Err()
	}
	secrets := decrypted.NewSearch(opts.Decrypted)
	r.Objects, r.Reused, r.Notes = same, true, secrets.Hide(d.Notes)
	r.detail.Notes = r.Notes
	return r, nil
}

// pairUp returns the objects of a fresh rendering with the stored ones in their places, or nil if they differ by more than chance.
func (p preparation) pairUp(ctx context.Context, stored *revision, fresh *Release, opts chart.Options) []manifest.Object {
	other, err := p.chart.RenderWithoutChance(ctx, opts)
	if err == nil {
		other.Objects, err = p.process(other)
	}
	if err != nil || len(other.Objects) != len(fresh.Objects) {
		return nil
	}
	paired := slices.Clone(fresh.Objects)
	unmatched := slices.DeleteFunc(slices.Clone(stored.objects), func(o manifest.Object) bool { return stored.detail.inCRDs(idOf(o)) })
	for i, o := range fresh.Objects {
		if fresh.detail.inCRDs(idOf(o)) {
			continue
		}
		first, second := content(o), content(other.Objects[i])
		named := o.GetName() != "" && o.GetName() == other.Objects[i].GetName()
		at := slices.IndexFunc(unmatched, func(old manifest.Object) bool {
			return (!named || old.GetName() == o.GetName()) && (old.GetNamespace() == "" || old.GetNamespace() == cmp.Or(o.GetNamespace(), opts.Namespace)) &&
				agrees(content(old), first, second)
		})
		if at < 0 {
			return nil
		}
		paired[i].Unstructured = unmatched[at].DeepCopy()
		decrypted.Note(paired[i].Object, decrypted.Fields(o.Object).UnsortedList()...)
		unmatched = slices.Delete(unmatched, at, at+1)
	}
	if len(unmatched) > 0 {
		return nil
	}
	return paired
}

// beforeApplying returns the cluster as it answered before it had the objects.
func beforeApplying(cluster chart.Cluster, objects []manifest.Object, namespace string) chart.Cluster {
	ask := cluster.Lookup
	cluster.Lookup = func(ctx context.Context, what chart.Lookup) (map[string]any, error) {
		kind := schema.FromAPIVersionAndKind(what.APIVersion, what.Kind).GroupKind()
		if slices.ContainsFunc(objects, func(o manifest.Object) bool {
			return o.GroupVersionKind().GroupKind() == kind && o.GetName() == what.Name && (what.Namespace == "" || what.Namespace == cmp.Or(o.GetNamespace(), namespace))
		}) {
			return nil, nil
		}
		return ask(ctx, what)
	}
	return cluster
}

// hasDefaults compares values.yaml and the appVersion. To the values of a chart with dependencies, Helm has added theirs.
func (p preparation) hasDefaults(d detail) bool {
	text, _ := p.chart.File("values.yaml") // A chart need not have one.
	own, ownErr := chart.ParseValues("values.yaml", text)
	stored, storedErr := chart.ParseValues("values.yaml", []byte(d.Defaults))
	var metadata helmchart.Metadata
	if errors.Join(ownErr, storedErr, yaml.Unmarshal([]byte(d.Metadata), &metadata)) != nil || metadata.AppVersion != p.chart.AppVersion() {
		return false
	}
	if len(metadata.Dependencies) > 0 {
		own = chart.MergeValues(stored, own)
	}
	return agrees(stored, own, own)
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

// content returns an object without what a set adds to it or takes from it before storing it. A Secret's values are decoded.
func content(o manifest.Object) map[string]any {
	fields := decrypted.WithoutNote(asStored(o, ""))
	for _, path := range [][]string{{"status"}, {"metadata", "namespace"}, {"metadata", "creationTimestamp"}} {
		unstructured.RemoveNestedField(fields, path...)
	}
	if secretKey(o, "") != "" {
		for key, data := range nested.Map(fields, "data") {
			text, _ := base64.StdEncoding.DecodeString(fmt.Sprint(data)) // A run refuses what is not base64.
			nested.Map(fields, "data")[key] = string(text)
		}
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
	if first == stored || stored == nil || reflect.DeepEqual(first, second) {
		return first == stored
	}
	// Chance has had a part in it. The words around that part must be there still.
	return wordsOf(stored).IsSuperset(wordsOf(first).Intersection(wordsOf(second)))
}

func wordsOf(value any) sets.Set[string] {
	return sets.New(strings.FieldsFunc(fmt.Sprint(value), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })...)
}
