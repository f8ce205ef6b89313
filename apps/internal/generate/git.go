package generate

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gobwas/glob"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
)

func (g *generating) git(git *spec.GitGenerator) (found []parameters, err error) {
	if len(git.Directories)+len(git.Files) == 0 || git.RepoURL == "" {
		return nil, errors.New("git needs a repoURL, and directories or files")
	}
	fsys, err := g.open(git.RepoURL, git.Revision)
	if err != nil {
		return nil, err
	}
	find, patterns := findFiles, git.Files
	if len(git.Directories) > 0 {
		find, patterns = findFolders, git.Directories
	}
	// An exclusion holds wherever it stands.
	chosen := map[string]bool{}
	for _, pattern := range patterns {
		names, err := find(fsys, pattern.Path)
		if err != nil {
			return nil, fmt.Errorf("the path %q: %w", pattern.Path, err)
		}
		for _, name := range names {
			included, seen := chosen[name]
			chosen[name] = !pattern.Exclude && (included || !seen)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		if !chosen[name] {
			continue
		}
		contents, dir, file := []parameters{{}}, name, ""
		if len(git.Directories) == 0 {
			dir, file = path.Dir(name), path.Base(name)
			if contents, err = readParameters(fsys, name); err != nil {
				return nil, err
			}
		}
		for _, content := range contents {
			p, err := g.withValues(g.withPath(content, git.PathParamPrefix, dir, file), git.Values)
			if err != nil {
				return nil, err
			}
			found = append(found, p)
		}
	}
	return found, nil
}

// findFolders matches a folder name by name, and passes over hidden ones. It lists only the folders that the pattern leads through.
func findFolders(fsys fs.FS, pattern string) ([]string, error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, err
	}
	found := []string{"."}
	for step := range strings.SplitSeq(pattern, "/") {
		var below []string
		for _, dir := range found {
			entries, err := fs.ReadDir(fsys, dir)
			if err != nil {
				return nil, err
			}
			for _, entry := range entries {
				if matches, _ := path.Match(step, entry.Name()); matches && entry.IsDir() && entry.Name()[0] != '.' {
					below = append(below, path.Join(dir, entry.Name()))
				}
			}
		}
		found = below
	}
	return found, nil
}

// findFiles matches as "git ls-files" does, which is what Argo CD runs: a * goes across folders.
func findFiles(fsys fs.FS, pattern string) ([]string, error) {
	pattern, err := files.Join(".", pattern)
	if err != nil {
		return nil, err
	}
	compiled, err := glob.Compile(strings.NewReplacer("{", `\{`, "}", `\}`, "**", "*").Replace(pattern))
	if err != nil {
		return nil, err
	}
	return files.Find(fsys, files.FixedPart(pattern), func(name string) bool { return !files.IsPattern(pattern) || compiled.Match(name) })
}

// readParameters takes a file with one map, or with a list of them.
func readParameters(fsys fs.FS, name string) ([]parameters, error) {
	text, err := files.Read(fsys, name)
	if err != nil {
		return nil, err
	}
	var content any
	if err := yaml.Unmarshal(text, &content); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	items, isList := content.([]any)
	if !isList {
		items = []any{content}
	}
	all := make([]parameters, len(items))
	for i, item := range items {
		var isMap bool
		if all[i], isMap = item.(map[string]any); !isMap && item != nil {
			return nil, fmt.Errorf("%s must hold a map, or a list of maps", name)
		}
	}
	return all, nil
}

func (g *generating) withPath(content parameters, prefix, dir, file string) parameters {
	about := parameters{"basename": path.Base(dir), "basenameNormalized": normalize(path.Base(dir))}
	if file != "" {
		about["filename"], about["filenameNormalized"] = file, normalize(file)
	}
	p := parameters{}
	if g.goStyle {
		about["path"], about["segments"] = dir, strings.Split(dir, "/")
		if maps.Copy(p, content); prefix == "" {
			p["path"] = about
		} else {
			p[prefix] = parameters{"path": about}
		}
		return p
	}
	for key, value := range flatten(content) {
		p[key] = value
	}
	name := strings.TrimPrefix(prefix+".path", ".")
	p[name] = dir
	for key, value := range about {
		p[name+"."+key] = value
	}
	for i, segment := range strings.Split(dir, "/") {
		p[name+"["+strconv.Itoa(i)+"]"] = segment
	}
	return p
}

func (g *generating) withValues(p parameters, values map[string]string) (parameters, error) {
	filled := parameters{}
	for key, value := range values {
		var err error
		if filled[key], err = g.text(value, spec.Merge(p, g.outer)); err != nil {
			return nil, fmt.Errorf("git.values.%s: %w", key, err)
		}
	}
	for key, value := range filled {
		if g.goStyle {
			p["values"] = filled
		} else {
			p["values."+key] = value
		}
	}
	return p, nil
}
