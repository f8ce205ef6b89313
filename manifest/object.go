package manifest

import (
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Object is a Kubernetes object and the place that it came from.
type Object struct {
	*unstructured.Unstructured
	Source Source
}

// Source is a place in an input.
type Source struct {
	// File is a path, a URL without its credentials, or a name such as "<stdin>".
	File string `json:"file,omitempty"`
	// Line counts from 1. It is 0 for an object that was not read from text.
	Line int `json:"line,omitempty"`
}

// String returns "file:line", or as much of it as is known.
func (s Source) String() string {
	if s.Line == 0 {
		return s.File
	}
	return s.File + ":" + strconv.Itoa(s.Line)
}
