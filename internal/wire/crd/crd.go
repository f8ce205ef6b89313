// Package crd reads CustomResourceDefinitions. A field that is missing, or of
// the wrong type, reads as empty: finding such faults is left to validation.
package crd

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/discovery"
)

// Version is one version that a CRD serves.
type Version struct {
	// Kind has the group, version, kind, plural, scope and subresources.
	Kind discovery.Kind
	// Schema is the version's openAPIV3Schema, not a copy of it.
	Schema map[string]any
	// Replicas is the path of the field behind the scale subresource, if there is one.
	Replicas []string
	// Columns are the version's additionalPrinterColumns.
	Columns []Column
}

// Column is a printer column, with the JSONPath of what it shows.
type Column struct{ Name, Path string }

// Defines returns the kind that a CRD defines.
func Defines(crd map[string]any) schema.GroupKind {
	return schema.GroupKind{Group: at[string](crd, "spec", "group"), Kind: at[string](crd, "spec", "names", "kind")}
}

// Served returns the versions that a CRD serves, in its order.
func Served(crd map[string]any) []Version {
	var served []Version
	defined := Defines(crd)
	for _, item := range at[[]any](crd, "spec", "versions") {
		version, _ := item.(map[string]any)
		if !at[bool](version, "served") {
			continue
		}
		v := Version{Schema: at[map[string]any](version, "schema", "openAPIV3Schema"), Kind: discovery.Kind{
			Group: defined.Group, Version: at[string](version, "name"), Kind: defined.Kind,
			Plural: at[string](crd, "spec", "names", "plural"), Namespaced: at[string](crd, "spec", "scope") == "Namespaced",
		}}
		for name, settings := range at[map[string]any](version, "subresources") {
			if settings != nil {
				v.Kind.Subresources = append(v.Kind.Subresources, name)
			}
		}
		slices.Sort(v.Kind.Subresources)
		if path := at[string](version, "subresources", "scale", "specReplicasPath"); path != "" {
			v.Replicas = strings.Split(strings.TrimPrefix(path, "."), ".")
		}
		for _, item := range at[[]any](version, "additionalPrinterColumns") {
			column, _ := item.(map[string]any)
			v.Columns = append(v.Columns, Column{at[string](column, "name"), at[string](column, "jsonPath")})
		}
		served = append(served, v)
	}
	return served
}

func at[T any](fields map[string]any, path ...string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(fields, path...)
	typed, _ := value.(T)
	return typed
}
