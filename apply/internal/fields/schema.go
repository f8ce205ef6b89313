package fields

import (
	"reflect"
	"strings"
)

// Declared reports whether the location is a field of a struct in a built-in
// type. The server enters such a field as a leaf only if it is atomic or empty,
// whereas it enters every key of a map.
func Declared(t reflect.Type, l Location) bool {
	declared := false
	for _, step := range l {
		for t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		switch t.Kind() {
		case reflect.Map, reflect.Slice:
			t, declared = t.Elem(), false
		case reflect.Struct:
			if t, declared = fieldType(t, step.Key); !declared {
				return false
			}
		default:
			return false
		}
	}
	return declared
}

func fieldType(t reflect.Type, key string) (reflect.Type, bool) {
	for i := range t.NumField() {
		field := t.Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == key {
			return field.Type, true
		}
		if name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct {
			if inner, ok := fieldType(field.Type, key); ok {
				return inner, true
			}
		}
	}
	return nil, false
}

// Schema is a node of a custom resource's OpenAPI schema. Nil says nothing.
type Schema map[string]any

func (s Schema) child(keys ...string) Schema {
	for _, key := range keys {
		s, _ = s[key].(map[string]any)
	}
	return s
}

// Field returns the schema of a map's key, and whether the key is declared by name.
func (s Schema) Field(key string) (_ Schema, declared bool) {
	if named := s.child("properties", key); named != nil {
		return named, true
	}
	return s.child("additionalProperties"), false
}

// Whole reports whether a leaf in an entry, at a location where the manifest
// has the filled map or list value, means that all of the value is held.
func (s Schema) Whole(l Location, value any) bool {
	if s == nil {
		return false
	}
	declared := false
	for _, step := range l {
		if step.Index >= 0 {
			s, declared = s.child("items"), false
		} else {
			s, declared = s.Field(step.Key)
		}
	}
	if _, isList := value.([]any); isList {
		listType := s["x-kubernetes-list-type"]
		return declared || listType == nil || listType == "atomic"
	}
	return s["x-kubernetes-map-type"] == "atomic"
}

// Rule is a validation rule of a custom resource.
type Rule struct {
	Text, Message string
	// Computed reports that the message comes from an expression.
	Computed bool
}

// Rules returns the rules whose failure the server reports at the path.
func (s Schema) Rules(path Path) []Rule {
	var rules []Rule
	for i := 0; s != nil; i++ {
		listed, _ := s["x-kubernetes-validations"].([]any)
		for _, item := range listed {
			rule, _ := item.(map[string]any)
			text, _ := rule["rule"].(string)
			message, _ := rule["message"].(string)
			if _, moved := rule["fieldPath"]; moved || i == len(path) {
				rules = append(rules, Rule{Text: text, Message: message, Computed: rule["messageExpression"] != nil})
			}
		}
		if i == len(path) {
			break
		}
		if items := s.child("items"); items != nil {
			s = items
		} else {
			s, _ = s.Field(path[i].name)
		}
	}
	return rules
}
