package openapi

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/spelling"
)

// Check reports each fault of an object of the kind.
func (k Kind) Check(object *unstructured.Unstructured, report func(at Path, message string)) {
	kind := object.GroupVersionKind()
	checker{kind: k, secret: kind.GroupKind() == builtin.Secret, builtIn: codec.BuiltIn(kind), report: report}.value(nil, object.Object, k.Root)
}

// UnknownField is the message for a key that is not among the known ones.
func UnknownField(key string, known []string) string {
	if near, ok := spelling.Nearest(key, known); ok {
		return fmt.Sprintf("unknown field; did you mean %q?", near)
	}
	return "unknown field"
}

// checker walks one object beside its schema.
type checker struct {
	kind            Kind
	secret, builtIn bool
	// partial is set within anyOf and its kin, whose schemas name only some fields.
	partial bool
	report  func(at Path, message string)
}

func (c checker) value(at Path, v any, n *Node) {
	if n == nil || v == nil {
		return // The server reads null as absent.
	}
	if n.Ref != "" {
		c.reference(at, v, n.Ref[strings.LastIndex(n.Ref, "/")+1:])
		return
	}
	for _, part := range n.AllOf {
		inner := c
		inner.partial = c.partial || part != nil && part.Ref == ""
		inner.value(at, v, part)
	}
	if want := wanted(n, v); want != "" {
		c.report(at, fmt.Sprintf("expected %s, got %s", want, typeNames[typeOf(v)]))
		return
	}
	c.alternatives(at, v, n.AnyOf)
	c.alternatives(at, v, n.OneOf)
	unset := v == "" && c.builtIn // A Go type cannot tell it from absence.
	if len(n.Enum) > 0 && !slices.ContainsFunc(n.Enum, func(option any) bool { return fmt.Sprint(option) == fmt.Sprint(v) }) && !unset {
		c.report(at, fmt.Sprintf("%s is not one of %v", c.quote(v), n.Enum))
	}
	switch v := v.(type) {
	case map[string]any:
		c.object(at, v, n)
	case []any:
		c.list(at, v, n)
	case string:
		c.text(at, v, n)
	case int64:
		c.number(at, float64(v), n)
	case float64:
		c.number(at, v, n)
	}
}

func (c checker) reference(at Path, v any, name string) {
	target := c.kind.Named[name]
	if text, ok := v.(string); ok && strings.HasSuffix(name, ".resource.Quantity") {
		if _, err := resource.ParseQuantity(text); err != nil {
			c.report(at, c.quote(text)+" is not a quantity such as 250m or 1Gi")
		}
	}
	// A named object without fields, such as RawExtension, holds anything.
	if target != nil && (target.Type != "object" || len(target.Properties) > 0) {
		c.value(at, v, target)
	}
}

var typeNames = map[string]string{
	"object": "a map", "array": "a list", "string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false",
}

func typeOf(v any) string {
	switch v := v.(type) {
	case map[string]any:
		return "object"
	case []any:
		return "array"
	case string:
		return "string"
	case bool:
		return "boolean"
	case float64:
		if v != math.Trunc(v) {
			return "number"
		}
	}
	return "integer"
}

// wanted names the schema's type if the value is not of it.
func wanted(n *Node, v any) string {
	got := typeOf(v)
	switch {
	case n.IntOrString || n.Format == "int-or-string":
		if got != "integer" && got != "string" {
			return "a whole number or text"
		}
	case n.Type != "" && n.Type != got && (n.Type != "number" || got != "integer"):
		return typeNames[n.Type]
	}
	return ""
}

// alternatives asks for at least one match. That oneOf has no second is left
// to the server, which knows the defaults that it depends on.
func (c checker) alternatives(at Path, v any, options []*Node) {
	var reasons []string
	for _, option := range options {
		trial, reason := c, ""
		trial.partial = true
		trial.report = func(where Path, message string) {
			if reason == "" {
				reason = strings.TrimPrefix(where[len(at):].String()+": "+message, ": ")
			}
		}
		if trial.value(at, v, option); reason == "" {
			return
		}
		reasons = append(reasons, reason)
	}
	if len(reasons) > 0 {
		c.report(at, "none of the allowed forms: "+strings.Join(reasons, "; or "))
	}
}

