package apps

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gobwas/glob"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/manifest"
)

// argoNamespace is where Argo CD is usually installed. A project there serves the applications of other namespaces too.
const argoNamespace = "argocd"

// project has the limits of an Argo CD application. Nil allows everything.
type project struct {
	spec.AppProject
	id ID
}

// findProject returns nil for the project "default" if nobody has declared it.
func (x *expanding) findProject(ctx context.Context, name string) (*project, error) {
	name = cmp.Or(name, "default")
	central, local := ID{kindProject, argoNamespace, name}, ID{kindProject, x.app.Namespace, name}
	d, err := x.declaration(ctx, central)
	if isAbsent(err) && local != central {
		d, err = x.declaration(ctx, local)
	}
	if isAbsent(err) && name == "default" {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("spec.project: %w", err)
	}
	p := &project{id: d.ID}
	if err := decodeDeclared(d, &p.AppProject); err != nil {
		return nil, err
	}
	if d.ID != local && !slices.ContainsFunc(p.SourceNamespaces, func(pattern string) bool { return wildcard(pattern, x.app.Namespace) }) {
		return nil, fmt.Errorf("%s does not allow applications in the namespace %s: see its spec.sourceNamespaces", d.ID, x.app.Namespace)
	}
	return p, nil
}

// wildcard matches as Argo CD does: a * stands for any text without the separators, and a pattern that is not valid matches nothing.
func wildcard(pattern, text string, separators ...rune) bool {
	compiled, err := glob.Compile(pattern, separators...)
	return pattern == "*" || err == nil && compiled.Match(text)
}

// negatable matches a pattern that an exclamation mark turns round.
func negatable(pattern, text string, separators ...rune) (matches, denies bool) {
	pattern, negated := strings.CutPrefix(pattern, "!")
	matches = wildcard(pattern, text, separators...) != negated
	return matches, negated && !matches
}

func (p *project) checkSource(address string) error {
	if p == nil {
		return nil
	}
	spelling := func(address string) string {
		address, negated := strings.CutPrefix(strings.ToLower(strings.TrimSpace(address)), "!")
		if scpLike.MatchString(address) {
			address = strings.Replace(address, ":", "/", 1)
		}
		if address = strings.TrimSuffix(strings.TrimPrefix(address, "ssh://"), ".git"); negated {
			return "!" + address
		}
		return address
	}
	allowed := false
	for _, pattern := range p.SourceRepos {
		matches, denies := negatable(spelling(pattern), spelling(address), '/')
		if allowed = allowed || matches; denies {
			allowed = false
			break
		}
	}
	if !allowed {
		return fmt.Errorf("%s does not allow the source %s: see its spec.sourceRepos", p.id, Remote{URL: address})
	}
	return nil
}

func (p *project) checkNamespace(namespace string) error {
	if p == nil {
		return nil
	}
	allowed := false
	for _, destination := range p.Destinations {
		byName, nameDenies := negatable(destination.Name, spec.LocalName)
		byServer, serverDenies := negatable(destination.Server, spec.LocalServer)
		inNamespace, namespaceDenies := negatable(destination.Namespace, namespace)
		if (byName || byServer) && inNamespace {
			allowed = true
		} else if nameDenies || serverDenies && inNamespace || namespaceDenies && (byServer || byName) {
			allowed = false
			break
		}
	}
	if !allowed {
		return fmt.Errorf("%s does not allow the namespace %q: see its spec.destinations", p.id, namespace)
	}
	return nil
}

// checkTarget checks the namespace that an application deploys to, and that it may create that.
func (p *project) checkTarget(a *Application) (err error) {
	if a.TargetNamespace != "" {
		err = p.checkNamespace(a.TargetNamespace)
	}
	if a.CreateNamespace {
		err = cmp.Or(err, p.checkKind(builtin.Namespace, a.TargetNamespace, false))
	}
	return err
}

// limitsOf returns the projects that bind a child. Argo CD heeds applications in its own namespace, which is that of its projects,
// and whoever may put one there may choose its project. Any other child would otherwise be a way out of its parent's limits.
func (x *expanding) limitsOf(child ID) []*project {
	if x.project == nil || declaredKinds[child.Kind].group == argoGroup && child.Namespace == x.project.id.Namespace {
		return x.app.limits
	}
	return append(slices.Clip(x.app.limits), x.project)
}

// restricted reports whether the application must do without the caller's own keys and logins.
func (x *expanding) restricted() bool {
	return x.Application.Account.Name != "" || !x.preview() && (len(x.app.limits) > 0 || x.project != nil && x.project.id.Name != "default")
}

func (p *project) checkKind(kind schema.GroupKind, name string, namespaced bool) error {
	listed := func(patterns []spec.KindPattern) bool {
		return slices.ContainsFunc(patterns, func(pattern spec.KindPattern) bool {
			return wildcard(pattern.Group, kind.Group) && wildcard(pattern.Kind, kind.Kind) && wildcard(cmp.Or(pattern.Name, "*"), name)
		})
	}
	var list string
	switch {
	case p == nil:
		return nil
	case namespaced && p.NamespaceResourceWhitelist != nil && !listed(p.NamespaceResourceWhitelist):
		list = "namespaceResourceWhitelist"
	case namespaced && listed(p.NamespaceResourceBlacklist):
		list = "namespaceResourceBlacklist"
	case !namespaced && !listed(p.ClusterResourceWhitelist):
		list = "clusterResourceWhitelist"
	case !namespaced && listed(p.ClusterResourceBlacklist):
		list = "clusterResourceBlacklist"
	default:
		return nil
	}
	return fmt.Errorf("%s does not allow the %s %s: see its spec.%s", p.id, kind, name, list)
}

// checkObjects takes objects that have their namespaces.
func (x *expanding) checkObjects(ctx context.Context, p *project, objects []manifest.Object) error {
	if p == nil {
		return nil
	}
	scopes := scopesOf(objects)
	for _, o := range objects {
		namespaced, certain, err := x.namespaced(ctx, scopes, o.GroupVersionKind())
		kind := o.GroupVersionKind().GroupKind()
		if err = cmp.Or(err, p.checkKind(kind, o.GetName(), namespaced)); namespaced {
			err = cmp.Or(err, p.checkNamespace(x.idOf(o).Namespace))
		}
		// A kind that the cluster does not serve yet may turn out to be of either scope.
		if !certain && !x.preview() && err == nil && p.checkKind(kind, o.GetName(), false) != nil {
			err = fmt.Errorf("the cluster does not serve the kind %s, so it is not known whether %s allows it", kind, p.id)
		}
		if err != nil {
			return placed(o.Source, err)
		}
	}
	return nil
}
