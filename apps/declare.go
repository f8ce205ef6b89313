package apps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/manifest"
)

// maxDepth ends applications that declare each other under ever new names.
const maxDepth = 32

// The kinds that applications read.
const (
	kindGit       = "GitRepository"
	kindOCI       = "OCIRepository"
	kindHelmRepo  = "HelmRepository"
	kindHelmChart = "HelmChart"
	kindArtifact  = "ExternalArtifact"
	kindGenerator = "ArtifactGenerator"
	kindProject   = "AppProject"
	kindConfigMap = "ConfigMap"
	kindSecret    = "Secret"
)

const fluxSources, argoGroup = "source.toolkit.fluxcd.io", "argoproj.io"

// declaredKind describes a kind that is read here, and never sent to the cluster.
type declaredKind struct {
	group, version, plural string
	// isApplication is false for a kind that applications only refer to.
	isApplication bool
}

var declaredKinds = map[string]declaredKind{
	KindKustomization:  {"kustomize.toolkit.fluxcd.io", "v1", "kustomizations", true},
	KindHelmRelease:    {"helm.toolkit.fluxcd.io", "v2", "helmreleases", true},
	KindApplication:    {argoGroup, "v1alpha1", "applications", true},
	KindApplicationSet: {argoGroup, "v1alpha1", "applicationsets", true},
	kindProject:        {argoGroup, "v1alpha1", "appprojects", false},
	kindGit:            {fluxSources, "v1", "gitrepositories", false},
	kindOCI:            {fluxSources, "v1", "ocirepositories", false},
	kindHelmRepo:       {fluxSources, "v1", "helmrepositories", false},
	kindHelmChart:      {fluxSources, "v1", "helmcharts", false},
	kindGenerator:      {"source.extensions.fluxcd.io", "v1beta1", "artifactgenerators", false},
}

func declaredKindOf(kind schema.GroupVersionKind) (declaredKind, bool) {
	known, ok := declaredKinds[kind.Kind]
	return known, ok && known.group == kind.Group
}

// checkSpelling takes a kind that is not a declaration's, and refuses one that is meant to be. Two of Flux's groups have no other kind.
func checkSpelling(given schema.GroupVersionKind) error {
	for kind, known := range declaredKinds {
		if strings.EqualFold(given.Group, known.group) && (strings.EqualFold(given.Kind, kind) || kind == KindKustomization || kind == KindHelmRelease) {
			return fmt.Errorf("there is no kind %s in %s; did you mean %s in %s?", given.Kind, given.Group, kind, known.group)
		}
	}
	return nil
}

func isDeclaration(o manifest.Object) bool {
	_, is := declaredKindOf(o.GroupVersionKind())
	return is
}

func (x *expanding) idOf(o manifest.Object) ID {
	return ID{o.GetKind(), cmp.Or(o.GetNamespace(), x.app.TargetNamespace, x.Application.Namespace), o.GetName()}
}

// divide sorts what was built into objects, children and other declarations.
func (x *expanding) divide(ctx context.Context, objects []manifest.Object) error {
	parent := x.Application
	if x.app != parent {
		aliased := *parent
		aliased.alias, aliased.Account, x.alias, parent = x.app.ID, x.app.Account, x.app.ID, &aliased
	}
	seen, waves := map[ID]manifest.Source{}, map[*Application]int{}
	for _, o := range objects {
		kind, declared := declaredKindOf(o.GroupVersionKind())
		if !declared {
			if err := checkSpelling(o.GroupVersionKind()); err != nil {
				return placed(o.Source, err)
			}
			x.Objects = append(x.Objects, o)
			continue
		}
		id := x.idOf(o)
		if first, twice := seen[id]; twice {
			return placed(o.Source, fmt.Errorf("%s is declared twice; the first is at %s", id, first))
		}
		seen[id] = o.Source
		switch {
		case !kind.isApplication:
			x.declared = append(x.declared, x.declarationsIn(o)...)
		case id != x.app.ID: // An application may declare itself.
			child, err := x.child(parent, o)
			if err != nil {
				return placed(o.Source, err)
			}
			x.Children = append(x.Children, child)
			if waves[child], err = waveOf(o); err != nil {
				return placed(o.Source, err)
			}
		}
	}
	orderByWaves(x.Children, waves)
	x.noteWaves(waves)
	return x.checkRights(ctx)
}

