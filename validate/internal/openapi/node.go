// Package openapi checks a value against the OpenAPI schema of its kind.
package openapi

import (
	"maps"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Node is the part of OpenAPI 3 that Kubernetes uses.
type Node struct {
	Ref        string           `json:"$ref"`
	Type       string           `json:"type"`
	Format     string           `json:"format"`
	Properties map[string]*Node `json:"properties"`
	Additional *Additional      `json:"additionalProperties"`
	Items      *Node            `json:"items"`
	Required   []string         `json:"required"`
	Default    any              `json:"default"`
	AllOf      []*Node          `json:"allOf"`
	AnyOf      []*Node          `json:"anyOf"`
	OneOf      []*Node          `json:"oneOf"`

	Enum             []any    `json:"enum"`
	Pattern          string   `json:"pattern"`
	Minimum          *float64 `json:"minimum"`
	Maximum          *float64 `json:"maximum"`
	ExclusiveMinimum bool     `json:"exclusiveMinimum"`
	ExclusiveMaximum bool     `json:"exclusiveMaximum"`
	MinLength        int      `json:"minLength"`
	MaxLength        *int     `json:"maxLength"`
	MinItems         int      `json:"minItems"`
	MaxItems         *int     `json:"maxItems"`
	MinProperties    int      `json:"minProperties"`
	MaxProperties    *int     `json:"maxProperties"`

	Preserve          bool                `json:"x-kubernetes-preserve-unknown-fields"`
	Embedded          bool                `json:"x-kubernetes-embedded-resource"`
	IntOrString       bool                `json:"x-kubernetes-int-or-string"`
	ListType          string              `json:"x-kubernetes-list-type"`
	ListKeys          []string            `json:"x-kubernetes-list-map-keys"`
	GroupVersionKinds []map[string]string `json:"x-kubernetes-group-version-kind"`
}

// Additional is a schema, or a boolean that says whether anything goes.
type Additional struct{ Schema *Node }

// UnmarshalJSON reads either form.
func (a *Additional) UnmarshalJSON(data []byte) error {
	switch string(data) {
	case "true":
		a.Schema = &Node{Preserve: true}
	case "false":
	default:
		return kjson.Unmarshal(data, &a.Schema)
	}
	return nil
}

// Kind is a kind's schema and the named ones that it refers to.
type Kind struct {
	Root       *Node
	Named      map[string]*Node
	Namespaced bool
}

// AsResource adds the fields that every object has to a CRD's schema.
func AsResource(root *Node) *Node {
	resource := Node{Preserve: true}
	if root != nil {
		resource = *root
	}
	properties := map[string]*Node{"apiVersion": {Type: "string"}, "kind": {Type: "string"}}
	maps.Copy(properties, resource.Properties)
	properties["metadata"] = &Node{Ref: "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"}
	resource.Properties = properties
	return &resource
}
