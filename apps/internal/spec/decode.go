// Package spec has the fields of Flux's and Argo CD's objects that are understood. A field that is not listed is refused.
package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	strictjson "sigs.k8s.io/json"
)

// Ignored is a field that has no bearing on the outcome.
type Ignored struct{}

// UnmarshalJSON accepts any value.
func (*Ignored) UnmarshalJSON([]byte) error { return nil }

// Duration is written as in "5m30s".
type Duration struct{ time.Duration }

// UnmarshalJSON fails with the error of a wrong type, to which the decoder adds the field's path.
func (d *Duration) UnmarshalJSON(text []byte) (err error) {
	if d.Duration, err = time.ParseDuration(strings.Trim(string(text), `"`)); err != nil {
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[Duration]()}
	}
	return nil
}

// UnsupportedError names a field that would change the outcome, and that is not implemented.
type UnsupportedError struct {
	// Field is a path such as spec.kubeConfig.
	Field string
	// Value is set if other values of the field are supported.
	Value string
}

func (e *UnsupportedError) Error() string {
	if e.Value == "" {
		return e.Field + " is not supported"
	}
	return e.Field + ": " + strconv.Quote(e.Value) + " is not supported"
}

// Unwrap makes the error an [errors.ErrUnsupported].
func (*UnsupportedError) Unwrap() error { return errors.ErrUnsupported }

// Refuse returns an [*UnsupportedError] if the field is set.
func Refuse(field string, set bool) error {
	if set {
		return &UnsupportedError{Field: field}
	}
	return nil
}

// OneOf refuses a value that is neither empty nor among those given.
func OneOf(field, value string, supported ...string) error {
	if value == "" || slices.Contains(supported, value) {
		return nil
	}
	return &UnsupportedError{Field: field, Value: value}
}

// Require fails if the field is empty.
func Require(field, value string) error {
	if value == "" {
		return fmt.Errorf("%s is missing", field)
	}
	return nil
}

// Decode fills in the value from the JSON of the field at the given path. After an [*UnsupportedError], all else is filled in.
// No error quotes a value, which may have come from a Secret.
func Decode(text []byte, at string, into any) error {
	unknown, err := strictjson.UnmarshalStrict(text, into, strictjson.DisallowUnknownFields)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s must be %s", strings.Trim(at+"."+wrong.Field, "."), describe(wrong.Type))
	} else if err != nil {
		return fmt.Errorf("%s: %w", at, err)
	}
	for _, err := range unknown {
		field, ok := errors.AsType[strictjson.FieldError](err)
		if !ok {
			return err
		}
		if !isNull(text, field.FieldPath()) {
			return &UnsupportedError{Field: strings.TrimPrefix(at+"."+field.FieldPath(), ".")}
		}
	}
	return nil
}

// Keys cuts a path such as a.b[0].c into its keys and indexes.
func Keys(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '.' || r == '[' || r == ']' })
}

// isNull reports whether the field is there without a value, which the API server would drop.
func isNull(text []byte, path string) bool {
	var value any
	found := json.Unmarshal(text, &value) == nil
	for _, key := range Keys(path) {
		if list, ok := value.([]any); ok {
			i, err := strconv.Atoi(key)
			if err != nil || i < 0 || i >= len(list) {
				return false
			}
			value = list[i]
			continue
		}
		fields, _ := value.(map[string]any)
		if value, found = fields[key]; !found {
			return false
		}
	}
	return found && value == nil
}

func describe(t reflect.Type) string {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[Duration]():
		return "a duration, such as 5m"
	case kind == reflect.String:
		return "text: put it in quotes"
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Slice:
		return "a list"
	case kind == reflect.Map, kind == reflect.Struct:
		return "a map"
	}
	return "a whole number"
}
