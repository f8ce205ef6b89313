package apps

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// deployed is an object that Flux or Argo CD lists in the status of an application.
type deployed struct {
	apply.ID
	version string
	by      *Application
}

// inventoryOf reads the status of a declaration in the cluster.
func inventoryOf(app *Application, live *unstructured.Unstructured) (all []deployed) {
	for _, entry := range nested.Maps(live.Object, "status", "inventory", "entries") {
		// Flux writes NAMESPACE_NAME_GROUP_KIND, with two underscores for a colon in the name.
		if parts := strings.Split(nested.Text(entry, "id"), "_"); len(parts) >= 4 {
			n := len(parts)
			name := strings.ReplaceAll(strings.Join(parts[1:n-2], "_"), "__", ":")
			all = append(all, deployed{apply.ID{Group: parts[n-2], Kind: parts[n-1], Namespace: parts[0], Name: name}, nested.Text(entry, "v"), app})
		}
	}
	for _, entry := range nested.Maps(live.Object, "status", "resources") {
		if text := func(key string) string { return nested.Text(entry, key) }; entry["hook"] != true {
			all = append(all, deployed{apply.ID{Group: text("group"), Kind: text("kind"), Namespace: text("namespace"), Name: text("name")}, text("version"), app})
		}
	}
	return all
}

// get returns the zero Object for one that is not there, or that the caller may not read.
func (p *planning) get(ctx context.Context, kind schema.GroupVersionKind, namespace, name string) (manifest.Object, error) {
	c, err := p.client(Account{})
	if err != nil {
		return manifest.Object{}, err
	}
	live, err := thole.ForGVK[unstructured.Unstructured](c, kind).In(namespace).Get(ctx, name)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || meta.IsNoMatchError(err) {
		return manifest.Object{}, nil
	}
	return manifest.Object{Unstructured: live}, err
}

func (p *planning) liveDeclaration(ctx context.Context, id ID) (manifest.Object, error) {
	kind := declaredKinds[id.Kind]
	return p.get(ctx, schema.GroupVersionKind{Group: kind.group, Version: kind.version, Kind: id.Kind}, id.Namespace, id.Name)
}

// prunedByItsTool returns the prunings of what Flux or Argo CD has deployed for an application, and the repository no longer has.
func (p *planning) prunedByItsTool(ctx context.Context, e *Expansion) ([]apply.Change, error) {
	id := e.Application.ID
	if id.Kind == KindEntry {
		if id = e.alias; id.Kind == "" {
			return nil, nil
		}
		p.apps[id] = true
	}
	live, err := p.liveDeclaration(ctx, id)
	if err != nil || live.Unstructured == nil {
		return nil, err
	}
	return p.prunings(ctx, inventoryOf(e.Application, live.Unstructured))
}

func (p *planning) prunings(ctx context.Context, inventory []deployed) (changes []apply.Change, err error) {
	for _, d := range inventory {
		kind := d.GroupKind().WithVersion(d.version)
		if declared, is := declaredKindOf(kind); is || p.objects[d.ID] {
			if is && declared.isApplication {
				p.dropped = append(p.dropped, d)
			}
			continue
		}
		live, err := p.get(ctx, kind, d.Namespace, d.Name)
		if err != nil {
			return nil, err
		}
		if live.Unstructured == nil {
			continue
		}
		// Loading it takes out what the server has added.
		objects, err := manifest.Loader{}.Load(ctx, live)
		if err != nil {
			return nil, err
		}
		changes = append(changes, apply.Compare(objects[0], manifest.Object{}))
	}
	return changes, nil
}

// leftBehind returns the applications that the cluster has and the repository does not, with what would go with them.
func (p *planning) leftBehind(ctx context.Context) (all []Difference, err error) {
	for len(p.dropped) > 0 {
		d := p.dropped[0]
		id := ID{d.Kind, d.Namespace, d.Name}
		if p.dropped = slices.Delete(p.dropped, 0, 1); p.apps[id] {
			continue
		}
		p.apps[id] = true
		live, failed := p.liveDeclaration(ctx, id)
		if err = errors.Join(err, failed); live.Unstructured == nil {
			continue
		}
		x := &expanding{Expansion: &Expansion{Application: d.by}, app: d.by}
		app, failed := x.child(d.by, live)
		if err = errors.Join(err, failed); app == nil {
			continue
		}
		difference := Difference{Application: app, Removed: true}
		if app.DeleteOnRemoval {
			difference.Changes, difference.Err = p.prunings(ctx, inventoryOf(app, live.Unstructured))
		}
		all = append(all, difference)
	}
	return all, err
}

// leftTheSync returns the applications that a sync has deployed and the repository no longer has, with what would go with them.
func (p *planning) leftTheSync(ctx context.Context, entry *Application, options PlanOptions) (all []Difference) {
	former, setsInUse := map[ID]*Application{{}: entry}, map[ID]bool{}
	for _, s := range options.Synced {
		former[s.ID] = &Application{ID: s.ID, Set: s.Set, DeleteOnRemoval: s.DeleteOnRemoval, Parent: entry}
	}
	for _, s := range options.Synced {
		// The second test keeps a damaged list from making a cycle.
		if parent := former[s.Parent]; parent != nil && !parent.Within(s.Kind+"/"+s.Namespace+"/"+s.Name) {
			former[s.ID].Parent = parent
		}
	}
	for _, s := range p.states {
		setsInUse[ID{Namespace: s.app.Namespace, Name: s.app.Set}] = true
	}
	for _, s := range options.Synced {
		app := former[s.ID]
		left, deleted := fate(app, p.states)
		if p.apps[s.ID] || !left || len(options.Names) > 0 && !app.Within(options.Names...) {
			continue
		}
		p.apps[s.ID] = true
		d := Difference{Application: app, Removed: true}
		if deleted && !setsInUse[ID{Namespace: s.Namespace, Name: s.Set}] {
			app.Prune = true
			d = p.plan(ctx, &Expansion{Application: app})
			d.Removed = true
		}
		all = append(all, d)
	}
	return all
}
