package apps

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// PlanOptions say how to compare with a cluster.
type PlanOptions struct {
	// Apply is the base of each application's options.
	Apply apply.Options
	// Names are as for [Walk].
	Names []string
	// Synced are the applications that a sync has deployed. Those that the repository no longer has are shown as removed.
	Synced []Synced
}

// Synced is an application as a sync remembers it.
type Synced struct {
	ID
	Set string
	// Parent is zero for a child of the entry.
	Parent          ID
	DeleteOnRemoval bool
}

// Plan compares each application with the cluster of env, by a dry run with its account, and writes nothing.
//
// The cluster may be one that Flux or Argo CD runs. The labels, annotations and field managers with which they mark an object are
// then neither a difference nor a conflict, and an object that they would prune is shown as pruned.
func Plan(ctx context.Context, entry *Application, env Env, options PlanOptions) ([]Difference, error) {
	if env.Client == nil {
		return nil, errors.New("a plan needs a cluster")
	}
	p := &planning{base: options.Apply, states: map[ID]*state{}, client: env.Client, namespaces: map[string]manifest.Object{}, crds: map[schema.GroupKind]manifest.Object{},
		accounts: map[Account]bool{}, objects: map[apply.ID]bool{}, apps: map[ID]bool{}}
	env.Client, env.TakeOver = p.clientFor, true
	holders := map[[2]string]ID{}
	for _, synced := range options.Synced {
		holders[[2]string{synced.Namespace, synced.Set}] = synced.ID
	}
	env.HolderOf = func(namespace, set string) (ID, bool) {
		id, ok := holders[[2]string{namespace, set}]
		return id, ok
	}
	var all []Difference
	failed := map[int]*Expansion{}
	for e, err := range Walk(ctx, entry, env, options.Names...) {
		d := Difference{Application: e.Application, Err: err}
		p.states[e.Application.ID] = &state{app: e.Application, err: err, prunes: e.ApplyOptions(p.base).Prune}
		if p.apps[e.Application.ID] = true; err == nil {
			if d = p.plan(ctx, e); d.Err != nil {
				failed[len(all)] = e
			}
		}
		for _, child := range e.Children {
			p.apps[child.ID] = true
		}
		all = append(all, d)
	}
	for i := range all {
		// What it lacked may be a namespace or a CRD of a later application.
		if e := failed[i]; e != nil && len(p.namespaces)+len(p.crds) > 0 {
			all[i] = p.plan(ctx, e)
		}
	}
	all = append(all, p.leftTheSync(ctx, entry, options)...)
	left, err := p.leftBehind(ctx)
	all = append(all, left...)
	for i := range all {
		all[i].Changes = slices.DeleteFunc(all[i].Changes, func(c apply.Change) bool { return c.Action == apply.Pruned && p.objects[c.ID] })
		all[i].keepOutliving()
	}
	return all, errors.Join(err, context.Cause(ctx))
}

type planning struct {
	base   apply.Options
	client func(Account) (*thole.Client, error)
	// namespaces, crds and accounts are those that applications would create, with the caller's own rights in the case of accounts.
	namespaces map[string]manifest.Object
	crds       map[schema.GroupKind]manifest.Object
	accounts   map[Account]bool
	// objects and apps are all that the repository has.
	objects map[apply.ID]bool
	apps    map[ID]bool
	states  map[ID]*state
	// dropped are the applications that Flux or Argo CD has deployed for one that prunes.
	dropped []deployed
}

// clientFor stands in for an account that does not exist yet, and so has no rights to try.
func (p *planning) clientFor(account Account) (*thole.Client, error) {
	if p.accounts[account] {
		account = Account{}
	}
	return p.client(account)
}