func (c checker) object(at Path, v map[string]any, n *Node) {
	if n.Embedded {
		n = AsResource(n)
	}
	for _, key := range slices.Sorted(maps.Keys(v)) {
		field, known := n.Properties[key]
		switch {
		case known:
			c.value(at.Key(key), v[key], field)
		case n.Additional != nil && n.Additional.Schema != nil:
			c.value(at.Key(key), v[key], n.Additional.Schema)
		case n.Preserve || c.partial || n.Type != "object":
		default:
			c.report(at.Key(key), UnknownField(key, slices.Sorted(maps.Keys(n.Properties))))
		}
	}
	for _, key := range n.Required {
		// In a built-in kind, null is as good as absent. Text is then empty, which the server often takes.
		value, given := v[key]
		if field := n.Properties[key]; value == nil && c.builtIn && field != nil && field.Type != "string" {
			given = false
		}
		if !given && !c.hasDefault(n.Properties[key]) && (len(at) > 0 || key != "status") {
			c.report(at.Key(key), "required field is missing")
		}
	}
	c.size(at, len(v), n.MinProperties, n.MaxProperties, "fields")
}

// hasDefault discounts the zero values that built-in schemas give as defaults for every field.
func (c checker) hasDefault(n *Node) bool {
	if n == nil || n.Default == nil {
		return false
	}
	return !c.builtIn || !slices.Contains([]string{"", "0", "map[]"}, fmt.Sprint(n.Default))
}

func (c checker) list(at Path, v []any, n *Node) {
	first := map[string]int{}
	for i, item := range v {
		if item == nil && c.builtIn && n.Items != nil && len(n.Items.Required) > 0 {
			item = map[string]any{} // That is what null becomes in a list of Go structs.
		}
		c.value(at.Item(i), item, n.Items)
		key, keyed := c.itemKey(item, n)
		if earlier, twice := first[key]; keyed && twice {
			c.report(at.Item(i), fmt.Sprintf("repeats item %d", earlier))
		} else {
			first[key] = i
		}
	}
	c.size(at, len(v), n.MinItems, n.MaxItems, "items")
}

// itemKey returns what server-side apply tells a list's items apart by.
func (c checker) itemKey(item any, list *Node) (string, bool) {
	fields, isMap := item.(map[string]any)
	if list.ListType != "map" || !isMap || list.Items == nil {
		return fmt.Sprintf("%#v", item), list.ListType == "set"
	}
	var key []any
	for _, name := range list.ListKeys {
		value := fields[name]
		if property := list.Items.Properties[name]; value == nil && c.hasDefault(property) {
			value = property.Default
		}
		key = append(key, value)
	}
	return fmt.Sprintf("%#v", key), slices.ContainsFunc(key, func(part any) bool { return part != nil })
}

func (c checker) text(at Path, v string, n *Node) {
	c.size(at, utf8.RuneCountInString(v), n.MinLength, n.MaxLength, "characters")
	if n.Pattern != "" {
		if pattern, err := regexp.Compile(n.Pattern); err == nil && !pattern.MatchString(v) {
			c.report(at, fmt.Sprintf("%s does not match %s", c.quote(v), n.Pattern))
		}
	}
	switch n.Format {
	case "byte":
		if _, err := base64.StdEncoding.DecodeString(v); err != nil {
			c.report(at, "the value is not base64")
		}
	case "date-time":
		if _, err := time.Parse(time.RFC3339, v); err != nil {
			c.report(at, c.quote(v)+" is not a time such as 2006-01-02T15:04:05Z")
		}
	}
}

func (c checker) number(at Path, v float64, n *Node) {
	switch {
	case n.Minimum != nil && (v < *n.Minimum || v == *n.Minimum && n.ExclusiveMinimum):
		c.report(at, fmt.Sprintf("%s is too small; the lower limit is %v", c.quote(v), *n.Minimum))
	case n.Maximum != nil && (v > *n.Maximum || v == *n.Maximum && n.ExclusiveMaximum):
		c.report(at, fmt.Sprintf("%s is too large; the upper limit is %v", c.quote(v), *n.Maximum))
	case n.Format == "int32" && (v < math.MinInt32 || v > math.MaxInt32):
		c.report(at, c.quote(v)+" does not fit in 32 bits")
	}
}

func (c checker) size(at Path, got, least int, most *int, unit string) {
	if got < least {
		c.report(at, fmt.Sprintf("has %d %s, and needs at least %d", got, unit, least))
	} else if most != nil && got > *most {
		c.report(at, fmt.Sprintf("has %d %s, and may have at most %d", got, unit, *most))
	}
}

func (c checker) quote(v any) string {
	if c.secret {
		return "the value"
	}
	if text, ok := v.(string); ok {
		return fmt.Sprintf("%q", text)
	}
	if number, ok := v.(float64); ok {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return fmt.Sprint(v)
}
