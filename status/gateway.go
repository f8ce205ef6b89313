package status

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/nested"
)

const gatewayGroup = "gateway.networking.k8s.io"

func isRoute(obj *unstructured.Unstructured) bool {
	return obj.GroupVersionKind().Group == gatewayGroup && strings.HasSuffix(obj.GetKind(), "Route")
}

// ofRoute judges a route of the Gateway API, which each parent that it names must accept.
// The status can still hold entries for parents that it named before.
func ofRoute(route *unstructured.Unstructured) Status {
	wanted, entries := nested.Maps(route.Object, "spec", "parentRefs"), nested.Maps(route.Object, "status", "parents")
	if len(wanted) == 0 {
		return ofReport(route)
	}
	for _, ref := range wanted {
		parent := parentOf(route, ref)
		why, accepted := "", false
		for _, entry := range entries {
			if ref, _ := entry["parentRef"].(map[string]any); parentOf(route, ref) != parent {
				continue
			}
			conditions := conditionsIn(entry)
			accepted = accepted || slices.ContainsFunc(conditions, func(c condition) bool { return c.is("Accepted", "True") && !c.olderThan(route) })
			why = cmp.Or(why, report{route}.conditions(entry))
		}
		if why != "" || !accepted {
			return Status{Updating, joined(parent.kind+" "+parent.name, cmp.Or(why, "has not accepted it yet"))}
		}
	}
	return Status{Ready, "accepted"}
}

type routeParent struct{ kind, namespace, name, section string }

func parentOf(route *unstructured.Unstructured, ref map[string]any) routeParent {
	return routeParent{cmp.Or(nested.Text(ref, "kind"), "Gateway"), cmp.Or(nested.Text(ref, "namespace"), route.GetNamespace()), nested.Text(ref, "name"), nested.Text(ref, "sectionName")}
}
