// Package serverset lists the parts of an object's metadata that Kubernetes writes, and its author does not.
package serverset

// LastApplied is the annotation in which kubectl's client-side apply keeps a copy of the object.
const LastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// Field reports whether the API server sets this field of metadata. With [maps.DeleteFunc] it removes them all.
func Field(name string, _ any) bool {
	switch name {
	case "uid", "resourceVersion", "generation", "selfLink", "managedFields",
		"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds":
		return true
	}
	return false
}

// Annotation reports whether Kubernetes counts a workload's rollouts in this annotation.
func Annotation(key string, _ any) bool {
	return key == "deployment.kubernetes.io/revision" || key == "deprecated.daemonset.template.generation"
}
