package manifest

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/manifest/internal/document"
)

// Object is a Kubernetes object and the place that it came from.
type Object struct {
	*unstructured.Unstructured
	Source Source

	text *place
	// empty is what [EmptyInputs] returns. It is a pointer so that objects can be compared.
	empty *[]string
}

// place is where an object stands within a part of a file.
type place struct {
	locator  *document.Locator
	document int
	path     []string // through the lists around the object
}

// Locate returns the place of a field in the text that the object was read from. The path is
// made of keys and decimal list indexes, as in Locate("spec", "containers", "0", "image").
// For a field that the text lacks, it is the place of the nearest field around it; for an
// object that was not read from text, it is the object's Source.
//
// The first call parses the object's document again.
func (o Object) Locate(path ...string) Source {
	if o.text == nil {
		return o.Source
	}
	return Source{File: o.Source.File, Line: o.text.locator.Line(o.text.document, slices.Concat(o.text.path, path))}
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
