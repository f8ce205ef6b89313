package apps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/strvals"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

// helm renders as "helm template" does, which is what Argo CD runs: each time is an install, and lookups find nothing.
func (s *argoSource) helm(ctx context.Context) ([]manifest.Object, error) {
	helm := cmp.Or(s.Helm, &spec.ArgoHelm{})
	c, err := s.findChart(ctx, helm)
	if errors.Is(err, ErrNotExpanded) {
		s.lookAtValues(ctx, helm)
	}
	if err != nil {
		return nil, err
	}
	options := chart.Options{
		Release: cmp.Or(helm.ReleaseName, s.app.Name), Namespace: cmp.Or(helm.Namespace, s.of.Destination.Namespace),
		SkipCRDs: helm.SkipCRDs, SkipSchema: helm.SkipSchemaValidation,
	}
	if options.Values, err = s.values(ctx, c, helm); err != nil {
		return nil, err
	}
	if options.Cluster, err = s.cluster(ctx); err != nil {
		return nil, err
	}
	options.Cluster.Lookup, options.Cluster.KubeVersion = nil, cmp.Or(helm.KubeVersion, options.Cluster.KubeVersion)
	if len(helm.APIVersions) > 0 {
		options.Cluster.APIVersions, options.Cluster.Live = helm.APIVersions, false
	}
	result, err := s.render(ctx, c, options, fmt.Sprint(helm.SkipTests))
	if err != nil {
		return nil, err
	}
	name, version := c.Name(), c.Version()
	s.addOption(func(o *apply.Options) { o.Source.Chart, o.Source.Version = name, version })
	return slices.DeleteFunc(result.Objects, func(o manifest.Object) bool {
		return helm.SkipTests && strings.Contains(o.GetAnnotations()[helmHook], "test")
	}), nil
}

func (s *argoSource) findChart(ctx context.Context, helm *spec.ArgoHelm) (*chart.Chart, error) {
	if s.Chart == "" {
		return s.localChart(ctx, s.got.Files, s.dir)
	}
	r := Remote{Kind: RemoteChart, URL: s.RepoURL, Chart: s.Chart, Semver: s.TargetRevision, PassCredentials: helm.PassCredentials}
	if !strings.Contains(r.URL, "://") {
		r.URL = "oci://" + r.URL
	}
	artifact, err := s.argoArtifact(ctx, r, s.of.Project)
	if err != nil {
		return nil, err
	}
	c, err := s.chartOf(ctx, artifact, r)
	if err == nil {
		s.got, s.dir = Artifact{Revision: c.Version()}, "."
	}
	return c, err
}

// lookAtValues has the files of values count as read, so that a comparison names those that change. Their faults show with the chart.
func (s *argoSource) lookAtValues(ctx context.Context, helm *spec.ArgoHelm) {
	all, _ := s.valuesFiles(ctx, helm)
	for _, f := range all {
		if f.fsys != nil {
			_, _ = fs.Stat(f.fsys, f.name)
		}
	}
}

// valuesFile is a path, or a pattern, from a folder of a source. Without a file system, it is in the chart.
type valuesFile struct {
	fsys      fs.FS
	ref       string
	dir, name string
}

// locate finds the source that a path is in. One that begins with $NAME is in the source with that ref, from its root.
func (s *argoSource) locate(ctx context.Context, field, name string) (valuesFile, error) {
	if strings.Contains(name, "://") {
		return valuesFile{}, &UnsupportedError{Field: "a URL in " + field}
	}
	first, rest, _ := strings.Cut(name, "/")
	i := slices.IndexFunc(s.of.Sources, func(other spec.ArgoSource) bool { return other.Ref != "" && "$"+other.Ref == first })
	switch {
	case i < 0 && strings.HasPrefix(first, "$") && s.expand(first) == "":
		return valuesFile{}, fmt.Errorf("%s: no source has the ref %s", field, first[1:])
	case i < 0:
		return valuesFile{fsys: s.got.Files, dir: s.dir, name: s.expand(name)}, nil
	case s.of.Sources[i].Chart != "":
		return valuesFile{}, fmt.Errorf("%s: the source %s is a chart, whose files cannot be referred to", field, first)
	}
	artifact, err := s.argoArtifact(ctx, argoRemote(s.of.Sources[i].RepoURL, s.of.Sources[i].TargetRevision), s.of.Project)
	return valuesFile{artifact.Files, first, ".", s.expand(rest)}, err
}

