package release

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

var (
	// ErrInHelm says that Helm has a release of this name, which has to be imported first.
	ErrInHelm = errors.New("it is a release of Helm's")
	// ErrNoValues says that the values of the last revision cannot be had.
	ErrNoValues = errors.New("there are no values to reuse")
)

// Options say how to make a release of a chart.
type Options struct {
	// Render must name the Release. Its Namespace defaults to the client's, and its Cluster to
	// what [chart.ClusterOf] finds. Revision and Upgrade are taken from the history.
	Render chart.Options
	// Set and SetNamespace default to the release's name and namespace.
	Set, SetNamespace string
	// ReuseValues puts Render.Values on top of those that were given to the last revision that was deployed.
	ReuseValues bool

	// Process, if set, changes the objects after rendering. It may be called several times, or not at all.
	// ProcessKey must differ whenever Process would do something else, since stored objects have been through it.
	Process    func([]manifest.Object) ([]manifest.Object, error)
	ProcessKey string
	// LeaveCRDs keeps the objects of crds folders from Process, as Helm keeps them from a post-renderer.
	LeaveCRDs bool

	// FromHelm goes on from Helm's release of this name if the set has no revision yet. Without it, such a
	// release is [ErrInHelm]. HelmNamespace has Helm's Secrets, and defaults to the release's.
	FromHelm      bool
	HelmNamespace string
}

// release returns the [apply.Source.Release].
func (o Options) release() string { return o.Render.Namespace + "/" + o.Render.Release }

// Release is a chart made ready for one run. Its Objects go to package apply, with options that [Release.Configure] has seen.
type Release struct {
	Objects []manifest.Object
	// Notes is what the chart's NOTES.txt gives.
	Notes    string
	Warnings []string
	// Reused reports that the objects are those of an earlier revision.
	Reused bool
	// InHelm reports that the release is still Helm's. A plan shows what taking it would change; a run should follow [Import].
	InHelm bool

	set, setNamespace string
	source            apply.Source
	detail            detail
	// dropped has the objects of Helm's release that are not among the Objects.
	dropped []apply.ID
}

// IsUpgrade reports whether the chart was rendered for an upgrade, and not for an install.
func (r *Release) IsUpgrade() bool { return r.detail.Upgrade }

// Configure sets the set and its namespace, the source but for its Path and Commit, and which objects are never pruned.
func (r *Release) Configure(o *apply.Options) {
	o.Set, o.Namespace = r.set, r.setNamespace
	o.Source.Chart, o.Source.Version, o.Source.Values, o.Source.Detail = r.source.Chart, r.source.Version, r.source.Values, r.source.Detail
	o.Source.Release, o.Source.Outdates = r.source.Release, r.source.Outdates
	keep := o.Keep
	o.Keep = func(id apply.ID) bool { return r.detail.inCRDs(id) || keep != nil && keep(id) }
	if r.InHelm {
		o.TakeOver, o.Joining = slices.Concat(o.TakeOver, helmManagers), slices.Concat(o.Joining, r.dropped)
	}
}

// Prepare returns what to apply to install or upgrade a chart, and writes nothing.
//
// If the chart and the values are those of the current revision, and the chart would make nothing else of
// the cluster, it returns that revision's objects. So random values and the time cause no change by themselves.
// A new set goes on from another in its namespace that has the same release and its objects.
func Prepare(ctx context.Context, c *thole.Client, from *chart.Chart, opts Options) (*Release, error) {
	if opts.Render.Release == "" {
		return nil, errors.New("the release has no name")
	}
	opts.Render.Namespace = cmp.Or(opts.Render.Namespace, c.Namespace())
	opts.Set, opts.SetNamespace = cmp.Or(opts.Set, opts.Render.Release), cmp.Or(opts.SetNamespace, opts.Render.Namespace)
	earlier, err := readPast(ctx, c, opts)
	if err != nil {
		return nil, err
	}
	if cluster := &opts.Render.Cluster; cluster.Lookup == nil && !cluster.Live {
		if *cluster, err = chart.ClusterOf(ctx, c); err != nil {
			return nil, err
		}
	}
	r, err := prepareAfter(ctx, c, from, opts, earlier)
	if err != nil || earlier.next > 1 {
		return r, err
	}
	former, err := readFormer(ctx, c, opts, r)
	if err != nil {
		return nil, err
	} else if former == nil {
		return r, nil
	}
	return prepareAfter(ctx, c, from, opts, former)
}

func prepareAfter(ctx context.Context, c *thole.Client, from *chart.Chart, opts Options, earlier *past) (*Release, error) {
	opts.Render.Cluster = remembering(showingMarks(opts.Render.Cluster, opts, earlier.former))
	if opts.ReuseValues {
		if err := earlier.reuseValues(ctx, &opts.Render); err != nil {
			return nil, err
		}
	}
	opts.Render.Decrypted = slices.Compact(slices.Sorted(slices.Values(opts.Render.Decrypted)))
	p := preparation{Options: opts, chart: from}
	deciding := opts.Render
	deciding.SkipSchema, deciding.FetchSchemas = false, false // These change no object.
	input, err := from.InputDigest(deciding)
	if err != nil {
		return nil, err
	}
	p.input = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(input+"\n"+opts.ProcessKey)))

	r, err := p.reuseAny(ctx, earlier)
	if r == nil && err == nil {
		r, err = p.render(ctx, earlier.next, earlier.installed)
	}
	if err != nil {
		return nil, err
	}
	if earlier.inHelm {
		if r.dropped, err = earlier.dropped(ctx, c, r); err != nil {
			return nil, err
		}
	}
	r.set, r.setNamespace, r.InHelm, r.Warnings = opts.Set, opts.SetNamespace, earlier.inHelm, append(r.Warnings, earlier.warnings...)
	r.source = apply.Source{Chart: from.Name(), Version: from.Version(), Release: opts.release(), Values: opts.Render.Values}
	// Also with the same objects, an export or a reuse of the values must not find an earlier chart's detail.
	if newest := earlier.known[earlier.next-1]; newest != nil && newest.detail.isOutdatedBy(r) {
		r.source.Outdates = newest.Number
	}
	r.source.Detail, err = json.Marshal(r.detail)
	return r, err
}

