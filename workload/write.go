package workload

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	yamlv2 "go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/wire/yamltext"
	"github.com/thole-dev/thole/manifest"
)

// WriteYAML writes the objects as one YAML stream. Equal objects give equal bytes.
func WriteYAML(w io.Writer, objects []*unstructured.Unstructured) error {
	for _, obj := range objects {
		text, err := encode(obj)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(w, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}

// WriteFiles writes each object to NAMESPACE/KIND_NAME.yaml under dir, which it creates if need be; cluster-scoped
// objects go to the folder "_cluster". It replaces files of those names and leaves others alone. Neither a name
// nor a symbolic link can place a file outside dir. A Secret's file is readable by its owner alone.
func WriteFiles(dir string, objects []*unstructured.Unstructured) (err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	for _, obj := range objects {
		if err := writeFile(root, obj); err != nil {
			return fmt.Errorf("writing to %s: %w", dir, err)
		}
	}
	return nil
}

func writeFile(root *os.Root, obj *unstructured.Unstructured) error {
	text, err := encode(obj)
	if err != nil {
		return err
	}
	name, mode := fileName(obj), fs.FileMode(0o644)
	if obj.GroupVersionKind() == secretKind {
		mode = 0o600
	}
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	// A new file has the mode asked for, and a full disk does not cost the previous export.
	temporary := name + ".tmp"
	_ = root.Remove(temporary)
	if err := root.WriteFile(temporary, text, mode); err != nil {
		_ = root.Remove(temporary)
		return err
	}
	return root.Rename(temporary, name)
}

func fileName(obj *unstructured.Unstructured) string {
	folder := "_cluster"
	if obj.GetNamespace() != "" {
		folder = strings.ReplaceAll(escaped(obj.GetNamespace()), ".", "%2E")
	}
	name := escaped(strings.ToLower(obj.GroupVersionKind().GroupKind().String())) + "_" + escaped(obj.GetName())
	// File systems stop at 255 bytes, and a name alone may have 253.
	if len(name) > 200 {
		name = fmt.Sprintf("%s_%.8x", name[:180], sha256.Sum256([]byte(name)))
	}
	return folder + "/" + name + ".yaml"
}

// escaped keeps different names different on any file system, also one that ignores case.
func escaped(name string) string {
	var text strings.Builder
	for _, b := range []byte(name) {
		if b == '-' || b == '.' || ('0' <= b && b <= '9') || ('a' <= b && b <= 'z') {
			text.WriteByte(b)
		} else {
			fmt.Fprintf(&text, "%%%02X", b)
		}
	}
	return text.String()
}

// encode returns YAML that is checked to read back as obj. The few objects that the
// YAML encoder would change, such as one with the key "<<", are written in YAML's JSON style.
func encode(obj *unstructured.Unstructured) ([]byte, error) {
	want, err := json.Marshal(obj.Object)
	if err != nil {
		return nil, fmt.Errorf("encoding %s %q: %w", obj.GetKind(), obj.GetName(), err)
	}
	if text, err := yamlv2.Marshal(ordered(obj.Object)); err == nil && readsAs(text, want) {
		return text, nil
	}
	return append(yamltext.Escape(want), '\n'), nil
}

// readsAs reports whether kubectl reads text as the JSON want, and our stricter loader has no objection to its spelling.
func readsAs(text, want []byte) bool {
	if got, err := yaml.YAMLToJSON(text); err != nil || !bytes.Equal(got, want) {
		return false
	}
	if _, err := manifest.Load(text); err == nil {
		return true
	}
	_, err := manifest.Load(want)
	return err != nil
}

// ordered sorts keys by their bytes: the encoder's own order is not total where keys mix letters and digits.
func ordered(value any) any {
	switch value := value.(type) {
	case map[string]any:
		items := make(yamlv2.MapSlice, 0, len(value))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			items = append(items, yamlv2.MapItem{Key: key, Value: ordered(value[key])})
		}
		return items
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = ordered(item)
		}
		return items
	}
	return value
}
