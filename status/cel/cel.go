// Package cel judges readiness by CEL expressions over an object: those in its own annotations, or Flux's
// healthCheckExprs. It is apart from package status so that only its users link CEL.
//
// In an expression, self (or object) is the whole object, and apiVersion, kind, metadata, spec, status and data are
// those fields of it. The functions are CEL's own, with its extensions for strings, sets, encoders and optional values.
// No expression is asked while the object is being deleted, or while its status.observedGeneration is behind.
package cel

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status"
)

const (
	// ReadyWhen is the annotation whose expression holds when the object is ready.
	ReadyWhen = "thole.dev/ready-when"
	// FailedWhen is the annotation whose expression holds when the object will not become ready unless someone acts.
	FailedWhen = "thole.dev/failed-when"
)

// Rule judges an object, or returns false to leave it to [status.Of]. It suits [status.WaitOptions] and the options of package apply.
type Rule = func(*unstructured.Unstructured) (status.Status, bool)

func annotation(obj *unstructured.Unstructured, key string) (source, bool) {
	text, found := nested.Map(obj.Object, "metadata", "annotations")[key].(string)
	return source{text: text, checked: true}, found
}

// Check compiles the annotations of the objects, and returns a [*manifest.Error] for each expression that is at fault.
// Call it before writing them.
func Check(objects []manifest.Object) error {
	var errs []error
	for _, o := range objects {
		for _, key := range []string{ReadyWhen, FailedWhen} {
			if s, found := annotation(o.Unstructured, key); found {
				if _, err := s.compile(); err != nil {
					errs = append(errs, &manifest.Error{
						Source: o.Locate("metadata", "annotations", key),
						Err:    fmt.Errorf("%s %s: %s: %w", o.GetKind(), o.GetName(), key, err),
					})
				}
			}
		}
	}
	return errors.Join(errs...)
}

// Annotations is the [Rule] of [ReadyWhen] and [FailedWhen]. The latter is asked first, and an object that has only that is
// otherwise left to its kind's rule. An expression that names a field which the object lacks does not hold.
// One that cannot be compiled, or that costs too much, fails the object.
func Annotations(obj *unstructured.Unstructured) (status.Status, bool) {
	if obj == nil || obj.GetDeletionTimestamp() != nil {
		return status.Status{}, false
	}
	ready, hasReady := annotation(obj, ReadyWhen)
	failed, hasFailed := annotation(obj, FailedWhen)
	if !hasReady && !hasFailed {
		return status.Status{}, false
	}
	if s, isBehind := behind(obj); isBehind {
		return s, true
	}
	if hasFailed {
		switch o := failed.evaluate(obj); {
		case o.holds:
			return status.Status{State: status.Failed, Reason: FailedWhen + " holds: " + failed.brief()}, true
		case o.problem != "" && !o.lacksField:
			return undecided(FailedWhen, o), true
		}
	}
	if !hasReady {
		return status.Status{}, false
	}
	return readyIf(ReadyWhen, ready, obj), true
}

func behind(obj *unstructured.Unstructured) (status.Status, bool) {
	// A few kinds keep a hash there, as text.
	seen, tracked := nested.Map(obj.Object, "status")["observedGeneration"].(int64)
	if !tracked || seen >= obj.GetGeneration() {
		return status.Status{}, false
	}
	return status.Status{State: status.Updating, Reason: fmt.Sprintf("its controller has not seen generation %d yet", obj.GetGeneration())}, true
}

func undecided(name string, o outcome) status.Status {
	if o.hopeless {
		return status.Status{State: status.Failed, Reason: name + ": " + o.problem}
	}
	return status.Status{State: status.Updating, Reason: name + " cannot tell yet: " + o.problem}
}

func readyIf(name string, s source, obj *unstructured.Unstructured) status.Status {
	switch o := s.evaluate(obj); {
	case o.holds:
		return status.Status{State: status.Ready}
	case o.problem != "":
		return undecided(name, o)
	}
	return status.Status{State: status.Updating, Reason: name + " does not hold: " + s.brief()}
}

// HealthCheck is an entry of Flux's healthCheckExprs. Its expressions may name any top-level field as a variable.
type HealthCheck struct {
	// APIVersion and Kind say which objects it is for. Only the group of APIVersion counts, and no Kind means all of that group.
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind,omitempty"`
	// Current is required.
	Current    string `json:"current"`
	InProgress string `json:"inProgress,omitempty"`
	Failed     string `json:"failed,omitempty"`
}

// Health compiles the checks into one [Rule], which leaves the objects that none is for to [Annotations].
// As in Flux, InProgress is asked first, then Failed, then Current, and an object stays Updating
// while none holds or one cannot be evaluated.
func Health(checks ...HealthCheck) (Rule, error) {
	byKind := map[schema.GroupKind]HealthCheck{}
	for i, check := range checks {
		version, err := schema.ParseGroupVersion(check.APIVersion)
		kind := version.WithKind(check.Kind).GroupKind()
		if _, taken := byKind[kind]; taken {
			err = errors.New("an earlier entry is for the same kind")
		}
		if err == nil {
			err = check.compile()
		}
		if err != nil {
			return nil, fmt.Errorf("healthCheckExprs[%d] (%s): %w", i, kind, err)
		}
		byKind[kind] = check
	}
	return func(obj *unstructured.Unstructured) (status.Status, bool) {
		if obj == nil || obj.GetDeletionTimestamp() != nil {
			return status.Status{}, false
		}
		kind := obj.GroupVersionKind().GroupKind()
		for _, key := range []schema.GroupKind{kind, {Group: kind.Group}} {
			if check, found := byKind[key]; found {
				return check.judge(obj), true
			}
		}
		return Annotations(obj)
	}, nil
}

func (c HealthCheck) compile() error {
	for _, field := range [][2]string{{"current", c.Current}, {"inProgress", c.InProgress}, {"failed", c.Failed}} {
		if name, text := field[0], field[1]; text != "" || name == "current" {
			if _, err := (source{text: text}).compile(); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func (c HealthCheck) judge(obj *unstructured.Unstructured) status.Status {
	if s, isBehind := behind(obj); isBehind {
		return s
	}
	for _, step := range []struct {
		name  string
		when  source
		state status.State
	}{{"inProgress", source{text: c.InProgress}, status.Updating}, {"failed", source{text: c.Failed}, status.Failed}} {
		if step.when.text == "" {
			continue
		}
		switch o := step.when.evaluate(obj); {
		case o.holds:
			return status.Status{State: step.state, Reason: "the health check " + step.name + " holds: " + step.when.brief()}
		case o.problem != "":
			return undecided("the health check "+step.name, o)
		}
	}
	return readyIf("the health check current", source{text: c.Current}, obj)
}
