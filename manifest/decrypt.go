package manifest

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest/internal/document"
	"github.com/thole-dev/thole/manifest/internal/encrypted"
)

// ErrEncrypted marks an object that holds values encrypted with SOPS, where nothing can decrypt them.
var ErrEncrypted = errors.New("encrypted with SOPS")

// Decrypter decrypts what SOPS has encrypted. Package sops has the implementation, so that only its users link it.
type Decrypter interface {
	// DecryptFile returns the plain content of a file, and the values in it that were encrypted.
	// A file that is not encrypted is returned as it is, with no values.
	DecryptFile(ctx context.Context, name string, content []byte) (plain []byte, values []string, err error)
	// DecryptObject decrypts, in place, an object that has a "sops" field. It returns the keys of each decrypted field.
	DecryptObject(ctx context.Context, object map[string]any) (fields [][]string, err error)
}

// Masked returns the object as it may be shown: with a placeholder for each value that was decrypted.
// [Load] refuses such an object, and the API server such a Secret, so that a placeholder does not replace a real value.
func (o Object) Masked() Object {
	if decrypted.Fields(o.Object) == nil {
		return o
	}
	fields, _ := decrypted.Redact(o.Object, nil)
	if text := nested.Map(fields, "stringData"); isSecret(fields) && text != nil {
		data := map[string]any{}
		maps.Copy(data, nested.Map(fields, "data"))
		for key, value := range text {
			if value == decrypted.Hidden {
				data[key], fields["data"] = value, data
				delete(text, key)
				decrypted.Note(fields, decrypted.Field([]string{"data", key}))
			}
		}
		if len(text) == 0 {
			delete(fields, "stringData")
		}
	}
	o.Unstructured = &unstructured.Unstructured{Object: fields}
	return o
}

// Decrypted returns the object's values that were decrypted, as text.
func (o Object) Decrypted() []string { return decrypted.Values(o.Object) }

// NoteDecrypted is for objects that were made from secret values, such as a chart's from a decrypted values file.
// It notes on them each field that holds one, and all the data of a Secret. [Object.Masked] and diffs hide those.
//
// The note is the annotation thole.dev/decrypted. A [Loader] sets it for all that it decrypts.
func NoteDecrypted(objects []Object, values []string) {
	search := decrypted.NewSearch(values)
	for _, o := range objects {
		search.Note(o.Object)
	}
}

func isSecret(fields map[string]any) bool {
	return fields["kind"] == "Secret" && fields["apiVersion"] == "v1"
}

// decryptObject decrypts an object or a List that has a "sops" field, and returns the keys of the decrypted fields.
func (l *loading) decryptObject(ctx context.Context, object map[string]any) ([][]string, error) {
	switch {
	case !encrypted.Object(object) || encrypted.ForItsController(object):
		return nil, nil
	case l.Decrypter == nil:
		return nil, fmt.Errorf("%w, and no keys were given", ErrEncrypted)
	}
	isList := document.IsList(object) || encrypted.Value(nested.Text(object, "kind")) && object["items"] != nil
	fields, err := l.Decrypter.DecryptObject(ctx, object)
	for i := range fields {
		for isList && len(fields[i]) > 0 && fields[i][0] == "items" {
			fields[i] = fields[i][1:]
		}
	}
	return fields, err
}

// decrypt decrypts an object and the files in a Secret's data, and refuses one that is left with encrypted values.
func (l *loading) decrypt(ctx context.Context, o Object, inWhole [][]string) error {
	fields, err := l.decryptObject(ctx, o.Object) // An item of a List may have been a file of its own.
	if err != nil {
		return &Error{Source: o.Source, Err: err}
	}
	var names []string
	for _, keys := range append(fields, inWhole...) {
		names = append(names, decrypted.Field(keys))
	}
	decrypted.Note(o.Object, names...)
	if encrypted.ForItsController(o.Object) {
		return nil
	}
	if err := l.decryptData(ctx, o); err != nil {
		return err
	}
	var left []string
	decrypted.Walk(o.Object, make([]string, 0, 16), func(keys []string, value any) {
		if text, _ := value.(string); encrypted.Value(text) && (left == nil || slices.Compare(keys, left) < 0) {
			left = slices.Clone(keys)
		}
	})
	if left != nil {
		return leftEncrypted(o, left...)
	}
	return nil
}

func leftEncrypted(o Object, keys ...string) error {
	return errorAt(o.Locate(keys...), "%s is %w, but the \"sops\" section of its file, which is needed to decrypt it, is not there", strings.Join(keys, "."), ErrEncrypted)
}

// decryptData decrypts the values of a Secret that are whole SOPS files, as "kubectl create secret --from-file" makes them.
// It refuses such a file in a ConfigMap, where it would be of no use encrypted, and open to too many if not.
func (l *loading) decryptData(ctx context.Context, o Object) error {
	if !isSecret(o.Object) && (o.GetKind() != "ConfigMap" || o.GetAPIVersion() != "v1") {
		return nil
	}
	for _, field := range []string{"data", "stringData"} {
		values := nested.Map(o.Object, field)
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if err := l.decryptValue(ctx, o, field, key); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loading) decryptValue(ctx context.Context, o Object, field, key string) error {
	text, encoded := nested.Text(o.Object, field, key), isSecret(o.Object) && field == "data"
	if encoded {
		content, _ := base64.StdEncoding.DecodeString(text) // Others refuse what is not base64.
		text = string(content)
	}
	switch {
	case encrypted.Value(text):
		return leftEncrypted(o, field, key)
	case !encrypted.File(text):
		return nil
	case !isSecret(o.Object):
		return errorAt(o.Locate(field, key), "%s.%s of the ConfigMap is a file %w; put it into a Secret, or keep it so with the annotation %s: disabled",
			field, key, ErrEncrypted, encrypted.Switch)
	case l.Decrypter == nil:
		return errorAt(o.Locate(field, key), "%s.%s is %w, and no keys were given", field, key, ErrEncrypted)
	}
	plain, _, err := l.Decrypter.DecryptFile(ctx, key, []byte(text))
	if err != nil {
		return errorAt(o.Locate(field, key), "%s.%s: %w", field, key, err)
	}
	if text = string(plain); encoded {
		text = base64.StdEncoding.EncodeToString(plain)
	} else if !utf8.Valid(plain) {
		return errorAt(o.Locate(field, key), "%s.%s is not text once it is decrypted; move it to data", field, key)
	}
	nested.Map(o.Object, field)[key] = text
	decrypted.Note(o.Object, decrypted.Field([]string{field, key}))
	return nil
}

// verifyEncrypted has the decrypter check a file as a whole, which finds a change that SOPS did not make.
// The objects are then decrypted one by one, so that they keep their lines.
func (l *loading) verifyEncrypted(ctx context.Context, f *file) error {
	var texts []string
	for _, p := range f.pieces {
		if p.encrypted {
			texts = append(texts, p.part.Text)
		}
	}
	if texts == nil || slices.ContainsFunc(f.pieces, func(p piece) bool { return p.errs != nil }) {
		return nil
	}
	if _, _, err := l.Decrypter.DecryptFile(ctx, f.name, []byte(strings.Join(texts, "---\n"))); err != nil {
		return fileError(f.name, err)
	}
	return nil
}

func checkNotMasked(o Object) error {
	if slices.Contains(o.Decrypted(), decrypted.Hidden) {
		return errorAt(o.Source, "the %s was printed with its decrypted values hidden, and has %s in their place", o.GetKind(), decrypted.Hidden)
	}
	return nil
}
