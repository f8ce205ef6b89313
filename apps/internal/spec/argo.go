package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/kustomize/api/types"
)

// The names that Argo CD has for the cluster that it runs in.
const (
	LocalServer = "https://kubernetes.default.svc"
	LocalName   = "in-cluster"
)

// Application is the spec of an Argo CD Application.
type Application struct {
	Project     string       `json:"project"`
	Source      *ArgoSource  `json:"source"`
	Sources     []ArgoSource `json:"sources"`
	Destination Destination  `json:"destination"`
	SyncPolicy  struct {
		Automated *struct {
			Enabled    *bool `json:"enabled"`
			Prune      bool  `json:"prune"`
			SelfHeal   bool  `json:"selfHeal"`
			AllowEmpty bool  `json:"allowEmpty"`
		} `json:"automated"`
		SyncOptions              []string `json:"syncOptions"`
		ManagedNamespaceMetadata Metadata `json:"managedNamespaceMetadata"`
		Retry                    Ignored  `json:"retry"`
	} `json:"syncPolicy"`
	IgnoreDifferences    []IgnoreDifferences `json:"ignoreDifferences"`
	RevisionHistoryLimit *int                `json:"revisionHistoryLimit"`
	Info                 Ignored             `json:"info"`
}

// Destination is a cluster and a namespace in it.
type Destination struct {
	Server    string `json:"server"`
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

// IgnoreDifferences has fields that others may change.
type IgnoreDifferences struct {
	Group                 string   `json:"group"`
	Kind                  string   `json:"kind"`
	Namespace             string   `json:"namespace"`
	Name                  string   `json:"name"`
	JSONPointers          []string `json:"jsonPointers"`
	JQPathExpressions     []string `json:"jqPathExpressions"`
	ManagedFieldsManagers []string `json:"managedFieldsManagers"`
}

// AllSources returns spec.sources, or else spec.source, each with its path in the object.
func (a *Application) AllSources() (sources []*ArgoSource, paths []string) {
	if len(a.Sources) == 0 && a.Source != nil {
		return []*ArgoSource{a.Source}, []string{"spec.source"}
	}
	for i := range a.Sources {
		sources, paths = append(sources, &a.Sources[i]), append(paths, fmt.Sprintf("spec.sources[%d]", i))
	}
	return sources, paths
}

// Check refuses the values that are not supported.
func (a *Application) Check() error {
	sources, paths := a.AllSources()
	if len(sources) == 0 {
		return errors.New("spec.source is missing")
	}
	err := Require("spec.destination.server", a.Destination.Server+a.Destination.Name)
	if cluster := cmp.Or(OneOf("spec.destination.name", a.Destination.Name, LocalName),
		OneOf("spec.destination.server", strings.TrimRight(a.Destination.Server, "/"), LocalServer, LocalServer+":443", LocalServer+".cluster.local")); cluster != nil {
		return fmt.Errorf("%w: it is another cluster", cluster)
	}
	for i := range sources {
		err = cmp.Or(err, sources[i].Check(paths[i]))
	}
	for _, option := range a.SyncPolicy.SyncOptions {
		switch name, value, _ := strings.Cut(option, "="); {
		case name == "PrunePropagationPolicy" && value != "orphan", name == "Prune", name == "Delete":
		case value != "true" && value != "false":
			err = cmp.Or(err, OneOf("spec.syncPolicy.syncOptions", option))
		default:
			if OneOf("", name, "CreateNamespace", "Force", "Replace", "ServerSideApply", "ClientSideApplyMigration", "Validate", "PruneLast",
				"ApplyOutOfSyncOnly", "SkipDryRunOnMissingResource", "RespectIgnoreDifferences", "FailOnSharedResource") != nil {
				err = cmp.Or(err, OneOf("spec.syncPolicy.syncOptions", option))
			}
		}
	}
	return err
}

// ArgoSource is a folder of a repository, or a chart, and how to render it.
type ArgoSource struct {
	RepoURL        string         `json:"repoURL"`
	TargetRevision string         `json:"targetRevision"`
	Path           string         `json:"path"`
	Chart          string         `json:"chart"`
	Ref            string         `json:"ref"`
	Helm           *ArgoHelm      `json:"helm"`
	Kustomize      *ArgoKustomize `json:"kustomize"`
	Directory      *ArgoDirectory `json:"directory"`
	Name           Ignored        `json:"name"`
}

// dropEmptySections leaves out those that say nothing, as Argo CD does before it asks which kind of source this is.
func (s *ArgoSource) dropEmptySections() {
	if saysNothing(s.Helm) {
		s.Helm = nil
	}
	if saysNothing(s.Kustomize) {
		s.Kustomize = nil
	}
	if saysNothing(s.Directory) {
		s.Directory = nil
	}
}

// saysNothing reports whether all the fields of a section are empty or false.
func saysNothing(section any) bool {
	var empty func(value any) bool
	empty = func(value any) bool {
		switch value := value.(type) {
		case map[string]any:
			return !slices.ContainsFunc(slices.Collect(maps.Values(value)), func(item any) bool { return !empty(item) })
		case []any:
			return len(value) == 0
		}
		return value == nil || value == "" || value == false
	}
	var fields map[string]any
	text, _ := json.Marshal(section) // It was read from JSON.
	return json.Unmarshal(text, &fields) == nil && fields["valuesObject"] == nil && empty(fields)
}

// Check drops the sections that say nothing, and refuses the values that are not supported. The source stands at the given path.
func (s *ArgoSource) Check(at string) error {
	s.dropEmptySections()
	if s.Helm != nil && s.Kustomize != nil || s.Directory != nil && (s.Helm != nil || s.Kustomize != nil) {
		return fmt.Errorf("%s may have only one of helm, kustomize and directory", at)
	}
	err := Require(at+".repoURL", s.RepoURL)
	if s.Helm != nil {
		err = cmp.Or(err, OneOf(at+".helm.version", s.Helm.Version, "v3", "v4"))
	}
	if s.Kustomize != nil {
		err = cmp.Or(err, Refuse(at+".kustomize.version", s.Kustomize.Version != ""))
	}
	if s.Directory != nil {
		err = cmp.Or(err, Refuse(at+".directory.jsonnet", !saysNothing(s.Directory.Jsonnet)))
	}
	return err
}

// ArgoHelm says how to render a chart.
type ArgoHelm struct {
	ReleaseName             string          `json:"releaseName"`
	Namespace               string          `json:"namespace"`
	ValueFiles              []string        `json:"valueFiles"`
	IgnoreMissingValueFiles bool            `json:"ignoreMissingValueFiles"`
	Values                  string          `json:"values"`
	ValuesObject            json.RawMessage `json:"valuesObject"`
	Parameters              []struct {
		Name        string `json:"name"`
		Value       string `json:"value"`
		ForceString bool   `json:"forceString"`
	} `json:"parameters"`
	FileParameters []struct {
		Name string `json:"name"`
		Path string `json:"path"`
	} `json:"fileParameters"`
	SkipCRDs             bool     `json:"skipCrds"`
	SkipTests            bool     `json:"skipTests"`
	SkipSchemaValidation bool     `json:"skipSchemaValidation"`
	KubeVersion          string   `json:"kubeVersion"`
	APIVersions          []string `json:"apiVersions"`
	PassCredentials      bool     `json:"passCredentials"`
	Version              string   `json:"version"`
}

// ArgoKustomize has changes to a kustomization.
type ArgoKustomize struct {
	NamePrefix                string            `json:"namePrefix"`
	NameSuffix                string            `json:"nameSuffix"`
	Namespace                 string            `json:"namespace"`
	Images                    []string          `json:"images"`
	CommonLabels              map[string]string `json:"commonLabels"`
	ForceCommonLabels         bool              `json:"forceCommonLabels"`
	LabelWithoutSelector      bool              `json:"labelWithoutSelector"`
	LabelIncludeTemplates     bool              `json:"labelIncludeTemplates"`
	CommonAnnotations         map[string]string `json:"commonAnnotations"`
	ForceCommonAnnotations    bool              `json:"forceCommonAnnotations"`
	CommonAnnotationsEnvsubst bool              `json:"commonAnnotationsEnvsubst"`
	Replicas                  []struct {
		Name  string             `json:"name"`
		Count intstr.IntOrString `json:"count"`
	} `json:"replicas"`
	Patches                 []types.Patch `json:"patches"`
	Components              []string      `json:"components"`
	IgnoreMissingComponents bool          `json:"ignoreMissingComponents"`
	KubeVersion             string        `json:"kubeVersion"`
	APIVersions             []string      `json:"apiVersions"`
	Version                 string        `json:"version"`
}

// ArgoDirectory says which files of a folder are manifests.
type ArgoDirectory struct {
	Recurse bool           `json:"recurse"`
	Include string         `json:"include"`
	Exclude string         `json:"exclude"`
	Jsonnet map[string]any `json:"jsonnet"`
}

// AppProject is the spec of an Argo CD AppProject.
type AppProject struct {
	SourceRepos                     []string      `json:"sourceRepos"`
	SourceNamespaces                []string      `json:"sourceNamespaces"`
	Destinations                    []Destination `json:"destinations"`
	ClusterResourceWhitelist        []KindPattern `json:"clusterResourceWhitelist"`
	ClusterResourceBlacklist        []KindPattern `json:"clusterResourceBlacklist"`
	NamespaceResourceWhitelist      []KindPattern `json:"namespaceResourceWhitelist"`
	NamespaceResourceBlacklist      []KindPattern `json:"namespaceResourceBlacklist"`
	SyncWindows                     []Ignored     `json:"syncWindows"`
	SignatureKeys                   []Ignored     `json:"signatureKeys"`
	PermitOnlyProjectScopedClusters bool          `json:"permitOnlyProjectScopedClusters"`
	Description                     Ignored       `json:"description"`
	Roles                           Ignored       `json:"roles"`
	OrphanedResources               Ignored       `json:"orphanedResources"`
}

// KindPattern matches objects by their group, kind and name.
type KindPattern struct {
	Group string `json:"group"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
}

// Check refuses the values that are not supported.
func (p *AppProject) Check() error {
	return cmp.Or(Refuse("spec.syncWindows", len(p.SyncWindows) > 0), Refuse("spec.signatureKeys", len(p.SignatureKeys) > 0),
		Refuse("spec.permitOnlyProjectScopedClusters", p.PermitOnlyProjectScopedClusters))
}
