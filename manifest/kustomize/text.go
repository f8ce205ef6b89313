package kustomize

import (
	"bytes"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// Kustomize reads fewer forms of YAML and JSON than the loader, and drops some without a word: all but the first
// document of a file in UTF-16, of JSON values in a row, or of documents that end in "...". So the loader's parser
// reads each file, and kustomize gets one document after another: as it was written if that is safe, and else as JSON.

// parsed is one document of a file.
type parsed struct {
	document.Document
	part document.Part
	// simple is set if kustomize can be given the part as it was written.
	simple bool
}

// parse returns a file's documents, without the empty ones, and its masked text.
func (r *reader) parse(name string, raw []byte) (docs []parsed, text string, err error) {
	if text, err = document.Decode(raw); err != nil {
		return nil, "", err
	}
	// Unlike kubectl, kustomize does not end the last line, which shows in a final block scalar.
	if !bytes.HasSuffix(bytes.TrimSuffix(raw, []byte{0}), []byte("\n")) && !bytes.HasSuffix(raw, []byte("\r")) {
		text = strings.TrimSuffix(text, "\n")
	}
	parts, err := document.Split(text, strings.HasSuffix(strings.ToLower(name), ".json"), &r.budget)
	if err != nil {
		return nil, "", err
	}
	for _, part := range parts {
		values, simple, err := part.ParseYAML12(&r.budget)
		if err != nil {
			return nil, "", err
		}
		for _, value := range values {
			if value.Value != nil {
				docs = append(docs, parsed{value, part, simple})
			}
		}
	}
	text, err = r.mask(text)
	return docs, text, err
}

func (r *reader) mask(text string) (string, error) {
	masked, err := document.Mask(text)
	r.masked = r.masked || masked != text
	return masked, err
}

// noteIfEmpty takes no name for text that stands in a kustomization, which no generator writes by itself.
func (r *reader) noteIfEmpty(name, text string) {
	if name != "" && document.Empty(text) {
		r.empty = append(r.empty, name)
	}
}

// textOf returns the text for kustomize of a document or an item of it.
func (r *reader) textOf(doc parsed, item document.Item) (string, error) {
	text, err := doc.part.Text, error(nil)
	if !doc.simple || item.Path != nil {
		text, err = toJSON(item.Value)
	}
	if err != nil {
		return "", err
	}
	return r.mask(text)
}

// resource is an object of a resource file, or a plugin's configuration.
type resource struct {
	unstructured.Unstructured
	text   string
	source manifest.Source
}

// objectsIn returns the objects of a file, and the text for kustomize of them all.
func (r *reader) objectsIn(name string, raw []byte) ([]*resource, []byte, error) {
	raw, err := r.decryptResource(name, raw)
	if err != nil {
		return nil, nil, err
	}
	docs, text, err := r.parse(name, raw)
	if err != nil {
		return nil, nil, err
	}
	r.noteIfEmpty(name, text)
	var objects []*resource
	var texts []string
	for _, doc := range docs {
		for _, item := range doc.Items() {
			fields, isMap := item.Value.(map[string]any)
			if isMap && len(fields) == 0 {
				continue
			}
			o := &resource{source: manifest.Source{File: name, Line: max(item.Line, doc.Line)}}
			o.Object = fields
			if o.text, err = r.textOf(doc, item); err != nil {
				return nil, nil, err
			}
			if o.GetKind() == "" || o.GetName() == "" {
				return nil, nil, &manifest.Error{Source: o.source, Err: whyNoObject(o.text)}
			}
			objects, texts = append(objects, o), append(texts, o.text)
		}
	}
	return objects, []byte(strings.Join(texts, "---\n")), nil
}

// whyNoObject returns what the loader says of a document without a kind or a name.
func whyNoObject(text string) error {
	_, err := manifest.Load([]byte(text))
	if fault, ok := errors.AsType[*manifest.Error](err); ok {
		return fault.Err
	}
	return errors.New("the object has no metadata.name, which kustomize needs")
}

// preparePatch takes strategic merge patches, or the list of operations of a JSON patch.
func (r *reader) preparePatch(name string, raw []byte) ([]byte, error) {
	raw, err := r.decrypt(name, raw)
	if err != nil {
		return nil, err
	}
	docs, text, err := r.parse(name, raw)
	if err != nil || len(docs) == 0 {
		r.noteIfEmpty(name, text)
		return []byte(text), err
	}
	if _, isList := docs[0].Value.([]any); isList {
		return []byte(text), onlyOne(docs)
	}
	texts := make([]string, len(docs))
	for i, doc := range docs {
		if texts[i], err = r.textOf(doc, document.Item{Value: doc.Value}); err != nil {
			return nil, err
		}
		patch := unstructured.Unstructured{}
		if patch.Object, _ = doc.Value.(map[string]any); len(patch.Object) > 0 && !document.IsList(patch.Object) && (patch.GetKind() == "" || patch.GetName() == "") {
			return nil, &document.Error{Line: doc.Line, Err: errors.New("a strategic merge patch needs a kind and a metadata.name, even if it has a target")}
		}
	}
	return []byte(strings.Join(texts, "---\n")), nil
}

// prepareSettings takes a file of which kustomize reads one document.
func (r *reader) prepareSettings(name string, raw []byte) ([]byte, error) {
	docs, text, err := r.parse(name, raw)
	return []byte(text), errors.Join(err, onlyOne(docs))
}

func onlyOne(docs []parsed) error {
	if len(docs) > 1 {
		return &document.Error{Line: docs[1].Line, Err: errors.New("a second document, which kustomize would leave out")}
	}
	return nil
}
