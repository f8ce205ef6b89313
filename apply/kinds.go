package apply

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

const rbacGroup = "rbac.authorization.k8s.io"

// The kinds that have rules of their own.
var (
	apiServiceKind  = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
	autoscalerKind  = schema.GroupKind{Group: "autoscaling", Kind: "HorizontalPodAutoscaler"}
	claimKind       = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	clusterRoleKind = schema.GroupKind{Group: rbacGroup, Kind: "ClusterRole"}
	configMapKind   = schema.GroupKind{Kind: "ConfigMap"}
	definitionKind  = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	jobKind         = schema.GroupKind{Group: "batch", Kind: "Job"}
	namespaceKind   = schema.GroupKind{Kind: "Namespace"}
	podKind         = schema.GroupKind{Kind: "Pod"}
	secretKind      = schema.GroupKind{Kind: "Secret"}
	serviceKind     = schema.GroupKind{Kind: "Service"}
	statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	volumeKind      = schema.GroupKind{Kind: "PersistentVolume"}
)

// wellKnown describes a built-in kind without asking the server.
func wellKnown(kind schema.GroupKind, plural string, namespaced bool) thole.Kind {
	return thole.Kind{Group: kind.Group, Version: "v1", Kind: kind.Kind, Plural: plural, Namespaced: namespaced}
}

func idOf(kind schema.GroupKind, namespace, name string) ID {
	return ID{Group: kind.Group, Kind: kind.Kind, Namespace: namespace, Name: name}
}

func hasStatus(kind thole.Kind) bool { return slices.Contains(kind.Subresources, "status") }

// definition is a version of a kind that a CRD of the input serves.
type definition struct {
	crd    ID
	kind   thole.Kind
	schema fields.Schema
	// replicas is where the scale subresource keeps them, if there is one.
	replicas []string
}

func definitionsIn(crd map[string]any) []*definition {
	var served []*definition
	for _, version := range listAt(crd, "spec", "versions") {
		if !boolAt(version, "served") {
			continue
		}
		d := &definition{
			crd: idOf(definitionKind, "", textAt(crd, "metadata", "name")),
			kind: thole.Kind{
				Group: textAt(crd, "spec", "group"), Version: textAt(version, "name"),
				Kind: textAt(crd, "spec", "names", "kind"), Plural: textAt(crd, "spec", "names", "plural"),
				Namespaced: textAt(crd, "spec", "scope") == "Namespaced",
			},
			schema: mapAt(version, "schema", "openAPIV3Schema"),
		}
		for name, value := range mapAt(version, "subresources") {
			if value != nil {
				d.kind.Subresources = append(d.kind.Subresources, name)
			}
		}
		if path := textAt(version, "subresources", "scale", "specReplicasPath"); path != "" {
			d.replicas = strings.Split(strings.TrimPrefix(path, "."), ".")
		}
		served = append(served, d)
	}
	return served
}

// catalogWith returns the server's kinds, reloading them once if any is missing.
func (r *run) catalogWith(ctx context.Context, kinds []schema.GroupVersionKind) (*discovery.Catalog, error) {
	var last *discovery.Catalog
	missing := errors.New("missing")
	_, err := r.api.conn.Kinds().Find(ctx, func(catalog *discovery.Catalog) (thole.Kind, error) {
		last = catalog
		for _, gvk := range kinds {
			if _, err := catalog.ByGVK(gvk); err != nil {
				return thole.Kind{}, missing
			}
		}
		return thole.Kind{}, nil
	})
	if err != nil && !errors.Is(err, missing) {
		return nil, err
	}
	return last, nil
}