// child fails only if the parent cannot have such a child. A fault of the declaration itself is the child's.
func (x *expanding) child(parent *Application, o manifest.Object) (*Application, error) {
	a := &Application{ID: x.idOf(o), Set: o.GetName(), Parent: parent, Source: o.Source, Labels: o.GetLabels(), Account: parent.Account, secrets: x.secretsIn(o)}
	a.limits, a.lenient = x.limitsOf(a.ID), x.lenient
	depth, withKind := 0, a.setWithKind()
	for above := parent; above != nil; above = above.Parent {
		if depth++; above.ID == a.ID || above.alias == a.ID {
			return nil, fmt.Errorf("a cycle: %s is declared beneath itself", a.ID)
		} else if depth > maxDepth {
			return nil, fmt.Errorf("%w: applications are nested more than %d deep", manifest.ErrLimit, maxDepth)
		}
		if above.Namespace == a.Namespace && above.Set == a.Name {
			a.Set = withKind
		}
	}
	if x.env.HolderOf != nil {
		plain, taken := x.env.HolderOf(a.Namespace, a.Name)
		if other, _ := x.env.HolderOf(a.Namespace, withKind); other == a.ID || taken && plain != a.ID {
			a.Set = withKind
		} else if taken {
			a.Set = a.Name
		}
	}
	var err error
	if a.spec, err = json.Marshal(o.Object["spec"]); err != nil {
		return nil, err
	}
	if err = cmp.Or(a.read(o), a.readMarks(o), checkNames(a)); err != nil {
		at := o.Source
		if unsupported, ok := errors.AsType[*UnsupportedError](err); ok {
			at = o.Locate(spec.Keys(unsupported.Field)...)
		}
		a.Err = a.secrets.hideIn(placed(at, err))
	}
	a.DeleteOnRemoval = a.DeleteOnRemoval && (x.app == x.Application || x.app.Prune)
	// What the entry declares under its own name is there before any application.
	for above := parent; above != nil; above = above.Parent {
		isEntry := func(id ID) bool { return id == above.alias }
		a.DependsOn, a.WaitFor = slices.DeleteFunc(a.DependsOn, isEntry), slices.DeleteFunc(a.WaitFor, isEntry)
	}
	var limits []byte
	for _, p := range a.limits {
		limits = fmt.Append(limits, *p)
	}
	a.Digest = digest(limits, a.spec, fmt.Append(nil, a.ID, a.Account, a.Labels, a.DeleteOnRemoval, a.Suspend, a.lenient))
	return a, nil
}

// read fills in an application from its declaration.
func (a *Application) read(o manifest.Object) error {
	switch a.Kind {
	case KindKustomization:
		return a.readKustomization()
	case KindHelmRelease:
		return a.readHelmRelease()
	case KindApplication:
		return a.readApplication(o.GetFinalizers())
	}
	return a.readApplicationSet()
}

func checkNames(a *Application) error {
	switch {
	case len(validation.IsDNS1123Subdomain(a.Name)) > 0:
		return fmt.Errorf("%q is not a valid name", a.Name)
	case len(validation.IsDNS1123Label(a.Namespace)) > 0:
		return fmt.Errorf("%q is not a valid namespace", a.Namespace)
	case a.Account.Name != "" && len(validation.IsDNS1123Subdomain(a.Account.Name))+len(validation.IsDNS1123Label(a.Account.Namespace)) > 0:
		return fmt.Errorf("%q is not a valid service account", a.Account.Name)
	}
	return nil
}

// readMarks follows the labels and annotations of the declaration itself. One that its parent is to leave alone is suspended,
// and one that is to stay when it leaves its parent stays with all that it has deployed.
func (a *Application) readMarks(o manifest.Object) error {
	leftAlone, kept, createdOnly := marksOn(o)
	a.Suspend, a.DeleteOnRemoval = a.Suspend || leftAlone, a.DeleteOnRemoval && !kept && !leftAlone
	return spec.Refuse("kustomize.toolkit.fluxcd.io/ssa: IfNotPresent on a declaration", createdOnly)
}

// marksOn says whether an object is marked never to be written, never to be deleted, or never to be updated.
func marksOn(o manifest.Object) (leftAlone, kept, createdOnly bool) {
	neverWritten, neverPruned := marked.IgnoredBySync(o)
	return neverWritten || marked.As(o, marked.HandsOff, marked.SkippedByArgo),
		neverPruned || marked.As(o, marked.NeverPrune, marked.OutliveSet), marked.As(o, marked.CreateOnly)
}

// checked is a spec that can say whether its values are supported.
type checked interface{ Check() error }

func decode(text []byte, into checked) error {
	return cmp.Or(spec.Decode(text, "spec", into), into.Check())
}
