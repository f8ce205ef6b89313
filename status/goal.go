package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// Goal is what to wait for. The zero Goal is readiness, as [Of] judges it.
type Goal struct {
	mode  goalMode
	name  string // a condition's type, or a JSONPath template
	value string
	// anyValue makes a JSONPath goal ask only that the field exists.
	anyValue bool
}

type goalMode int

const (
	forReady goalMode = iota
	forDeletion
	forCreation
	forCondition
	forPath
)

// Deleted is met when the object is gone, or has been replaced by another of its name.
func Deleted() Goal { return Goal{mode: forDeletion} }

// Condition is met when the object's current generation has a condition of this
// type and status, such as "Available" and "True". Case does not matter.
func Condition(conditionType, status string) Goal {
	return Goal{mode: forCondition, name: conditionType, value: status}
}

// ParseGoal reads a goal as kubectl wait's --for flag spells it:
//
//	ready
//	create
//	delete
//	condition=TYPE[=STATUS]
//	jsonpath={PATH}[=VALUE]
//
// A JSONPath without a value is met when the field exists. One that selects
// several fields is met when all of them have the value.
func ParseGoal(text string) (Goal, error) {
	word, rest, _ := strings.Cut(text, "=")
	switch word = strings.ToLower(word); {
	case strings.EqualFold(text, "ready"):
		return Goal{}, nil
	case strings.EqualFold(text, "delete"):
		return Deleted(), nil
	case strings.EqualFold(text, "create"):
		return Goal{mode: forCreation}, nil
	case word == "condition":
		name, value, hasValue := strings.Cut(rest, "=")
		if !hasValue {
			value = "True"
		}
		if name == "" || value == "" {
			return Goal{}, fmt.Errorf("goal %q: want condition=TYPE or condition=TYPE=STATUS", text)
		}
		return Condition(name, value), nil
	case word == "jsonpath":
		goal, err := parsePathGoal(rest)
		if err != nil {
			return Goal{}, fmt.Errorf("goal %q: %w", text, err)
		}
		return goal, nil
	}
	return Goal{}, fmt.Errorf("unknown goal %q: want ready, create, delete, condition=TYPE[=STATUS] or jsonpath={PATH}[=VALUE]", text)
}

func parsePathGoal(text string) (Goal, error) {
	path, value, hasValue := cutOutsideBrackets(text)
	path, value = unquoted(path), unquoted(value)
	if strings.HasPrefix(path, "{") != strings.HasSuffix(path, "}") {
		return Goal{}, errors.New("the braces of the path do not match")
	}
	path = strings.TrimSuffix(strings.TrimPrefix(path, "{"), "}")
	if path = strings.TrimPrefix(strings.TrimPrefix(path, "$"), "."); path == "" || strings.ContainsAny(path, "{}") {
		return Goal{}, errors.New("want one path, as in jsonpath={.status.phase}=Running")
	}
	if hasValue && (value == "" || strings.HasPrefix(value, "=")) {
		return Goal{}, errors.New("want one = and a value after the path, or neither")
	}
	goal := Goal{mode: forPath, name: "{." + path + "}", value: value, anyValue: !hasValue}
	return goal, jsonpath.New("goal").Parse(goal.name)
}

// cutOutsideBrackets cuts at the first "=" that is not part of a filter such as [?(@.type=="Ready")].
func cutOutsideBrackets(text string) (before, after string, found bool) {
	depth := 0
	for i, r := range text {
		switch {
		case r == '{' || r == '[':
			depth++
		case r == '}' || r == ']':
			depth--
		case r == '=' && depth == 0:
			return text[:i], text[i+1:], true
		}
	}
	return text, "", false
}

func unquoted(text string) string {
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '\'' || text[0] == '"') {
		return text[1 : n-1]
	}
	return text
}

// String returns the goal as [ParseGoal] reads it.
func (g Goal) String() string {
	switch g.mode {
	case forDeletion:
		return "delete"
	case forCreation:
		return "create"
	case forCondition:
		return "condition=" + g.name + "=" + g.value
	case forPath:
		if g.anyValue {
			return "jsonpath=" + g.name
		}
		return "jsonpath=" + g.name + "=" + g.value
	}
	return "ready"
}

// verdict is a goal's view of one object.
type verdict struct {
	Status
	met bool
	// hopeless means that waiting longer is of no use.
	hopeless bool
}

// judge holds an object that exists against the goal.
func (g Goal) judge(obj *unstructured.Unstructured) verdict {
	status := Of(obj)
	var missing string
	switch g.mode {
	case forReady:
		return verdict{Status: status, met: status.State == Ready, hopeless: status.State == Failed}
	case forDeletion:
		if status.State != Terminating {
			status.Reason = "not being deleted"
		}
		return verdict{Status: status}
	case forCreation:
	case forCondition:
		missing = g.missingCondition(obj)
	case forPath:
		missing = g.missingValue(obj)
	}
	if missing == "" {
		return verdict{Status: status, met: true}
	}
	// Other kinds can leave a failure behind, and the goal may be just that.
	kind := obj.GroupVersionKind().GroupKind()
	ended := status.State == Failed && (kind == builtin.Job || nested.Text(obj.Object, "status", "phase") == "Failed" && kind == builtin.Pod)
	if ended {
		missing = joined(missing, status.Reason)
	}
	return verdict{Status: Status{status.State, missing}, hopeless: ended && g.mode == forCondition}
}

func (g Goal) missingCondition(obj *unstructured.Unstructured) string {
	c, found := findCondition(obj, g.name)
	if !found {
		return "has no condition " + g.name
	}
	seen, tracked := nested.Integer(obj.Object, "status", "observedGeneration")
	if c.generation != 0 && (!tracked || !isBuiltInGroup(obj.GroupVersionKind().Group)) {
		seen, tracked = c.generation, true
	}
	if tracked && seen < obj.GetGeneration() {
		return fmt.Sprintf("condition %s is from generation %d, not %d", c.kind, seen, obj.GetGeneration())
	}
	if !strings.EqualFold(c.status, g.value) {
		return joined("condition "+c.kind+" is "+c.status, c.text())
	}
	return ""
}

func (g Goal) missingValue(obj *unstructured.Unstructured) string {
	// A parsed path keeps state while it runs, so each use parses its own.
	path := jsonpath.New("goal").AllowMissingKeys(true)
	if err := path.Parse(g.name); err != nil {
		return err.Error()
	}
	secret := obj.GroupVersionKind().GroupKind() == builtin.Secret
	results, err := path.FindResults(obj.Object)
	if err != nil && !secret {
		return joined(g.name+" is not set", err.Error())
	}
	if err != nil || len(results) == 0 || len(results[0]) == 0 {
		return g.name + " is not set"
	}
	for _, result := range results[0] {
		value := result.Interface()
		if value == nil {
			return g.name + " is not set"
		}
		found, isText := value.(string)
		if !isText {
			encoded, _ := json.Marshal(value) // it was decoded from JSON
			found = string(encoded)
		}
		switch {
		case g.anyValue || found == g.value:
		case secret:
			return g.name + " has another value"
		default:
			return fmt.Sprintf("%s is %.80q, not %q", g.name, found, g.value)
		}
	}
	return ""
}
