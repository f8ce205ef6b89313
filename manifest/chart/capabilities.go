package chart

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	helm "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// capabilities is .Capabilities. It is Helm's type, but for noting which API versions are asked for.
type capabilities struct {
	KubeVersion common.KubeVersion
	APIVersions apiVersions
	HelmVersion any
}

type apiVersions []string

// askedVersions is global because templates make deep copies of the capabilities, and treat API versions
// as a plain list. Only the child uses it, for one job at a time.
var askedVersions map[string]bool

// Has is called by templates.
func (v apiVersions) Has(name string) bool {
	askedVersions[name] = true
	return slices.Contains(v, name)
}

func (r *rendering) capabilities(top *helm.Chart) (*capabilities, error) {
	askedVersions = map[string]bool{}
	defaults := common.DefaultCapabilities
	c := &capabilities{KubeVersion: defaults.KubeVersion, HelmVersion: defaults.HelmVersion}
	if r.KubeVersion != "" {
		version, err := common.ParseKubeVersion(r.KubeVersion)
		if err != nil {
			return nil, fmt.Errorf("%q is not a version of Kubernetes, such as 1.34.3", r.KubeVersion)
		}
		c.KubeVersion = *version
	}
	if wanted := top.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, c.KubeVersion.String()) {
		source := r.Top.place(chartFile)
		source.Line = lineOf(r.Top.Files[chartFile], "kubeVersion")
		return nil, errorAt(source, fmt.Errorf("the chart needs Kubernetes %s, and this is %s", wanted, c.KubeVersion.Version))
	}
	if c.APIVersions = slices.Concat([]string(defaults.APIVersions), r.APIVersions); r.Live {
		c.APIVersions = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.APIVersions, r.defined))))
		// Helm prints a real cluster's version with its suffix, such as -gke.1.
		c.KubeVersion = common.KubeVersion{Version: c.KubeVersion.Version, Major: c.KubeVersion.Major, Minor: c.KubeVersion.Minor}
	}
	return c, nil
}

var (
	mentionsVersionList = regexp.MustCompile(`APIVersions($|[^.])`)
	mentionsWhole       = regexp.MustCompile(`\.Capabilities\s*\|\s*to|to\w+\s+\$?\.Capabilities($|[^.])`)
)

// noteFieldsMentioned goes by the text of the templates for what cannot be watched: the reading of a field.
// It comes before the templates run, since they may make the values hold themselves.
func (r *rendering) noteFieldsMentioned(values any) {
	note := func(text string) {
		whole := strings.Contains(text, ".Capabilities") && mentionsWhole.MatchString(text)
		r.Seen.KubeVersion = r.Seen.KubeVersion || whole || strings.Contains(text, "KubeVersion")
		r.Seen.AllAPIVersions = r.Seen.AllAPIVersions || whole || mentionsVersionList.MatchString(text)
	}
	for _, template := range r.templates {
		note(string(template.text))
	}
	// Values and other files can be templates too, through tpl.
	note(fmt.Sprint(values))
	for _, n := range r.nodes {
		for name, data := range n.Files {
			if text := string(data); !strings.HasSuffix(name, ".md") && strings.Contains(text, ".Capabilities") {
				note(text)
			}
		}
	}
}

// noteVersionsAsked leaves out the chart's own kinds, which are there whether or not the cluster has them yet.
func (r *rendering) noteVersionsAsked() {
	r.Seen.APIVersions = slices.DeleteFunc(slices.Sorted(maps.Keys(askedVersions)), func(name string) bool {
		return r.Live && slices.Contains(r.defined, name)
	})
}

// lookup is the template function.
func (r *rendering) lookup(apiVersion, kind, namespace, name string) (map[string]any, error) {
	answer := r.ask(message{Lookup: &Lookup{APIVersion: apiVersion, Kind: kind, Namespace: namespace, Name: name}})
	switch {
	// Helm would have applied the crds folder by now, and fails only if the whole group version is unknown.
	case answer.Unserved && (slices.Contains(r.defined, apiVersion) || slices.Contains(r.APIVersions, apiVersion)):
		return map[string]any{}, nil
	case answer.Failure != "":
		return nil, errors.New(answer.Failure)
	}
	var found map[string]any
	if err := kjson.Unmarshal(answer.JSON, &found); err != nil || found == nil {
		return map[string]any{}, err
	}
	if kind == "Secret" {
		r.secrets.addSecrets(found)
	}
	return found, nil
}
