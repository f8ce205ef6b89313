// Package crd reads CustomResourceDefinitions. A field that is missing, or of
// the wrong type, reads as empty: finding such faults is left to validation.
package crd

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/nested"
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
	return schema.GroupKind{Group: nested.Text(crd, "spec", "group"), Kind: nested.Text(crd, "spec", "names", "kind")}
}

// Served returns the versions that a CRD serves, in its order.
func Served(crd map[string]any) []Version {
	var served []Version
	defined := Defines(crd)
	for _, version := range nested.Maps(crd, "spec", "versions") {
		if !nested.At[bool](version, "served") {
			continue
		}
		v := Version{Schema: nested.Map(version, "schema", "openAPIV3Schema"), Kind: discovery.Kind{
			Group: defined.Group, Version: nested.Text(version, "name"), Kind: defined.Kind,
			Plural: nested.Text(crd, "spec", "names", "plural"), Namespaced: nested.Text(crd, "spec", "scope") == "Namespaced",
		}}
		for name, settings := range nested.Map(version, "subresources") {
			if settings != nil {
				v.Kind.Subresources = append(v.Kind.Subresources, name)
			}
		}
		slices.Sort(v.Kind.Subresources)
		if path := nested.Text(version, "subresources", "scale", "specReplicasPath"); path != "" {
			v.Replicas = strings.Split(strings.TrimPrefix(path, "."), ".")
		}
		for _, column := range nested.Maps(version, "additionalPrinterColumns") {
			v.Columns = append(v.Columns, Column{nested.Text(column, "name"), nested.Text(column, "jsonPath")})
		}
		served = append(served, v)
	}
	return served
}
