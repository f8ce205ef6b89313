package manifest

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/serverset"
)

// expand adds the objects that value stands for: itself, or the items of a list.
// The argument at holds only value's place.
func (p *piece) expand(at Object, value any, itemLines []int) {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			p.expand(at.item(itemLines, i), item, nil)
		}
	case map[string]any:
		if isList(value) {
			p.expandList(at, value, itemLines)
			return
		}
		at.Unstructured = &unstructured.Unstructured{Object: value}
		if err := checkIdentity(at); err != nil {
			p.errs = append(p.errs, err)
			return
		}
		dropServerFields(value)
		p.errs = append(p.errs, checkText(at)...)
		p.objects = append(p.objects, at)
	default:
		p.errs = append(p.errs, errorAt(at.Source, "expected a Kubernetes object, found %s", describe(value)))
	}
}

// item returns the place of a list's ith item, given the keys that lead to the list.
func (o Object) item(lines []int, i int, keys ...string) Object {
	if o.text == nil {
		return o
	}
	steps := append(slices.Clone(keys), strconv.Itoa(i))
	item := Object{Source: o.Source, text: &place{o.text.locator, o.text.document, slices.Concat(o.text.path, steps)}}
	if i < len(lines) {
		item.Source.Line = lines[i]
	} else {
		item.Source = o.Locate(steps...)
	}
	return item
}

// isList tells a list from a custom resource whose kind happens to end in "List".
func isList(fields map[string]any) bool {
	kind, _ := fields["kind"].(string)
	_, hasItems := fields["items"]
	return kind == "List" || hasItems && strings.HasSuffix(kind, "List")
}

func (p *piece) expandList(at Object, list map[string]any, itemLines []int) {
	kind, _ := list["kind"].(string)
	value, present := list["items"]
	items, ok := value.([]any)
	if !present {
		p.errs = append(p.errs, errorAt(at.Source, "the %s has no items", kind))
	} else if !ok && value != nil {
		p.errs = append(p.errs, errorAt(at.Locate("items"), "the items of a %s must be a list, not %s", kind, describe(value)))
	}
	for i, item := range items {
		// The server leaves the type out of the items of a typed list.
		if fields, ok := item.(map[string]any); ok && kind != "List" && fields["kind"] == nil && fields["apiVersion"] == nil {
			fields["apiVersion"], fields["kind"] = list["apiVersion"], strings.TrimSuffix(kind, "List")
		}
		p.expand(at.item(itemLines, i, "items"), item, nil)
	}
}

// objectLike reports whether value may have been meant as an object, however broken.
func objectLike(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, objectLike)
	case map[string]any:
		metadata, _ := value["metadata"].(map[string]any)
		return value["apiVersion"] != nil && value["kind"] != nil || metadata["name"] != nil || isList(value)
	}
	return false
}

func checkIdentity(o Object) error {
	if o.Object["apiVersion"] == nil && o.Object["kind"] == nil {
		return errorAt(o.Source, "not a Kubernetes object: it has no apiVersion and no kind%s", misspelling(o.Object, "kind"))
	}
	for _, key := range []string{"kind", "apiVersion"} {
		if value := o.Object[key]; value == nil || value == "" {
			return errorAt(o.Source, "the object has no %s%s", key, misspelling(o.Object, key))
		} else if _, ok := value.(string); !ok {
			return errorAt(o.Locate(key), "%s must be text, not %s", key, describe(value))
		}
	}
	version, err := schema.ParseGroupVersion(o.GetAPIVersion())
	if err != nil || version.Version == "" {
		return errorAt(o.Locate("apiVersion"), "apiVersion %q is not VERSION or GROUP/VERSION", o.GetAPIVersion())
	}
	if version.Group == "kustomize.config.k8s.io" {
		return &Error{Source: o.Source, Err: ErrKustomization}
	}
	metadata, ok := o.Object["metadata"].(map[string]any)
	if !ok && o.Object["metadata"] != nil {
		return errorAt(o.Locate("metadata"), "the metadata of the %s must be a map, not %s", o.GetKind(), describe(o.Object["metadata"]))
	}
	if name := metadata["name"]; (name == nil || name == "") && o.GetGenerateName() == "" {
		return errorAt(o.Locate("metadata"), "the %s has no metadata.name%s%s",
			o.GetKind(), misspelling(o.Object, "metadata"), misspelling(metadata, "name"))
	}
	for _, key := range []string{"name", "namespace"} {
		if text, _ := metadata[key].(string); strings.Contains(text, "{{") {
			return errorAt(o.Locate("metadata", key), "unrendered template ({{ … }}) in metadata.%s: render it first", key)
		}
	}
	return nil
}

func misspelling(fields map[string]any, want string) string {
	for key := range fields {
		if key != want && strings.EqualFold(strings.TrimSpace(key), want) {
			return " (" + strconv.Quote(key) + " must be spelt " + strconv.Quote(want) + ")"
		}
	}
	return ""
}

// dropServerFields makes the output of "kubectl get" a manifest again. Status stays
// in a handwritten object, since a custom resource may have no other way to get one.
func dropServerFields(fields map[string]any) {
	metadata, _ := fields["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	annotated := len(annotations) > 0
	uid, _ := metadata["uid"].(string)
	version, _ := metadata["resourceVersion"].(string)
	if uid != "" || version != "" {
		delete(fields, "status")
		maps.DeleteFunc(annotations, serverset.Annotation)
	}
	delete(annotations, serverset.LastApplied)
	if annotated && len(annotations) == 0 {
		delete(metadata, "annotations")
	}
	maps.DeleteFunc(metadata, serverset.Field)
}

func describe(value any) string {
	switch value.(type) {
	case nil:
		return "nothing"
	case string:
		return "text"
	case bool:
		return "a boolean"
	case []any:
		return "a list"
	case map[string]any:
		return "a map"
	}
	return "a number"
}
