package apps

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/manifest/kustomize"
)

const helmHook = "helm.sh/hook"

// localChart loads a chart from a source's files. Its dependencies may still have to be fetched.
func (x *expanding) localChart(ctx context.Context, fsys fs.FS, name string) (*chart.Chart, error) {
	return x.loadChart(ctx, chart.Source{FS: fsys, Chart: name})
}

// chartFolder returns an artifact's only folder if that is a chart, as in a chart's archive, and else its root.
func chartFolder(fsys fs.FS) string {
	entries, _ := fs.ReadDir(fsys, ".") // Reading the root reports the fault.
	if len(entries) == 1 {
		if _, err := fs.Stat(fsys, entries[0].Name()+"/Chart.yaml"); err == nil {
			return entries[0].Name()
		}
	}
	return "."
}

// helmCharts says how to get the charts that a kustomization names.
func (x *expanding) helmCharts() *kustomize.Charts {
	return &kustomize.Charts{Load: x.loadChart, KubeVersion: x.env.KubeVersion, APIVersions: x.env.APIVersions}
}

func (x *expanding) loadChart(ctx context.Context, source chart.Source) (*chart.Chart, error) {
	x.hasChart = true
	c, err := chart.Loader{Offline: x.env.Fetch == nil, Isolated: x.restricted(), Mirror: x.mappedChart}.Load(ctx, source)
	if errors.Is(err, chart.ErrOffline) {
		return nil, notExpanded{err}
	}
	return c, err
}

// mappedChart finds a chart that a Chart.yaml or a kustomization names, if a folder stands for its repository.
func (x *expanding) mappedChart(source chart.Source) (chart.Source, error) {
	r := Remote{Kind: RemoteChart, URL: source.Repository, Chart: source.Chart, Semver: source.Version}
	artifact, mapped := x.atHand(r)
	if !mapped {
		return source, nil
	}
	return chartIn(artifact.Files, r)
}

// chartOf returns a remote's chart.
func (x *expanding) chartOf(ctx context.Context, artifact Artifact, r Remote) (*chart.Chart, error) {
	if artifact.Chart != nil {
		return artifact.Chart, nil
	}
	source, err := chartIn(artifact.Files, r)
	if err != nil {
		return nil, err
	}
	return x.loadChart(ctx, source)
}

// chartIn looks in a folder that stands for a repository. That has the chart as NAME or NAME-VERSION.tgz, or is the chart itself.
func chartIn(fsys fs.FS, r Remote) (chart.Source, error) {
	for _, name := range []string{r.Chart + "-" + r.Semver + ".tgz", r.Chart + "/Chart.yaml", "./Chart.yaml", newestPacked(fsys, r)} {
		if _, err := fs.Stat(fsys, path.Clean(name)); err == nil && name != "" {
			return chart.Source{FS: fsys, Chart: strings.TrimSuffix(name, "/Chart.yaml")}, nil
		}
	}
	return chart.Source{}, fmt.Errorf("the folder that stands for %s has no such chart", r)
}

// newestPacked returns the file NAME-VERSION.tgz with the highest version in the remote's range, or "".
func newestPacked(fsys fs.FS, r Remote) (file string) {
	wanted, err := semver.NewConstraint(cmp.Or(r.Semver, "*"))
	if err != nil {
		return ""
	}
	entries, _ := fs.ReadDir(fsys, ".") // The caller reports that there is no chart.
	var newest *semver.Version
	for _, entry := range entries {
		rest, named := strings.CutPrefix(entry.Name(), r.Chart+"-")
		rest, packed := strings.CutSuffix(rest, ".tgz")
		if version, err := semver.NewVersion(rest); named && packed && err == nil && wanted.Check(version) && (newest == nil || version.GreaterThan(newest)) {
			newest, file = version, entry.Name()
		}
	}
	return file
}

// render renders a chart with no regard to what has been deployed. The key changes whenever what is then done to its objects does.
func (x *expanding) render(ctx context.Context, c *chart.Chart, options chart.Options, key string) (*chart.Result, error) {
	keys := x.ownKeys()
	options.Decrypter, options.Decrypted, x.hasChart = keys, x.secrets, true
	input, err := c.InputDigest(options)
	if err != nil {
		return nil, err
	}
	result, err := c.Render(ctx, options)
	if err := x.settle(keys, err); err != nil {
		return nil, err
	}
	x.charts = append(x.charts, digest([]byte(input), []byte(key), []byte(result.Seen.Digest)))
	return result, nil
}

// reuseStored takes the objects of the set's newest revision if that had the same input, so that what
// an Argo CD application's charts make up at random is no change. It is called once the declarations have been taken out.
func (x *expanding) reuseStored(ctx context.Context) error {
	if x.preview() || x.app.Kind != KindApplication || len(x.charts) == 0 {
		return nil
	}
	input := fmt.Appendf(nil, "%q", digest(fmt.Append(nil, x.charts, x.app.TargetNamespace)))
	x.addOption(func(o *apply.Options) { o.Source.Detail = input })
	c, err := x.client(x.Application.Account)
	if err != nil {
		return err
	}
	// Under a hold, the input must still be seen to be the one that was rolled back from.
	set, err := apply.ReadSet(ctx, c, x.Application.Namespace, x.Application.Set)
	number := 0
	if err == nil && set.Hold != nil {
		number = set.Hold.From
	}
	if err == nil {
		var revision apply.Revision
		var objects []manifest.Object
		if revision, objects, err = apply.ReadRevision(ctx, c, x.Application.Namespace, x.Application.Set, number); err == nil && bytes.Equal(revision.Source.Detail, input) {
			x.Objects = objects
		}
	}
	if errors.Is(err, apply.ErrNoSet) || errors.Is(err, apply.ErrNoRevision) || errors.Is(err, apply.ErrNotStored) || conn.Denied(err) {
		return nil
	}
	return err
}

// cluster returns what a chart is to see. It looks things up with the application's account.
func (x *expanding) cluster(ctx context.Context) (chart.Cluster, error) {
	if x.preview() {
		return chart.Cluster{KubeVersion: x.env.KubeVersion, APIVersions: x.env.APIVersions}, nil
	}
	c, err := x.client(x.Application.Account)
	if err != nil {
		return chart.Cluster{}, err
	}
	cluster, err := chart.ClusterOf(ctx, c)
	lookup := cluster.Lookup
	cluster.Lookup = func(ctx context.Context, what chart.Lookup) (map[string]any, error) {
		if what.Kind == kindSecret && what.Namespace != x.app.Namespace && (what.Namespace == "" || what.Namespace != x.app.TargetNamespace) {
			return nil, fmt.Errorf("an application may look up Secrets only in its own namespace and in its target namespace, not in %q", what.Namespace)
		}
		return lookup(ctx, what)
	}
	return cluster, err
}

// entryChart renders an entry that is a chart of applications, with its own values.
func (x *expanding) entryChart(ctx context.Context, fsys fs.FS, dir string) ([]manifest.Object, error) {
	c, err := x.localChart(ctx, fsys, dir)
	if err != nil {
		return nil, err
	}
	options := chart.Options{Release: x.app.Name, Namespace: x.app.Namespace}
	if options.Cluster, err = x.cluster(ctx); err != nil {
		return nil, err
	}
	result, err := x.render(ctx, c, options, "")
	if err != nil {
		return nil, err
	}
	return result.Objects, nil
}
