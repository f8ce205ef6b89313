package kustomize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/kustomize/kyaml/yaml/merge2"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

// Charts says how to render the helmCharts of a kustomization. As with kustomize, their lookups find nothing.
type Charts struct {
	// Load gets a chart. The default is a zero [chart.Loader] or, for a [Folder] with an FS, one that is offline.
	Load func(context.Context, chart.Source) (*chart.Chart, error)
	// KubeVersion and APIVersions, if set, take the place of those in the kustomization.
	KubeVersion string
	APIVersions []string
	// Cluster, if set, gives those two. It is called only if there is a chart.
	Cluster func() (chart.Cluster, error)
	// Warn, if set, is told of the charts' warnings.
	Warn func(chart.Warning)
}

// chartRequest is an entry of helmCharts, as the child sends it to be rendered. It has no ValuesInline, and names no file.
type chartRequest struct {
	Entry  types.HelmChart
	Source manifest.Source
	// Folder is the chart's absolute path, or "" if it must be fetched. Shown is what the user calls that.
	Folder, Shown string
	// Values is nil if the chart's own are meant.
	Values     *valuesFile
	Inline     valuesFile
	Additional []valuesFile
}

type valuesFile struct {
	Name string
	Data []byte
}

// chartServer renders charts for a build. It runs in the caller's process.
type chartServer struct {
	Folder
	secrets *decryptions
	// failed keeps the type of an error, which the child passes on only as text.
	failed error
}

func (s *chartServer) answer(ctx context.Context, request *chartRequest) reply {
	objects, err := s.render(ctx, request)
	var documents []manifest.Rendered
	for i := 0; i < len(objects) && err == nil; i++ {
		documents = append(documents, manifest.Rendered{Source: objects[i].Source})
		documents[i].JSON, err = toJSON(objects[i].Object)
	}
	if err != nil {
		s.failed = &manifest.Error{Source: request.Source, Err: fmt.Errorf("helmCharts: %s: %w", request.Entry.Name, err)}
	}
	return reply{Documents: documents, Fault: newFault(err)}
}

func (s *chartServer) render(ctx context.Context, request *chartRequest) ([]manifest.Object, error) {
	settings, entry := *cmp.Or(s.Charts, &Charts{}), request.Entry
	if settings.Load == nil {
		settings.Load = chart.Loader{Offline: s.FS != nil, Isolated: s.FS != nil}.Load
	}
	c, err := settings.Load(ctx, s.sourceOf(request))
	if err != nil {
		return nil, err
	}
	values, err := request.values(c)
	if err != nil {
		return nil, err
	}
	if settings.Cluster != nil {
		asked, err := settings.Cluster()
		if err != nil {
			return nil, err
		}
		settings.KubeVersion, settings.APIVersions = asked.KubeVersion, asked.APIVersions
	}
	cluster := chart.Cluster{KubeVersion: cmp.Or(settings.KubeVersion, entry.KubeVersion), APIVersions: entry.ApiVersions}
	if len(settings.APIVersions) > 0 {
		cluster.APIVersions = settings.APIVersions
	}
	result, err := c.Render(ctx, chart.Options{
		Release: cmp.Or(entry.ReleaseName, entry.NameTemplate), Namespace: entry.Namespace, Values: values, Cluster: cluster,
		SkipCRDs: !entry.IncludeCRDs, Decrypter: s.Decrypter, Decrypted: s.secrets.values,
	})
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(result.Warnings) && settings.Warn != nil; i++ {
		settings.Warn(result.Warnings[i])
	}
	return slices.DeleteFunc(result.Objects, func(o manifest.Object) bool {
		events, isHook := o.GetAnnotations()["helm.sh/hook"]
		return isHook && (entry.SkipHooks || entry.SkipTests && strings.Contains(strings.ToLower(events), "test"))
	}), nil
}

func (s *chartServer) sourceOf(request *chartRequest) chart.Source {
	entry := request.Entry
	switch {
	case request.Folder == "" && entry.Version == "" && entry.Devel:
		return chart.Source{Chart: entry.Name, Repository: entry.Repo, Version: ">0.0.0-0"}
	case request.Folder == "":
		return chart.Source{Chart: entry.Name, Repository: entry.Repo, Version: entry.Version}
	case s.FS != nil:
		return chart.Source{Chart: unmount(request.Folder), FS: s.FS}
	}
	// After a link, the path that the user knows may lead elsewhere.
	folder, _ := os.Stat(request.Folder)
	if shown, _ := os.Stat(request.Shown); os.SameFile(folder, shown) {
		return chart.Source{Chart: request.Shown}
	}
	return chart.Source{Chart: request.Folder}
}

// values merges valuesFile with valuesInline as valuesMerge says, and puts the additional files on top.
func (r *chartRequest) values(c *chart.Chart) (map[string]any, error) {
	if r.Values == nil {
		own, _ := c.File("values.yaml") // A chart need not have one.
		r.Values = &valuesFile{c.Name() + "/values.yaml", own}
	}
	var parsed []map[string]any
	for _, file := range slices.Concat([]valuesFile{*r.Values, r.Inline}, r.Additional) {
		values, err := chart.ParseValues(file.Name, file.Data)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, values)
	}
	values, inline, err := parsed[0], parsed[1], error(nil)
	switch how := r.Entry.ValuesMerge; {
	case !slices.Contains([]string{"", "override", "merge", "replace"}, how):
		return nil, errors.New("valuesMerge must be override, merge or replace")
	case len(inline) == 0:
	case how == "replace":
		values = inline
	case how == "merge":
		values, err = override(inline, values)
	default:
		values, err = override(values, inline)
	}
	for _, more := range parsed[2:] {
		values = chart.MergeValues(values, more)
	}
	return values, err
}

// override merges as kustomize does, where a null is dropped instead of reaching the chart.
func override(base, over map[string]any) (map[string]any, error) {
	under, underErr := yaml.FromMap(base)
	top, topErr := yaml.FromMap(over)
	if cmp.Or(underErr, topErr) == nil {
		if merged, err := merge2.Merge(top, under, yaml.MergeOptions{}); err == nil {
			text, err := merged.MarshalJSON()
			if err == nil {
				return chart.ParseValues("valuesInline", text)
			}
		}
	}
	// Kustomize's own message would quote the values.
	return nil, errors.New("valuesInline has a map, a list or a plain value where the file of values has another of these")
}