func (f valuesFile) reader(c *chart.Chart) func(string) ([]byte, error) {
	if f.fsys == nil {
		return c.File
	}
	return func(name string) ([]byte, error) { return files.Read(f.fsys, name) }
}

// valuesFiles expands the patterns among them. A file counts once, and where it is named outright if it is.
func (s *argoSource) valuesFiles(ctx context.Context, helm *spec.ArgoHelm) (all []valuesFile, err error) {
	field := s.at + ".helm.valueFiles"
	named := make([]valuesFile, len(helm.ValueFiles))
	for i, name := range helm.ValueFiles {
		if named[i], err = s.locate(ctx, field, name); err != nil {
			return nil, err
		}
		if named[i].name, err = files.Join(named[i].dir, named[i].name); err != nil {
			return nil, fmt.Errorf("%s: %w", field, err)
		}
	}
	for _, f := range named {
		matches := []string{f.name}
		if files.IsPattern(f.name) && f.fsys == nil {
			return nil, &UnsupportedError{Field: "a pattern within a packed chart in " + field}
		} else if files.IsPattern(f.name) {
			pattern, err := files.Compile(f.name)
			if err == nil {
				matches, err = files.Find(f.fsys, files.FixedPart(f.name), pattern)
			}
			if err != nil || len(matches) == 0 && !helm.IgnoreMissingValueFiles {
				return nil, fmt.Errorf("%s: %s: %w", field, f.name, cmp.Or(err, fs.ErrNotExist))
			}
		}
		for _, match := range matches {
			same := func(other valuesFile) bool { return other.ref == f.ref && other.name == match }
			if !slices.ContainsFunc(all, same) && (match == f.name || !slices.ContainsFunc(named, same)) {
				all = append(all, valuesFile{f.fsys, f.ref, ".", match})
			}
		}
	}
	return all, nil
}

// values merges the files, then valuesObject or else values, and then the parameters.
func (s *argoSource) values(ctx context.Context, c *chart.Chart, helm *spec.ArgoHelm) (merged map[string]any, err error) {
	all, err := s.valuesFiles(ctx, helm)
	if err != nil {
		return nil, err
	}
	for _, f := range all {
		values, err := s.readValues(ctx, f.dir, f.name, f.reader(c))
		if err != nil && (!helm.IgnoreMissingValueFiles || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fmt.Errorf("%s.helm.valueFiles: %w", s.at, err)
		}
		merged = spec.Merge(merged, values)
	}
	inline := []byte(helm.Values)
	if len(helm.ValuesObject) > 0 && string(helm.ValuesObject) != "null" {
		inline = helm.ValuesObject
	}
	values, err := chart.ParseValues(s.at+".helm.values", inline)
	if err != nil {
		return nil, err
	}
	merged = spec.Merge(merged, values)
	// Helm takes all of --set before --set-string.
	for pass, set := range []func(string, map[string]any) error{strvals.ParseInto, strvals.ParseIntoString} {
		for _, p := range helm.Parameters {
			if p.ForceString == (pass == 1) && set(p.Name+"="+escapeCommas(s.expand(p.Value)), merged) != nil {
				return nil, fmt.Errorf("%s.helm.parameters: %s cannot be set to its value", s.at, p.Name)
			}
		}
	}
	for _, p := range helm.FileParameters {
		f, err := s.locate(ctx, s.at+".helm.fileParameters", p.Path)
		if err == nil {
			f.name, err = files.Join(f.dir, f.name)
		}
		if err == nil {
			err = strvals.ParseIntoFile(p.Name+"=file", merged, func([]rune) (any, error) {
				text, err := f.reader(c)(f.name)
				return string(text), err
			})
		}
		if err != nil {
			return nil, fmt.Errorf("%s.helm.fileParameters: %w", s.at, err)
		}
	}
	return merged, nil
}

// escapeCommas keeps a parameter one value, unless it is a list in braces.
func escapeCommas(value string) string {
	if strings.HasPrefix(value, "{") && strings.HasSuffix(value, "}") {
		return value
	}
	return strings.NewReplacer(`\,`, `\,`, `,`, `\,`).Replace(value)
}
