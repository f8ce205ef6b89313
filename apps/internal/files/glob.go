package files

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/gobwas/glob"
)

// IsPattern reports whether a path has wildcards.
func IsPattern(name string) bool { return strings.ContainsAny(name, "*?[") }

// FixedPart returns the folder in which all matches of a pattern lie.
func FixedPart(pattern string) string {
	if i := strings.IndexAny(pattern, "*?[{"); i >= 0 {
		return path.Dir(pattern[:i] + "x")
	}
	return path.Clean(pattern)
}

// Compile returns a function that matches paths. A * stays within one name, and a ** stands for any number of folders, or none.
func Compile(pattern string) (func(name string) bool, error) {
	steps := strings.Split(path.Clean(pattern), "/")
	matchers := make([]glob.Glob, len(steps))
	for i, step := range steps {
		var err error
		if matchers[i], err = glob.Compile(step); err != nil {
			return nil, fmt.Errorf("the pattern %q is not valid: %w", pattern, err)
		}
	}
	return func(name string) bool {
		names := strings.Split(name, "/")
		// reached[n] says that the steps so far match the first n names.
		reached := make([]bool, len(names)+1)
		reached[0] = true
		for i, step := range steps {
			next := make([]bool, len(reached))
			for n := range next {
				if step == "**" {
					next[n] = reached[n] || n > 0 && next[n-1]
				} else {
					next[n] = n > 0 && reached[n-1] && matchers[i].Match(names[n-1])
				}
			}
			reached = next
		}
		return reached[len(names)]
	}, nil
}

// Find returns the files at or beneath a path that match, in the order of a walk. A path that is not there has none.
func Find(fsys fs.FS, root string, matches func(name string) bool) (found []string, err error) {
	err = fs.WalkDir(fsys, root, func(name string, entry fs.DirEntry, err error) error {
		if name == root && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil && !entry.IsDir() && matches(name) {
			found = append(found, name)
		}
		return err
	})
	return found, err
}
