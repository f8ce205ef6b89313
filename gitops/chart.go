package gitops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
)

// Chart is a [Source] that makes the set a release of a Helm chart. Each fetch reads the chart and its
// values again, so a range of versions follows its repository. The chart is rendered only when they have changed, or
// what it has looked up in the cluster, so its random values stay. Its fields must not change once it is in use.
type Chart struct {
	// Client is the sync's own. The chart's lookups have its rights.
	Client *thole.Client
	Source chart.Source
	Loader chart.Loader
	// Values are not read from standard input.
	Values chart.Values
	// Git, if set, has the paths in Source and Values, which cannot lead outside its commit. Its own Path is not used.
	Git *Git
	// Release must name the sync's set in Render.Release. Its Render.Values and Render.Cluster are filled in by each fetch.
	Release release.Options
	// Prepared, if set, is told of each new revision, for its warnings and notes.
	Prepared func(*release.Release)

	mu sync.Mutex
	// last is what the last fetch gave, and seen all that it asked of the cluster.
	last  Revision
	input chartInput
	seen  chart.Seen
}

// chartInput is a chart with its values.
type chartInput struct {
	chart          *chart.Chart
	options        chart.Options
	digest, commit string
}

// String returns the chart and the range of versions, without credentials.
func (c *Chart) String() string {
	text := strings.TrimSpace("chart " + c.Source.String() + " " + c.Source.Version)
	if c.Git != nil {
		text += " in " + c.Git.String()
	}
	return text
}

// Fetch writes nothing. A revision's ID is the chart's version and a digest of what its objects were made from.
func (c *Chart) Fetch(ctx context.Context, _ string) (Revision, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	input, err := c.readWhenStill(ctx)
	if err != nil {
		return Revision{}, err
	}
	if err := c.Client.ReloadKinds(ctx); err != nil {
		return Revision{}, err
	}
	cluster, err := chart.ClusterOf(ctx, c.Client)
	if err != nil {
		return Revision{}, err
	}
	if input.digest == c.input.digest {
		if same, err := c.seen.Holds(ctx, cluster); same || err != nil {
			c.input = input
			return c.last, err
		}
	}
	recording, seen := cluster.Recording()
	opts := c.Release
	opts.Render = input.options
	opts.Render.Cluster = recording
	r, err := release.Prepare(ctx, c.Client, input.chart, opts)
	if err != nil {
		return Revision{}, err
	}
	// The detail tells one rendering from another, and is the same when a stored revision is used again.
	var stored apply.Options
	r.Configure(&stored)
	id := fmt.Sprintf("%s@%.6x", input.chart.Version(), sha256.Sum256(append([]byte(input.digest), stored.Source.Detail...)))
	if id != c.last.ID && c.Prepared != nil {
		c.Prepared(r)
	}
	c.last, c.input, c.seen = Revision{ID: id, Objects: r.Objects, release: &chartRelease{*r, opts}}, input, seen()
	return c.last, nil
}

// chartRelease is what a revision of a chart has besides its objects.
type chartRelease struct {
	release.Release
	options release.Options
}

// configure completes the options of a run, and first imports the release if it is still Helm's. It does nothing for nil.
func (r *chartRelease) configure(ctx context.Context, c *thole.Client, opts *apply.Options) error {
	if r == nil {
		return nil
	}
	set, namespace := opts.Set, cmp.Or(opts.Namespace, c.Namespace())
	if r.Configure(opts); opts.Set != set || opts.Namespace != namespace {
		return fmt.Errorf("the chart is for the set %s in %s, but the sync for %s in %s", opts.Set, opts.Namespace, set, namespace)
	}
	if !r.InHelm {
		return nil
	}
	_, err := release.Import(ctx, c, r.options.Render.Release, release.MoveOptions{
		Namespace: cmp.Or(r.options.HelmNamespace, r.options.Render.Namespace), Set: set, SetNamespace: namespace, FieldManager: opts.FieldManager,
	})
	if errors.Is(err, release.ErrNoRelease) {
		return nil
	}
	return err
}

// readWhenStill takes a change only when it has stood still for a moment, since files are not written at once.
func (c *Chart) readWhenStill(ctx context.Context) (chartInput, error) {
	const pause, attempts = 200 * time.Millisecond, 25
	before := c.input.digest
	for range attempts {
		input, err := c.readFromGit(ctx)
		if err != nil || input.digest == before || c.Git != nil {
			return input, err
		}
		before = input.digest
		if err := conn.Sleep(ctx, pause); err != nil {
			return chartInput{}, err
		}
	}
	return chartInput{}, fmt.Errorf("%s keeps changing", c)
}

func (c *Chart) readFromGit(ctx context.Context) (chartInput, error) {
	if c.Git == nil {
		return c.read(ctx, c.Source.FS, c.Values.FS)
	}
	// What comes from elsewhere may have changed, though the commit has not.
	have := c.input.commit
	if c.Source.Repository != "" || slices.ContainsFunc(append([]string{c.Source.Chart}, c.Values.Files...), func(name string) bool { return strings.Contains(name, "://") }) {
		have = ""
	}
	commit, err := c.Git.remote().Fetch(ctx, c.Git.Ref, have)
	if err != nil {
		return chartInput{}, err
	}
	input := c.input
	if commit.Files != nil {
		input, err = c.read(ctx, commit.Files, commit.Files)
	}
	input.commit = commit.ID
	return input, errors.Join(err, commit.Close())
}

func (c *Chart) read(ctx context.Context, chartFiles, valuesFiles fs.FS) (input chartInput, err error) {
	source, values := c.Source, c.Values
	if source.FS, values.FS = chartFiles, valuesFiles; slices.Contains(values.Files, "-") {
		return input, errors.New("values are read again and again, so they cannot come from standard input")
	}
	input.options = c.Release.Render
	input.options.Namespace = cmp.Or(input.options.Namespace, c.Client.Namespace())
	if err := values.Into(ctx, &input.options); err != nil {
		return input, err
	}
	if input.chart, err = c.Loader.Load(ctx, source); err != nil {
		return input, err
	}
	input.digest, err = input.chart.InputDigest(input.options)
	// A file that is emptied, or that gets a comment, changes what may be pruned.
	input.digest += strings.Join(input.options.Empty, "\n")
	return input, err
}
