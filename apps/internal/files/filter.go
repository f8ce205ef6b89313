package files

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
)

// filter is a file system without some of its files.
type filter struct {
	fs.FS
	hides func(name string) (bool, error)
}

// Filter leaves out the files that hides picks, and git's own folders. Other folders stay, though they may be empty.
func Filter(fsys fs.FS, hides func(name string) (bool, error)) fs.FS { return filter{fsys, hides} }

func (f filter) hidden(name string, isDir bool) (bool, error) {
	if slices.Contains(strings.Split(name, "/"), ".git") {
		return true, nil
	}
	if isDir || f.hides == nil {
		return false, nil
	}
	return f.hides(name)
}

func (f filter) Stat(name string) (fs.FileInfo, error) {
	about, err := fs.Stat(f.FS, name)
	if err != nil {
		return nil, err
	}
	if hidden, err := f.hidden(name, about.IsDir()); err != nil {
		return nil, err
	} else if hidden {
		return nil, notExist(name)
	}
	return about, nil
}

func (f filter) Open(name string) (fs.File, error) {
	if _, err := f.Stat(name); err != nil {
		return nil, err
	}
	return f.FS.Open(name)
}

func (f filter) ReadDir(name string) ([]fs.DirEntry, error) {
	if hidden, _ := f.hidden(name, true); hidden {
		return nil, notExist(name)
	}
	entries, err := fs.ReadDir(f.FS, name)
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		hidden, failed := f.hidden(path.Join(name, entry.Name()), entry.IsDir())
		err = errors.Join(err, failed)
		return hidden
	}), err
}

func (f filter) ReadLink(name string) (string, error)   { return fs.ReadLink(f.FS, name) }
func (f filter) Lstat(name string) (fs.FileInfo, error) { return fs.Lstat(f.FS, name) }

// Flux leaves out the first list always, and the second unless there are rules.
var (
	alwaysIgnored    = parseRules(".gitignore\n.gitmodules\n.gitattributes", nil)
	ignoredByDefault = parseRules(strings.ReplaceAll("*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ .travis.yml .gitlab-ci.yml "+
		"appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml codeship-steps.yml **/.goreleaser.yml **/.sops.yaml **/.flux.yaml", " ", "\n"), nil)
)

func parseRules(text string, folder []string) (rules []gitignore.Pattern) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) != "" && line[0] != '#' {
			rules = append(rules, gitignore.ParsePattern(line, folder))
		}
	}
	return rules
}

// Ignore leaves out what Flux would, by the .sourceignore files above each file and then by the rules given.
func Ignore(fsys fs.FS, rules string) fs.FS {
	last := parseRules(rules, nil)
	var mu sync.Mutex
	byFolder := map[string][]gitignore.Pattern{}
	return Filter(fsys, func(name string) (bool, error) {
		mu.Lock()
		defer mu.Unlock()
		var all []gitignore.Pattern
		steps := strings.Split(name, "/")
		for i := range steps {
			file := path.Join(path.Join(steps[:i]...), ".sourceignore")
			if _, known := byFolder[file]; !known {
				text, err := Read(fsys, file)
				if err != nil && !errors.Is(err, fs.ErrNotExist) {
					return false, err
				}
				byFolder[file] = parseRules(string(text), steps[:i])
			}
			all = append(all, byFolder[file]...)
		}
		if all = append(all, last...); len(all) == 0 {
			all = ignoredByDefault
		}
		return gitignore.NewMatcher(slices.Concat(alwaysIgnored, all)).Match(steps, false), nil
	})
}