// preparation is a chart with options that are complete.
type preparation struct {
	Options
	chart *chart.Chart
	input string
}

// as returns the options for rendering a revision.
func (p preparation) as(number int, upgrade bool) chart.Options {
	opts := p.Render
	opts.Revision, opts.Upgrade = number, upgrade
	return opts
}

// reuseAny returns nil if no revision can be used again.
func (p preparation) reuseAny(ctx context.Context, earlier *past) (*Release, error) {
	for _, candidate := range earlier.candidates {
		if candidate.Source.Chart != p.chart.Name() || candidate.Source.Version != p.chart.Version() {
			continue
		}
		stored, err := earlier.readIfKept(ctx, candidate)
		if err != nil {
			return nil, err
		}
		var r *Release
		if stored != nil && stored.detail.Imported != nil {
			r, err = p.reuseImported(ctx, stored)
		} else if stored != nil {
			r, err = p.reuse(ctx, stored)
		}
		if r != nil || err != nil {
			return r, err
		}
	}
	return nil, nil
}

func (p preparation) reuse(ctx context.Context, stored *revision) (*Release, error) {
	d := stored.detail
	if d.Input != p.input {
		return nil, nil
	}
	same, err := d.Seen.Holds(ctx, p.Render.Cluster)
	if err == nil && !same {
		same = slices.Contains(d.Fingerprints, fingerprint(ctx, p.chart, p.as(d.Revision, d.Upgrade)))
	}
	if !same {
		return nil, err
	}
	r := &Release{Objects: stored.objects, Notes: d.Notes, Reused: true, detail: d}
	if d.Upgrade && len(p.Render.Empty) > 0 {
		r.Objects, err = manifest.Loader{}.Load(ctx, r.Objects, emptyFiles(p.Render.Empty))
	}
	return r, err
}

// emptyFiles makes stored objects remember the files of values that were empty, as rendered ones do.
type emptyFiles []string

func (names emptyFiles) Render(context.Context) (manifest.Rendering, error) {
	return manifest.Rendering{Empty: names}, nil
}

func (p preparation) render(ctx context.Context, number int, upgrade bool) (*Release, error) {
	opts := p.as(number, upgrade)
	result, err := p.chart.Render(ctx, opts)
	if err != nil {
		return nil, err
	}
	metadata, _ := p.chart.File("Chart.yaml")  // A chart has one,
	defaults, _ := p.chart.File("values.yaml") // and need not have this.
	r := &Release{Notes: result.Notes, detail: detail{
		Format: detailFormat, Release: opts.Release, Namespace: opts.Namespace, Revision: number, Upgrade: upgrade,
		Notes: result.Notes, Metadata: string(metadata), Defaults: string(defaults), Input: p.input, Seen: result.Seen, Decrypted: opts.Decrypted,
	}}
	for _, warning := range result.Warnings {
		r.Warnings = append(r.Warnings, warning.String())
	}
	for _, o := range result.Objects {
		if id := idOf(o); result.InCRDs(id.Group, id.Kind, id.Name) {
			r.detail.CRDs = append(r.detail.CRDs, id)
		}
	}
	if r.detail.Values, err = chart.EncodeValues(opts.Values); err != nil {
		return nil, err
	}
	seen := result.Seen
	switch {
	case len(seen.Lookups)+len(seen.APIVersions) == 0 && !seen.AllAPIVersions && !seen.KubeVersion:
	case p.chart.MayUseChance(opts.Values):
		r.detail.Fingerprints = []string{fingerprint(ctx, p.chart, opts)}
	default:
		r.detail.Fingerprints = []string{hashOf(result.Objects)}
	}
	if r.Objects, err = p.process(result); err != nil {
		return nil, err
	}
	r.detail.noteStringData(r.Objects)
	if len(seen.Lookups) > 0 && opts.Cluster.Lookup != nil {
		opts.Cluster = afterApplying(opts.Cluster, r.Objects, r.detail)
		r.detail.Fingerprints = append(r.detail.Fingerprints, fingerprint(ctx, p.chart, opts))
	}
	r.detail.Fingerprints = slices.DeleteFunc(slices.Compact(r.detail.Fingerprints), func(text string) bool { return text == "" })
	return r, ctx.Err()
}

func (p preparation) process(result *chart.Result) (objects []manifest.Object, err error) {
	var rest []manifest.Object
	for _, o := range result.Objects {
		if id := idOf(o); p.Process == nil || p.LeaveCRDs && result.InCRDs(id.Group, id.Kind, id.Name) {
			objects = append(objects, o)
		} else {
			rest = append(rest, o)
		}
	}
	if p.Process != nil {
		rest, err = p.Process(rest)
		objects = append(objects, rest...)
	}
	if p.SetNamespace != p.Render.Namespace {
		place(objects, p.Render.Namespace)
	}
	return objects, err
}

// place gives the objects the release's namespace, since a run would give them the set's. It ignores that of a cluster-scoped object.
func place(objects []manifest.Object, namespace string) {
	for _, o := range objects {
		o.SetNamespace(cmp.Or(o.GetNamespace(), namespace))
	}
}
