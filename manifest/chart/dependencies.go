package chart

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	helm "helm.sh/helm/v4/pkg/chart/v2"

	"github.com/thole-dev/thole/manifest"
)

var errNotInCharts = errors.New("it is not in the charts folder")

// complete adds the dependencies that the chart's own charts folder lacks. The folder is nil for a chart from an archive.
func (l *loading) complete(ctx context.Context, n *node, folder *location, depth int) error {
	for _, dependency := range n.missing() {
		// Several aliases may name one chart.
		if n.has(dependency) {
			continue
		}
		source, err := l.sourceOf(n, dependency, folder)
		var sub *node
		if err == nil {
			sub, err = l.load(ctx, source, depth+1)
		}
		if err == nil && sub.metadata.Name != dependency.Name {
			err = fmt.Errorf("the chart at %s is named %s", sub.Shown, sub.metadata.Name)
		}
		switch {
		case errors.Is(err, errTooDeep) && depth > 0:
			return errTooDeep
		case err != nil:
			return n.dependencyError(dependency, err)
		}
		n.add(sub)
	}
	for _, dependency := range n.metadata.Dependencies {
		if !n.has(dependency) {
			l.warnings = append(l.warnings, Warning{n.placeOf(dependency), fmt.Sprintf(
				"the charts folder has %s in a version that does not fit %q; as with Helm, it is used all the same", dependency.Name, dependency.Version)})
		}
	}
	return nil
}

// missing returns the dependencies of which there is no subchart in any version.
func (n *node) missing() []*helm.Dependency {
	return slices.DeleteFunc(slices.Clone(n.metadata.Dependencies), func(dependency *helm.Dependency) bool {
		return n.has(&helm.Dependency{Name: dependency.Name})
	})
}

func (n *node) has(dependency *helm.Dependency) bool {
	return slices.ContainsFunc(n.Subcharts, func(sub *node) bool {
		return sub.metadata.Name == dependency.Name && checkVersion(sub.metadata.Version, dependency.Version) == nil
	})
}

func (l *loading) sourceOf(n *node, dependency *helm.Dependency, folder *location) (Source, error) {
	if dependency.Repository == "" {
		return Source{}, fmt.Errorf("%w, and has no repository", errNotInCharts)
	}
	if path, isLocal := strings.CutPrefix(dependency.Repository, "file://"); isLocal {
		if folder == nil {
			return Source{}, fmt.Errorf("%w, and an archive cannot refer to a folder", errNotInCharts)
		}
		return Source{Chart: folder.join(path).path, FS: folder.fs, Version: dependency.Version}, nil
	}
	var err error
	source := Source{Chart: dependency.Name, Repository: dependency.Repository}
	if !isURL(source.Repository) {
		name := strings.TrimPrefix(strings.TrimPrefix(source.Repository, "@"), "alias:")
		if source.Repository, err = l.repositoryNamed(name); source.Repository == "" {
			return Source{}, cmp.Or(err, fmt.Errorf("%w, and its repository %q is neither a URL nor a name that Helm knows", errNotInCharts, name))
		}
	}
	source.Version, err = n.lockedVersion(dependency)
	return source, err
}

// lockedVersion returns the version in the chart's lock file or, if it has none, the dependency's own range.
func (n *node) lockedVersion(dependency *helm.Dependency) (string, error) {
	for _, name := range []string{"Chart.lock", "requirements.lock"} {
		if _, ok := n.Files[name]; !ok {
			continue
		}
		var lock helm.Lock
		if err := n.decode(name, &lock); err != nil {
			return "", err
		}
		for _, locked := range lock.Dependencies {
			if locked != nil && locked.Name == dependency.Name && (locked.Version == dependency.Version || checkVersion(locked.Version, dependency.Version) == nil) {
				return locked.Version, nil
			}
		}
		return "", fmt.Errorf("%s has no version of it that fits %q; renew that file with 'helm dependency update'", name, dependency.Version)
	}
	return dependency.Version, nil
}

func (n *node) placeOf(dependency *helm.Dependency) manifest.Source {
	name := "requirements.yaml"
	if _, ok := n.Files[name]; !ok {
		name = chartFile
	}
	source := n.place(name)
	source.Line = lineOf(n.Files[name], "dependencies", strconv.Itoa(slices.Index(n.metadata.Dependencies, dependency)))
	return source
}

func (n *node) dependencyError(dependency *helm.Dependency, err error) error {
	return &manifest.Error{Source: n.placeOf(dependency), Err: fmt.Errorf("dependency %s: %w", dependency.Name, err)}
}
