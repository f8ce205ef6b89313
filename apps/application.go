package apps

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/thole-dev/thole/manifest"
)

// The kinds of applications.
const (
	KindEntry          = "Entry"
	KindKustomization  = "Kustomization"
	KindHelmRelease    = "HelmRelease"
	KindApplication    = "Application"
	KindApplicationSet = "ApplicationSet"
)

// ID names an application, or an object that one reads: a source, an AppProject, a ConfigMap or a Secret.
type ID struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns the form "HelmRelease shop/web".
func (id ID) String() string { return id.Kind + " " + id.Namespace + "/" + id.Name }

func (id ID) compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Namespace, other.Namespace), cmp.Compare(id.Name, other.Name), cmp.Compare(id.Kind, other.Kind))
}

// Account is a service account. Its zero value stands for the caller's own rights.
type Account struct{ Namespace, Name string }

// User returns the name under which the account is impersonated, or "" for the zero value.
func (a Account) User() string {
	if a.Name == "" {
		return ""
	}
	return "system:serviceaccount:" + a.Namespace + ":" + a.Name
}

// HealthCheck names an object that must be ready.
type HealthCheck struct{ APIVersion, Kind, Namespace, Name string }

// Release is the Helm release that Flux keeps for an application.
type Release struct{ Name, Namespace, StorageNamespace string }

// Application is what one object of Flux or Argo CD declares. It does not change once it is made.
type Application struct {
	ID
	// Set names the application's set, in its namespace. That is its name, unless an application of another
	// kind has that set: then its kind is added, as in "web.helmrelease".
	Set string
	// Parent declares the application. It is nil for the entry.
	Parent *Application
	Source manifest.Source
	Labels map[string]string
	// Digest changes whenever the declaration does, or what it inherits.
	Digest string
	// Err says why the declaration cannot be read, and [Expand] returns it. The fields below may then be incomplete.
	Err error

	// Account is the one whose rights the application has: its own, or else its parent's.
	Account Account
	// DependsOn must be ready before the application is applied.
	DependsOn []ID
	// Wait says that it is ready only when its objects and its children are.
	Wait bool
	// HealthChecks and WaitFor are the objects and the applications that must be ready before it is.
	HealthChecks []HealthCheck
	WaitFor      []ID
	// Timeout is zero if the declaration has none.
	Timeout time.Duration

	// Suspend says that it is to be left as it is. So does Manual, of an Argo CD application without automated sync.
	Suspend, Manual bool
	// SelfHeal says that drift is repaired, and not only a change of its input applied.
	SelfHeal bool
	// Prune deletes the objects and the children that it no longer has.
	Prune bool
	// DeleteOnRemoval says that its objects are deleted when its parent prunes it. Otherwise they stay.
	DeleteOnRemoval bool
	// Force recreates an object whose immutable fields change.
	Force bool
	// Rollback goes back to the last revision that was deployed if a run fails.
	Rollback bool
	// Test says that a chart's tests must pass after each change.
	Test bool

	// TargetNamespace is the namespace of the objects that name none, if the declaration has one.
	TargetNamespace string
	// CreateNamespace says that TargetNamespace is to be created if it is missing, with these labels and annotations.
	CreateNamespace                       bool
	NamespaceLabels, NamespaceAnnotations map[string]string
	// Release is set for a HelmRelease.
	Release *Release

	// spec is the declaration's, as JSON. For the entry it is the path.
	spec []byte
	// secrets are the values of Secrets that may have found their way into the declaration.
	secrets secrets
	// limits are the projects of applications above it, whose limits it may not escape.
	limits []*project
	// lenient says that the entry path installs a Flux which takes an undefined variable for empty.
	lenient bool
	// alias is the name that the entry gives itself, as a bootstrapped Flux repository does.
	alias ID
}

// Entry returns the application for a folder or a file of the repository, whose set has the given namespace and name.
// A folder is read as Flux would: as a kustomization, or else with all the manifests and kustomizations beneath it.
func Entry(at, namespace, set string) *Application {
	at = cmp.Or(strings.TrimLeft(path.Clean(filepath.ToSlash(at)), "/"), ".")
	return &Application{
		ID: ID{KindEntry, namespace, cmp.Or(set, "entry")}, Set: set, Source: manifest.Source{File: at}, Digest: digest([]byte(at)),
		SelfHeal: true, Prune: true, spec: []byte(at),
	}
}

// WithKindInSet returns the application as it is when one of another kind has the set of its name.
func (a *Application) WithKindInSet() *Application {
	other := *a
	other.Set = a.setWithKind()
	return &other
}

func (id ID) setWithKind() string { return id.Name + "." + strings.ToLower(id.Kind) }

// Within reports whether the application, or one above it, has one of the names.
// A name is written as NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME.
func (a *Application) Within(names ...string) bool {
	return slices.ContainsFunc(names, a.named) || a.Parent != nil && a.Parent.Within(names...)
}

func (a *Application) named(name string) bool {
	return name == a.Name || name == a.Namespace+"/"+a.Name || strings.EqualFold(name, a.Kind+"/"+a.Namespace+"/"+a.Name)
}

// Managers returns the field managers with which the application's own tool deploys it.
func (a *Application) Managers() []string {
	switch a.Kind {
	case KindKustomization:
		return []string{"kustomize-controller"}
	case KindHelmRelease:
		return []string{"helm-controller", "helm"}
	case KindEntry:
		return []string{"kustomize-controller", "argocd-controller"}
	}
	return []string{"argocd-controller"}
}