func (p *planning) plan(ctx context.Context, e *Expansion) Difference {
	app := e.Application
	d := Difference{Application: app, Incomplete: e.Incomplete}
	c, err := p.clientFor(app.Account)
	if err != nil {
		d.Err = err
		return d
	}
	options := e.ApplyOptions(p.base)
	options.Force, options.TakeOver, options.RollbackOnFailure = apply.ForceAlways, slices.Concat(options.TakeOver, app.Managers()), false
	if app.Set == "" {
		options.Namespace, options.Prune = "", false
	}
	borrowed, created, err := p.prerequisites(ctx, c, e)
	if d.Changes = created; err != nil {
		d.Err = err
		return d
	}
	plan, err := apply.NewPlan(ctx, c, slices.Concat(borrowed, e.Objects), options)
	if d.Err = err; plan == nil {
		return d
	}
	theirs := slices.ContainsFunc(plan.Changes, func(c apply.Change) bool { return strings.Contains(c.Note, takenOver) })
	for _, change := range plan.Changes {
		if slices.ContainsFunc(borrowed, func(o manifest.Object) bool { return objectID(o) == change.ID }) {
			continue
		}
		if change.Action != apply.Pruned && change.Action != apply.Kept {
			p.objects[change.ID] = true
		}
		if options.DryRun == apply.DryRunClient && withoutDefaults(change, app) && !slices.Contains(d.Incomplete, mayBeDefaults) {
			d.Incomplete = append(d.Incomplete, mayBeDefaults)
		}
		if change = withoutMarks(change, app); change.Action == apply.Unchanged {
			d.Unchanged++
		} else {
			d.Changes = append(d.Changes, change)
		}
	}
	if theirs {
		d.Changes = withoutHooks(e, d.Changes)
	}
	p.noteCreated(e, d.Changes)
	if options.Prune && d.Err == nil {
		var more []apply.Change
		more, d.Err = p.prunedByItsTool(ctx, e)
		d.Changes = append(d.Changes, slices.DeleteFunc(more, func(c apply.Change) bool {
			return slices.ContainsFunc(plan.Changes, func(planned apply.Change) bool { return planned.ID == c.ID })
		})...)
	}
	return d
}

// prerequisites returns the Namespaces and CRDs that a dry run has to be told of, and the creation of a target namespace if that is due.
func (p *planning) prerequisites(ctx context.Context, c *thole.Client, e *Expansion) (borrowed []manifest.Object, created []apply.Change, err error) {
	app := e.Application
	own := map[apply.ID]bool{}
	for _, o := range e.Objects {
		own[objectID(o)] = true
	}
	if _, planned := p.namespaces[app.TargetNamespace]; app.CreateNamespace && !planned && !own[apply.ID{Kind: builtin.Namespace.Kind, Name: app.TargetNamespace}] {
		switch _, err := thole.For[corev1.Namespace](c).Get(ctx, app.TargetNamespace); {
		case apierrors.IsNotFound(err):
			namespace := manifest.Object{Unstructured: &unstructured.Unstructured{}}
			namespace.SetGroupVersionKind(builtin.Namespace.WithVersion("v1"))
			namespace.SetName(app.TargetNamespace)
			namespace.SetLabels(app.NamespaceLabels)
			namespace.SetAnnotations(app.NamespaceAnnotations)
			p.namespaces[app.TargetNamespace], created = namespace, []apply.Change{apply.Compare(manifest.Object{}, namespace)}
		case err != nil && !apierrors.IsForbidden(err):
			return nil, nil, err
		}
	}
	for _, o := range e.Objects {
		for _, needed := range []manifest.Object{p.namespaces[app.Namespace], p.namespaces[o.GetNamespace()], p.crds[o.GroupVersionKind().GroupKind()]} {
			if needed.Unstructured != nil && !own[objectID(needed)] {
				own[objectID(needed)], borrowed = true, append(borrowed, needed)
			}
		}
	}
	return borrowed, created, nil
}

func (p *planning) noteCreated(e *Expansion, changes []apply.Change) {
	account := e.Application.Account
	for _, c := range changes {
		if c.Action != apply.Created || c.After == nil {
			continue
		}
		switch o := (manifest.Object{Unstructured: c.After}); c.GroupKind() {
		case builtin.Namespace:
			p.namespaces[c.Name] = o
		case builtin.CRD:
			p.crds[schema.GroupKind{Group: nested.Text(o.Object, "spec", "group"), Kind: nested.Text(o.Object, "spec", "names", "kind")}] = o
		case builtin.ServiceAccount:
			p.accounts[Account{c.Namespace, c.Name}] = account.Name == "" || p.accounts[account]
		}
	}
}
