package chart

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	helm "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"

	"github.com/thole-dev/thole/internal/wire/child"
	"github.com/thole-dev/thole/manifest"
)

func init() { child.Serve(workName, serve) }

// serve is the child's side of one job. The process is its own, so it may change what is global.
func serve(conn child.Conn) error {
	var j job
	if err := conn.Decode(&j); err != nil {
		return err
	}
	r := &rendering{job: j, nodes: map[*common.File]*node{}, secrets: secrets{}, ask: func(m message) (answer reply) {
		if err := errors.Join(conn.Encode(m), conn.Decode(&answer)); err != nil {
			answer.Failure = err.Error()
		}
		return answer
	}}
	log.SetFlags(0)
	log.SetOutput(helmLog{r})
	if err := r.run(); err != nil {
		r.outcome = outcome{Faults: faultsOf(err, manifest.Source{File: j.Top.Shown})}
	}
	return conn.Encode(message{Outcome: &r.outcome})
}

// rendering is one job, in the child.
type rendering struct {
	job
	ask func(message) reply
	outcome

	// nodes finds ours for one of Helm's charts by its first file. Helm copies a chart for each alias, but not its files.
	nodes map[*common.File]*node
	// templates has each one by the name that Helm gives it.
	templates map[string]templateFile
	// defined has the API versions and kinds of the crds folders.
	defined []string
	secrets secrets
}

type templateFile struct {
	source manifest.Source
	text   []byte
}

func (r *rendering) run() (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("Helm cannot handle this chart with these values") //nolint:staticcheck // Helm is a name.
		}
	}()
	top, err := r.build(r.Top)
	if err != nil {
		return err
	}
	if top.Metadata.Deprecated {
		r.warn(r.Top.place(chartFile), "the chart is deprecated")
	}
	scope, err := r.scope(top)
	if err != nil {
		return err
	}
	objects, err := r.readCRDs(top)
	if err != nil {
		return err
	}
	if scope["Capabilities"], err = r.capabilities(top); err != nil {
		return err
	}
	r.noteFieldsMentioned(scope["Values"])
	funcs := template.FuncMap{"lookup": r.lookup}
	if r.WithoutChance {
		maps.Copy(funcs, standIns())
	}
	outputs, err := engine.Engine{CustomTemplateFuncs: funcs}.RenderWithContext(context.Background(), top, scope)
	if err != nil {
		return r.explain(err)
	}
	r.noteVersionsAsked()
	r.Notes = outputs[path.Join(top.Name(), "templates", "NOTES.txt")]
	maps.DeleteFunc(outputs, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	templated, err := r.readOutputs(outputs)
	if err != nil {
		return err
	}
	return r.collect(append(objects, templated...))
}

// build has Helm load each chart by itself, so that errors have a place and the order of subcharts is fixed.
func (r *rendering) build(n *node) (*helm.Chart, error) {
	var files []*archive.BufferedFile
	for _, name := range slices.Sorted(maps.Keys(n.Files)) {
		if name != valuesFile {
			files = append(files, &archive.BufferedFile{Name: name, Data: n.Files[name]})
		}
	}
	c, err := loader.LoadFiles(files)
	if err != nil {
		for _, name := range []string{"Chart.lock", "requirements.lock"} {
			if err := n.decode(name, new(helm.Lock)); err != nil {
				return nil, err
			}
		}
		return nil, errorAt(manifest.Source{File: n.Shown}, err)
	}
	if c.Values, err = ParseValues(n.place(valuesFile).File, n.Files[valuesFile]); err != nil {
		return nil, err
	}
	r.nodes[c.Raw[0]] = n
	for _, sub := range n.Subcharts {
		dependency, err := r.build(sub)
		if err != nil {
			return nil, err
		}
		c.AddDependency(dependency)
	}
	return c, nil
}

func (r *rendering) nodeOf(c *helm.Chart) *node { return r.nodes[c.Raw[0]] }

// scope drops the dependencies that are switched off, and returns what templates know as the dot.
func (r *rendering) scope(top *helm.Chart) (common.Values, error) {
	given, err := DecodeValues(r.Values)
	if err != nil {
		return nil, err
	}
	release := common.ReleaseOptions{Name: r.Release, Namespace: r.Namespace, Revision: r.Revision, IsInstall: !r.Upgrade, IsUpgrade: r.Upgrade}
	var scope common.Values
	if err = chartutil.ProcessDependencies(top, given); err == nil {
		scope, err = util.ToRenderValuesWithSchemaValidation(top, given, release, nil, true)
	}
	if err != nil {
		// The rest of this message of Helm's is the value.
		if rest, ok := strings.CutPrefix(err.Error(), "type mismatch on "); ok {
			name, _, _ := strings.Cut(rest, ":")
			return nil, fmt.Errorf("the value %s must be a map, as it holds the values of that dependency", name)
		}
		return nil, err
	}
	values, _ := scope["Values"].(common.Values)
	r.secrets.addValues(values.AsMap(), "")
	r.templates = map[string]templateFile{}
	r.findTemplates(top)
	if r.SkipSchema {
		return scope, nil
	}
	return scope, r.checkValues(top, values, nil)
}

func (r *rendering) findTemplates(c *helm.Chart) {
	for _, file := range c.Templates {
		r.templates[path.Join(c.ChartFullPath(), file.Name)] = templateFile{r.nodeOf(c).place(file.Name), file.Data}
	}
	for _, dependency := range c.Dependencies() {
		r.findTemplates(dependency)
	}
}

func (r *rendering) warn(source manifest.Source, format string, args ...any) {
	if w := (Warning{source, fmt.Sprintf(format, args...)}); !slices.Contains(r.Warnings, w) {
		r.Warnings = append(r.Warnings, w)
	}
}

// helmLog makes warnings of what Helm logs, as when a value is a map in one file and text in another.
type helmLog struct{ r *rendering }

func (l helmLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	for _, prefix := range []string{"warning: ", "Warning: ", "WARN ", "INFO "} {
		text = strings.TrimPrefix(text, prefix)
	}
	// Helm quotes values in parentheses at the end.
	text, _, _ = strings.Cut(text, " (")
	l.r.warn(manifest.Source{File: l.r.Top.Shown}, "%s", text)
	return len(line), nil
}
