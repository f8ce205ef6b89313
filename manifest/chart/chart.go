package chart

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	helm "helm.sh/helm/v4/pkg/chart/v2"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/manifest"
)

const (
	chartFile  = "Chart.yaml"
	valuesFile = "values.yaml"
	schemaFile = "values.schema.json"
)

// Chart is a chart with its dependencies, in memory. It never changes, so goroutines may share it.
type Chart struct {
	top      *node
	warnings []Warning
}

// Warning tells of something doubtful in a chart that does not stop Helm from installing it.
type Warning struct {
	Source manifest.Source
	Text   string
}

// String returns the place and the text.
func (w Warning) String() string { return w.Source.String() + ": " + w.Text }

// node is one chart among those that make up a [Chart]. Its exported fields go to the process that renders.
type node struct {
	// Shown is where the user finds the chart's files.
	Shown string
	// Files are those outside its subcharts, by their slash-separated paths.
	Files     map[string][]byte
	Subcharts []*node

	metadata helm.Metadata
}

// Name returns the name in Chart.yaml.
func (c *Chart) Name() string { return c.top.metadata.Name }

// Version returns the version in Chart.yaml.
func (c *Chart) Version() string { return c.top.metadata.Version }

// AppVersion returns the appVersion in Chart.yaml.
func (c *Chart) AppVersion() string { return c.top.metadata.AppVersion }

// Digest returns a hash of the files of the chart and its dependencies. It does not depend on where they came from.
func (c *Chart) Digest() string { return c.top.digest() }

func (n *node) digest() string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(n.Files)) {
		fmt.Fprintf(hash, "%q %d\n", name, len(n.Files[name]))
		hash.Write(n.Files[name])
	}
	for _, sub := range n.Subcharts {
		fmt.Fprintln(hash, sub.digest())
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

// File returns one of the chart's own files, such as "values-prod.yaml".
func (c *Chart) File(name string) ([]byte, error) {
	data, ok := c.top.Files[name]
	if !ok {
		return nil, c.top.errorIn(name, fs.ErrNotExist)
	}
	return slices.Clone(data), nil
}

// WithFile returns a copy of the chart in which one of its own files, such as "values.yaml", is added or replaced.
func (c *Chart) WithFile(name string, data []byte) (*Chart, error) {
	top := &node{Shown: c.top.Shown, Files: maps.Clone(c.top.Files), Subcharts: c.top.Subcharts}
	if !fs.ValidPath(name) || strings.HasPrefix(name, "charts/") {
		return nil, top.errorIn(name, manifest.ErrOutside)
	}
	top.Files[name] = slices.Clone(data)
	if err := top.readMetadata(); err != nil {
		return nil, err
	}
	return &Chart{top: top, warnings: c.warnings}, nil
}

// place returns where the user finds one of the chart's files.
func (n *node) place(name string) manifest.Source {
	if n.Shown == "." {
		return manifest.Source{File: name}
	}
	return manifest.Source{File: strings.TrimSuffix(n.Shown, "/") + "/" + name}
}

func (n *node) errorIn(name string, err error) error { return errorAt(n.place(name), err) }

// errorAt places err, unless it has a place.
func errorAt(source manifest.Source, err error) error {
	if _, placed := errors.AsType[*manifest.Error](err); placed {
		return err
	}
	if onPath, ok := err.(*fs.PathError); ok { //nolint:errorlint // One that is wrapped is about another file.
		err = onPath.Err
	}
	return &manifest.Error{Source: source, Err: err}
}

// assemble sorts the files of a chart's folder or archive into the chart and its subcharts.
func assemble(shown string, files map[string][]byte, limits *limits, depth int) (*node, error) {
	n := &node{Shown: shown, Files: map[string][]byte{}}
	if depth > maxNesting {
		return nil, errorAt(manifest.Source{File: shown}, errTooDeep)
	}
	beneath := map[string]map[string][]byte{}
	for name, data := range files {
		rest, inCharts := strings.CutPrefix(name, "charts/")
		sub, within, _ := strings.Cut(rest, "/")
		switch {
		case !inCharts || within == "" && strings.HasSuffix(name, ".prov"):
			n.Files[name] = data
		case strings.HasPrefix(sub, "_") || strings.HasPrefix(sub, "."):
		case beneath[sub] == nil:
			beneath[sub] = map[string][]byte{within: data}
		default:
			beneath[sub][within] = data
		}
	}
	if err := n.readMetadata(); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(beneath)) {
		at, files := n.place("charts/"+name), beneath[name]
		var err error
		if packed, isFile := files[""]; isFile {
			if files, err = unpack(packed, limits); err != nil {
				return nil, errorAt(at, err)
			}
		}
		sub, err := assemble(at.File, files, limits, depth+1)
		if err != nil {
			return nil, err
		}
		n.add(sub)
	}
	return n, nil
}

// add keeps the subcharts in an order that does not depend on the names of their folders or archives.
func (n *node) add(sub *node) {
	n.Subcharts = append(n.Subcharts, sub)
	slices.SortStableFunc(n.Subcharts, func(a, b *node) int {
		return cmp.Or(cmp.Compare(a.metadata.Name, b.metadata.Name), cmp.Compare(b.metadata.Version, a.metadata.Version))
	})
}

func (n *node) readMetadata() error {
	if _, ok := n.Files[chartFile]; !ok {
		return errorAt(manifest.Source{File: n.Shown}, errNoChartFile)
	}
	// The oldest charts list their dependencies in a file of their own.
	for _, name := range []string{chartFile, "requirements.yaml"} {
		if err := n.decode(name, &n.metadata); err != nil {
			return err
		}
	}
	m := &n.metadata
	if m.APIVersion = cmp.Or(m.APIVersion, helm.APIVersionV1); m.APIVersion != helm.APIVersionV1 && m.APIVersion != helm.APIVersionV2 {
		return n.errorIn(chartFile, fmt.Errorf("apiVersion %q is neither v1 nor v2", m.APIVersion))
	}
	if err := m.Validate(); err != nil {
		return n.errorIn(chartFile, errors.New(strings.TrimPrefix(strings.TrimPrefix(err.Error(), "validation: "), "chart.metadata.")))
	}
	return nil
}

var errNoChartFile = errors.New("not a chart: it has no " + chartFile)

// decode reads one of Helm's own files as Helm does. A file that is absent changes nothing.
func (n *node) decode(name string, into any) error {
	err := yaml.Unmarshal(n.Files[name], into)
	if err == nil {
		return nil
	}
	return cmp.Or(syntaxError(n.place(name), n.Files[name]), n.errorIn(name, shapeError(err)))
}
