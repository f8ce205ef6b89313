package offline

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/spelling"
)

// These are minor versions of Kubernetes 1: the oldest that thole supports, and that of the linked types.
const oldest, newest = 33, 37

// release is the minor version to check for, or 0 for any that is supported.
type release int

func parseRelease(text string) (release, error) {
	if text == "" {
		return 0, nil
	}
	v, err := version.ParseGeneric(text)
	if err != nil || v.Major() != 1 || v.Minor() == 0 {
		return 0, fmt.Errorf("%q is not a version of Kubernetes, such as 1.34", text)
	}
	return release(v.Minor()), nil
}

// lifetime is when an API is served. A zero says nothing.
type lifetime struct {
	introduced, removed int
	replacement         string
}

// forgotten has the removed APIs whose types the libraries have dropped, or give no dates for. No kind means all.
var forgotten = map[schema.GroupVersionKind]lifetime{
	{Group: "extensions", Version: "v1beta1", Kind: "PodSecurityPolicy"}:     {removed: 16},
	{Group: "policy", Version: "v1beta1", Kind: "PodSecurityPolicy"}:         {removed: 25, replacement: "Pod Security admission"},
	{Group: "autoscaling", Version: "v2beta1"}:                               {removed: 25, replacement: "autoscaling/v2"},
	{Group: "autoscaling", Version: "v2beta2"}:                               {removed: 26, replacement: "autoscaling/v2"},
	{Group: "batch", Version: "v2alpha1"}:                                    {removed: 21, replacement: "batch/v1"},
	{Group: builtin.CRD.Group, Version: "v1beta1"}:                           {removed: 22, replacement: "apiextensions.k8s.io/v1"},
	{Group: builtin.APIService.Group, Version: "v1beta1"}:                    {removed: 22, replacement: "apiregistration.k8s.io/v1"},
	{Group: builtin.RBACGroup, Version: "v1alpha1"}:                          {removed: 23, replacement: "rbac.authorization.k8s.io/v1"},
	{Group: "node.k8s.io", Version: "v1alpha1"}:                              {removed: 24, replacement: "node.k8s.io/v1"},
	{Group: "scheduling.k8s.io", Version: "v1alpha1", Kind: "PriorityClass"}: {removed: 23, replacement: "scheduling.k8s.io/v1"},
	{Group: "flowcontrol.apiserver.k8s.io", Version: "v1alpha1"}:             {removed: 29, replacement: "flowcontrol.apiserver.k8s.io/v1"},
}

func lifetimeOf(kind schema.GroupVersionKind) (l lifetime) {
	for _, key := range []schema.GroupVersionKind{kind, kind.GroupVersion().WithKind("")} {
		if known, found := forgotten[key]; found {
			return known
		}
	}
	goType := typeOf(kind)
	if goType == nil {
		return l
	}
	value := reflect.New(goType).Interface()
	if dated, ok := value.(interface{ APILifecycleIntroduced() (int, int) }); ok {
		_, l.introduced = dated.APILifecycleIntroduced()
	}
	if dated, ok := value.(interface{ APILifecycleRemoved() (int, int) }); ok {
		_, l.removed = dated.APILifecycleRemoved()
	}
	// The types name the version that came next, which may be gone too.
	group := kind.Group
	if replaced, ok := value.(interface {
		APILifecycleReplacement() schema.GroupVersionKind
	}); ok {
		group = replaced.APILifecycleReplacement().Group
	}
	if stable := (schema.GroupVersion{Group: group, Version: "v1"}); typeOf(stable.WithKind(kind.Kind)) != nil {
		l.replacement = stable.String()
	}
	return l
}

// unserved says why the release does not serve a built-in kind, if it does not.
func (r release) unserved(kind schema.GroupVersionKind) string {
	switch l := lifetimeOf(kind); {
	case l.removed != 0 && (l.removed <= int(r) || r == 0 && l.removed <= oldest):
		message := fmt.Sprintf("%s in %s was removed in Kubernetes 1.%d", kind.Kind, kind.GroupVersion(), l.removed)
		if l.replacement != "" {
			message += "; use " + l.replacement
		}
		return message
	case r != 0 && l.introduced > int(r):
		return fmt.Sprintf("%s in %s is served only from Kubernetes 1.%d", kind.Kind, kind.GroupVersion(), l.introduced)
	}
	return ""
}

// misspelt says why a kind that has no schema cannot exist: its group is one that Kubernetes keeps to itself.
func (r release) misspelt(kind schema.GroupVersionKind) string {
	names, versions, ownGroup := sets.New[string](), sets.New[string](), false
	all := append(slices.Collect(maps.Keys(scheme.Scheme.AllKnownTypes())), builtin.CRD.WithVersion("v1"), builtin.APIService.WithVersion("v1"))
	for _, known := range all {
		if typeOf(known) == nil {
			continue
		}
		ownGroup = ownGroup || known.Group == kind.Group
		if known.GroupVersion() == kind.GroupVersion() && !strings.HasSuffix(known.Kind, "List") {
			names.Insert(known.Kind)
		}
		if known.Kind == kind.Kind && r.unserved(known) == "" {
			versions.Insert(known.GroupVersion().String())
		}
	}
	message := fmt.Sprintf("Kubernetes has no kind %q in %s", kind.Kind, kind.GroupVersion())
	switch near, isNear := spelling.Nearest(kind.Kind, sets.List(names)); {
	// The group of a CRD has a dot in it. Alpha versions come and go, and a newer release may know more.
	case !ownGroup && strings.Contains(kind.Group, "."), ownGroup && strings.Contains(kind.Version, "alpha"), r > newest:
		return ""
	case lifetimeOf(kind).removed != 0:
		return "" // The release still serves it, but its type is gone.
	case versions.Len() > 0:
		return message + "; it is in " + strings.Join(sets.List(versions), " and ")
	case isNear:
		return fmt.Sprintf("%s; did you mean %q?", message, near)
	}
	return message
}
