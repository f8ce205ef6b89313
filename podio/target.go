// Package podio reaches into pods: it reads logs, runs commands and forwards
// ports, and goes on doing so while connections break and pods come and go.
//
// Each function takes a [Target]: a pod, a workload, a Service or a selector.
package podio

import (
	"fmt"
	"strings"
)

// A Target names one pod, or a changing set of pods. It is in the client's
// namespace unless [Target.In] or [Target.AllNamespaces] says otherwise.
type Target struct {
	kind, name    string
	selector      string
	namespace     string
	allNamespaces bool
}

// Pod is the pod of that name.
func Pod(name string) Target { return Target{kind: "pod", name: name} }

// Workload is the pods of an object. The kind is spelt as for kubectl, and may
// be CronJob or any kind that has a pod selector.
func Workload(kind, name string) Target { return Target{kind: kind, name: name} }

// Service is the pods that a Service selects. Ports are the Service's ports.
func Service(name string) Target { return Target{kind: "service", name: name} }

// Selector is the pods that match a label selector. The empty one matches all.
func Selector(labels string) Target { return Target{selector: labels} }

// ParseTarget reads "POD" or "KIND/NAME".
func ParseTarget(text string) (Target, error) {
	kind, name, found := strings.Cut(text, "/")
	if !found {
		kind, name = "pod", text
	}
	if kind == "" || name == "" || strings.Contains(name, "/") {
		return Target{}, fmt.Errorf("%q is not a target: write POD or KIND/NAME", text)
	}
	return Workload(kind, name), nil
}

// In returns the target in another namespace.
func (t Target) In(namespace string) Target {
	t.namespace, t.allNamespaces = namespace, false
	return t
}

// AllNamespaces returns the target in every namespace. Only a [Selector] can be used so.
func (t Target) AllNamespaces() Target {
	t.namespace, t.allNamespaces = "", true
	return t
}

// String returns KIND/NAME, or describes the selector.
func (t Target) String() string {
	if t.kind == "" {
		return fmt.Sprintf("selector %q", t.selector)
	}
	return t.kind + "/" + t.name
}
