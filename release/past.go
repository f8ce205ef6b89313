package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest/chart"
)

// past is what a release has been so far, by the set's history or else by Helm's.
type past struct {
	// next is the number of a new revision, and installed whether that would be an upgrade.
	next      int
	installed bool
	inHelm    bool
	// former is the set, as NAMESPACE/NAME, if the past is that of another than the release's.
	former string
	// deployedUnseen is set if something has been deployed of which there is no history.
	deployedUnseen bool
	// current is the last revision that was deployed, or else the newest. It is nil before the first.
	current *apply.Revision
	// candidates may be used again, the newest first.
	candidates []apply.Revision
	warnings   []string

	fetch func(context.Context, apply.Revision) (*revision, error)
	known map[int]*revision
}

func readPast(ctx context.Context, c *thole.Client, opts Options) (*past, error) {
	set, err := apply.ReadSet(ctx, c, opts.SetNamespace, opts.Set)
	switch {
	case err != nil && !errors.Is(err, apply.ErrNoSet):
		return nil, err
	case err == nil && set.Newest != nil:
		return pastOf(ctx, c, set, opts)
	}
	namespace := cmp.Or(opts.HelmNamespace, opts.Render.Namespace)
	records, err := readRecords(ctx, c, namespace, opts.Render.Release)
	switch {
	case err != nil && (opts.FromHelm || !conn.Denied(err)):
		return nil, err
	case !isLive(records):
		return &past{next: 1, deployedUnseen: set != nil && len(set.Kinds) > 0}, nil
	case !opts.FromHelm:
		return nil, fmt.Errorf("%s in %s: %w", opts.Render.Release, namespace, ErrInHelm)
	}
	var revisions []apply.Revision
	for _, r := range records {
		revisions = append(revisions, r.summary())
	}
	p := newPast(revisions, nil)
	p.next, p.inHelm = records[len(records)-1].Version+1, true
	p.fetch = func(ctx context.Context, of apply.Revision) (*revision, error) {
		return records[slices.IndexFunc(records, func(r *record) bool { return r.Version == of.Number })].revision(ctx, c)
	}
	return p, nil
}

// pastOf is for a set that has a revision.
func pastOf(ctx context.Context, c *thole.Client, set *apply.Set, opts Options) (*past, error) {
	p := newPast(set.Revisions, set.Hold)
	p.fetch = func(ctx context.Context, of apply.Revision) (*revision, error) { return readRevision(ctx, c, set, of) }
	// Without a history, only the newest revision is known.
	p.installed = p.installed || set.Newest.Outcome == apply.Deployed || p.current == nil && set.Newest.Number > 1
	p.next, p.deployedUnseen = set.Newest.Number+1, p.current == nil
	if last := cmp.Or(p.current, set.Newest).Source.Release; last != "" && last != opts.release() {
		p.installed = false
	} else if !p.installed && p.current != nil {
		// A set that has taken over from a former one begins with an upgrade.
		stored, err := p.read(ctx, *p.current)
		if err != nil && !isLost(err) {
			return p, err
		}
		p.installed = stored != nil && stored.detail.Upgrade
	}
	return p, nil
}

// newPast takes for candidates the revisions since the last that was deployed, and that one. If the set
// has been rolled back, the one that it came from is among them: a sync tells by its objects that the source has not moved on.
func newPast(revisions []apply.Revision, hold *apply.Hold) *past {
	p := &past{known: map[int]*revision{}}
	for i, r := range slices.Backward(revisions) {
		if !p.installed || hold != nil && r.Number == hold.From {
			p.candidates = append(p.candidates, r)
		}
		if p.current == nil || !p.installed && r.Outcome == apply.Deployed {
			p.current, p.installed = &revisions[i], r.Outcome == apply.Deployed
		}
	}
	return p
}

func (p *past) read(ctx context.Context, of apply.Revision) (r *revision, err error) {
	if r = p.known[of.Number]; r == nil {
		r, err = p.fetch(ctx, of)
		p.known[of.Number] = r
	}
	return r, err
}

// isLost reports that a revision cannot be had, and that trying again would not help.
func isLost(err error) bool {
	return errors.Is(err, apply.ErrNotStored) || errors.Is(err, apply.ErrNoRevision) || errors.Is(err, errNoChart) || conn.Denied(err)
}

// readIfKept returns nil for a revision that is lost. Any other failure is an error, since rendering anew could change a password.
func (p *past) readIfKept(ctx context.Context, of apply.Revision) (*revision, error) {
	r, err := p.read(ctx, of)
	if !isLost(err) {
		return r, err
	}
	if !errors.Is(err, errNoChart) {
		p.warnings = append(p.warnings, fmt.Sprintf("the chart is rendered anew, with new random values if it has any: %v", err))
	}
	return r, nil
}

// reuseValues puts the values on top of those of the current revision. Those that had been decrypted stay so.
func (p *past) reuseValues(ctx context.Context, opts *chart.Options) error {
	if p.deployedUnseen {
		return fmt.Errorf("%w: the set has no history", ErrNoValues)
	} else if p.current == nil {
		return nil
	}
	current, err := p.read(ctx, *p.current)
	if isLost(err) {
		return fmt.Errorf("%w: %w", ErrNoValues, err)
	} else if err != nil {
		return err
	}
	stored, err := chart.DecodeValues(current.detail.Values)
	opts.Values = chart.MergeValues(stored, opts.Values)
	opts.Decrypted = slices.Concat(opts.Decrypted, decrypted.Within(opts.Values, current.detail.Decrypted))
	return err
}
