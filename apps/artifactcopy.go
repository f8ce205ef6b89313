package apps

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/yamltext"
)

// mountOf turns an ArtifactGenerator's copy into a mount. As in Flux, "dir/**" copies what a folder holds,
// any other pattern keeps the whole path of each match, and a plain path is copied as cp -r would.
func mountOf(operation spec.Copy, source, earlier fs.FS) (files.Mount, error) {
	_, pattern, _ := strings.Cut(operation.From, "/")
	pattern, fromErr := files.Join(".", pattern)
	to, toErr := files.Join(".", strings.TrimPrefix(operation.To, "@artifact/"))
	if err := cmp.Or(fromErr, toErr); err != nil {
		return files.Mount{}, err
	}
	from, selects := pattern, func(string) bool { return true }
	if files.IsPattern(pattern) {
		from = files.FixedPart(pattern)
	}
	about, err := fs.Stat(source, from)
	if err != nil {
		return files.Mount{}, err
	}
	mount := files.Mount{From: from, At: to}
	switch there, _ := fs.Stat(earlier, to); {
	case pattern == path.Join(from, "**"):
	case files.IsPattern(pattern):
		mount.At = path.Join(to, from)
		// A folder that matches is copied with all that it holds.
		if selects, err = files.Compile(pattern + "/**"); err != nil {
			return files.Mount{}, err
		}
		if found, err := files.Find(source, from, selects); err != nil || len(found) == 0 {
			return files.Mount{}, cmp.Or(err, errors.New("no file matches"))
		}
	case about.IsDir() || strings.HasSuffix(operation.To, "/") || there != nil && there.IsDir():
		mount.At = path.Join(to, path.Base(from))
	}
	var excludes []func(string) bool
	for _, exclude := range operation.Exclude {
		if !strings.Contains(exclude, "/") {
			exclude = "**/" + exclude
		}
		matches, err := files.Compile(exclude + "/**")
		if err != nil {
			return files.Mount{}, err
		}
		excludes = append(excludes, matches)
	}
	mount.FS = files.Filter(source, func(name string) (bool, error) {
		relative, _ := files.Within(from, name)
		return !selects(name) || slices.ContainsFunc(excludes, func(matches func(string) bool) bool { return matches(name) || matches(relative) }), nil
	})
	if operation.Strategy == "Merge" {
		mount.Merge = mergeYAML
	}
	return mount, nil
}

func mergeYAML(earlier, later []byte) ([]byte, error) {
	var base, over map[string]any
	if yaml.Unmarshal(earlier, &base) != nil || yaml.Unmarshal(later, &over) != nil {
		return nil, errors.New("only files that each hold a map in YAML can be merged")
	}
	return yamltext.Marshal(spec.Merge(base, over))
}
