package manifest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/serverset"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// expand adds the objects of a document. The argument at holds only the document's place.
func (l *loading) expand(ctx context.Context, p *piece, at Object, doc document.Document) {
	whole, _ := doc.Value.(map[string]any)
	inWhole, err := l.decryptObject(ctx, whole)
	if err != nil {
		p.errs = append(p.errs, &Error{Source: at.Source, Err: err})
		return
	}
	p.encrypted = inWhole != nil && p.origin == nil
	for _, item := range doc.Items() {
		o := at
		if at.text != nil && item.Path != nil {
			o.text = &place{at.text.locator, at.text.document, slices.Concat(at.text.path, item.Path)}
			if o.Source.Line = item.Line; item.Line == 0 {
				o.Source = o.Locate()
			}
		}
		fields, isMap := item.Value.(map[string]any)
		o.Unstructured = &unstructured.Unstructured{Object: fields}
		if !isMap {
			p.errs = append(p.errs, errorAt(o.Source, "expected a Kubernetes object, found %s", describe(item.Value)))
		} else if errs := l.resolve(ctx, p, o, inWhole); errs != nil {
			p.errs = append(p.errs, errs...)
		} else if err := cmp.Or(checkSecretKeys(o), checkIdentity(o), checkNotMasked(o)); err != nil {
			p.errs = append(p.errs, err)
		} else {
			dropServerFields(fields)
			p.errs = append(p.errs, checkText(o)...)
			p.objects = append(p.objects, o)
		}
	}
}

// resolve decrypts an object, and then replaces its variables. The fields inWhole have been decrypted with its document.
func (l *loading) resolve(ctx context.Context, p *piece, o Object, inWhole [][]string) []error {
	if err := l.decrypt(ctx, o, inWhole); err != nil {
		return []error{err}
	}
	if p.secrets != nil {
		p.secrets.Note(o.Object)
	}
	return l.substitute(o)
}

// objectLike reports whether value may have been meant as an object, however broken.
func objectLike(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, objectLike)
	case map[string]any:
		metadata, _ := value["metadata"].(map[string]any)
		return value["apiVersion"] != nil && value["kind"] != nil || metadata["name"] != nil || document.IsList(value)
	}
	return false
}

func checkIdentity(o Object) error {
	switch items := o.Object["items"]; {
	case document.IsList(o.Object) && items == nil:
		return errorAt(o.Source, "the List has no items")
	case document.IsList(o.Object):
		return errorAt(o.Locate("items"), "the items of a %s must be a list, not %s", o.GetKind(), describe(items))
	case o.Object["apiVersion"] == nil && o.Object["kind"] == nil:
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
