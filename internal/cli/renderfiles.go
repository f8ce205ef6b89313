package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/thole-dev/thole/manifest"
)

// writeRendered writes each document to a file in dir. It replaces files of those names, and leaves others alone.
func writeRendered(a *app, dir string, objects []manifest.Object, documents [][]byte) (err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	written := map[string]bool{}
	for i, o := range objects {
		name, mode := renderedName(o, written), fs.FileMode(0o644)
		if o.GetKind() == "Secret" || len(o.Decrypted()) > 0 {
			mode = 0o600
		}
		written[name] = true
		// A new file has the mode that is asked for, and takes the place of a link instead of following it.
		const temporary = ".thole-render"
		_ = root.Remove(temporary)
		if err = root.WriteFile(temporary, documents[i], mode); err == nil {
			err = root.Rename(temporary, name)
		}
		if err != nil {
			_ = root.Remove(temporary)
			return fmt.Errorf("writing to %s: %w", dir, err)
		}
	}
	a.notef("Files written to %s: %d", dir, len(written))
	others, err := fs.Glob(root.FS(), "*.yaml")
	if others = slices.DeleteFunc(others, func(name string) bool { return written[name] }); len(others) > 0 {
		a.notef("warning: %s has other manifests too, which may be from an earlier run: %s", dir, strings.Join(others, ", "))
	}
	return err
}

var unfitForFiles = regexp.MustCompile(`[^a-z0-9.-]`)

// renderedName returns [NAMESPACE_]KIND[.GROUP]_NAME.yaml, with a number if that is taken, as it is when two hooks have one name.
func renderedName(o manifest.Object, taken map[string]bool) string {
	var parts []string
	for _, part := range []string{o.GetNamespace(), o.GroupVersionKind().GroupKind().String(), cmp.Or(o.GetName(), o.GetGenerateName())} {
		if part != "" {
			parts = append(parts, unfitForFiles.ReplaceAllString(strings.ToLower(part), "-"))
		}
	}
	// File systems stop at 255 bytes, and a name alone may have 253.
	stem := fmt.Sprintf("%.200s", strings.TrimLeft(strings.Join(parts, "_"), "."))
	name := stem + ".yaml"
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("%s_%d.yaml", stem, n)
	}
	return name
}
