package apply

import (
	"context"
	"fmt"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/yamltext"
	"github.com/thole-dev/thole/manifest"
)

// Plan is what a run would do, with each changed object before and after.
type Plan struct {
	Result

	opts  Options
	start starter
	// dryRun returns the run that has made the plan. It is a function so that printing a Plan does not reach its objects.
	dryRun   func() *run
	approved map[types.UID]bool
}

// starter makes a run that may delete only the approved objects, unless that is nil, and carries it out.
type starter func(ctx context.Context, opts Options, approved map[types.UID]bool) (*run, *Result, error)

// NewPlan works out a run by the server's dry run, and writes nothing. With
// [DryRunClient] in the options it only reads. An object that would fail is in
// the plan as Failed, and in the error; the plan is nil only as a result of
// [Run] would be. It keeps the objects, which must not change before [Plan.Run].
func NewPlan(ctx context.Context, c *thole.Client, objects []manifest.Object, opts Options) (*Plan, error) {
	return newPlan(ctx, opts, func(ctx context.Context, opts Options, approved map[types.UID]bool) (*run, *Result, error) {
		r, err := newRun(c, opts)
		if err != nil {
			return nil, nil, err
		}
		r.settings.Approved = approved
		result, err := r.apply(ctx, objects)
		return r, result, err
	})
}

func newPlan(ctx context.Context, opts Options, start starter) (*Plan, error) {
	dry := opts
	dry.DryRun, dry.Progress = max(opts.DryRun, DryRunServer), nil
	r, result, err := start(ctx, dry, nil)
	if result == nil {
		return nil, err
	}
	if err == nil {
		err = r.showLaterHooks(ctx, result)
	}
	p := &Plan{Result: *result, opts: opts, start: start, dryRun: func() *run { return r }, approved: map[types.UID]bool{}}
	for i := range p.Changes {
		if action := p.Changes[i].Action; action == Recreated || action == Pruned || action == Deleted {
			p.approved[p.Changes[i].UID] = true
		}
	}
	return p, err
}

// Run carries the plan out, and calls the options' Progress. It looks at the
// cluster again, so it repairs what has changed since, but it deletes or
// recreates no object other than the very ones that the plan showed.
func (p *Plan) Run(ctx context.Context) (*Result, error) {
	opts := p.opts
	opts.DryRun = DryRunNone
	_, result, err := p.start(ctx, opts, p.approved)
	return result, err
}

// Diff returns the hunks of a unified diff from Before to After, as YAML and
// without file headers. It is empty if they are the same.
func (c *Change) Diff() string {
	text := string(diff.Diff("", asYAML(c.Before), "", asYAML(c.After)))
	if _, hunks, found := strings.Cut(text, "\n@@"); found {
		return "@@" + hunks
	}
	return ""
}

func asYAML(u *unstructured.Unstructured) []byte {
	if u == nil {
		return nil
	}
	text, err := yamltext.Marshal(u.Object)
	if err != nil {
		return fmt.Appendf(nil, "# cannot be shown: %v\n", err)
	}
	return text
}
