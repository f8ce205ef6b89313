package spec

import (
	"cmp"

	"sigs.k8s.io/kustomize/api/types"
)

// Kustomization is the spec of a Flux Kustomization.
type Kustomization struct {
	SourceRef               Reference    `json:"sourceRef"`
	Path                    string       `json:"path"`
	TargetNamespace         string       `json:"targetNamespace"`
	NamePrefix              string       `json:"namePrefix"`
	NameSuffix              string       `json:"nameSuffix"`
	Patches                 []Patch      `json:"patches"`
	Images                  []Image      `json:"images"`
	Components              []string     `json:"components"`
	IgnoreMissingComponents bool         `json:"ignoreMissingComponents"`
	BuildMetadata           []string     `json:"buildMetadata"`
	CommonMetadata          Metadata     `json:"commonMetadata"`
	PostBuild               *PostBuild   `json:"postBuild"`
	Decryption              *Decryption  `json:"decryption"`
	Prune                   bool         `json:"prune"`
	DeletionPolicy          string       `json:"deletionPolicy"`
	DependsOn               []Dependency `json:"dependsOn"`
	Wait                    bool         `json:"wait"`
	HealthChecks            []Reference  `json:"healthChecks"`
	HealthCheckExprs        []HealthRule `json:"healthCheckExprs"`
	Ignore                  []IgnoreRule `json:"ignore"`
	Force                   bool         `json:"force"`
	Suspend                 bool         `json:"suspend"`
	Interval                Duration     `json:"interval"`
	Timeout                 *Duration    `json:"timeout"`
	ServiceAccountName      string       `json:"serviceAccountName"`
	RetryInterval           Ignored      `json:"retryInterval"`
	Validation              Ignored      `json:"validation"`
}

// Check refuses the values that are not supported.
func (k *Kustomization) Check() error {
	err := cmp.Or(
		Require("spec.sourceRef.kind", k.SourceRef.Kind), Require("spec.sourceRef.name", k.SourceRef.Name),
		OneOf("spec.sourceRef.kind", k.SourceRef.Kind, "GitRepository", "OCIRepository", "ExternalArtifact"),
		OneOf("spec.deletionPolicy", k.DeletionPolicy, "MirrorPrune", "Delete", "WaitForTermination", "Orphan"),
	)
	if k.Decryption != nil {
		err = cmp.Or(err, OneOf("spec.decryption.provider", k.Decryption.Provider, "sops"))
	}
	if k.PostBuild != nil {
		err = cmp.Or(err, OneOf("spec.postBuild.substituteStrategy", k.PostBuild.SubstituteStrategy, "WithVariables", "Always"))
		for _, from := range k.PostBuild.SubstituteFrom {
			err = cmp.Or(err, from.check("spec.postBuild.substituteFrom"))
		}
	}
	return err
}

// Reference names another object.
type Reference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
}

// LocalReference names an object in the same namespace.
type LocalReference struct {
	Name string `json:"name"`
}

// Dependency names an application of the same kind.
type Dependency struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Metadata is set on every object.
type Metadata struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// Patch is a strategic merge patch or a JSON patch.
type Patch struct {
	Patch  string          `json:"patch"`
	Target *types.Selector `json:"target"`
}

// Image changes an image's name, tag or digest.
type Image struct {
	Name    string `json:"name"`
	NewName string `json:"newName"`
	NewTag  string `json:"newTag"`
	Digest  string `json:"digest"`
}

// PostBuild has the variables to substitute.
type PostBuild struct {
	Substitute         map[string]string `json:"substitute"`
	SubstituteFrom     []DataReference   `json:"substituteFrom"`
	SubstituteStrategy string            `json:"substituteStrategy"`
}

// DataReference names a ConfigMap or a Secret.
type DataReference struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Optional bool   `json:"optional"`
}

func (r DataReference) check(at string) error {
	return cmp.Or(Require(at+".kind", r.Kind), Require(at+".name", r.Name), OneOf(at+".kind", r.Kind, "ConfigMap", "Secret"))
}

// Decryption names the Secret with the keys.
type Decryption struct {
	Provider  string         `json:"provider"`
	SecretRef LocalReference `json:"secretRef"`
}

// HealthRule says in CEL when the objects of a kind, or of a whole group, are ready.
type HealthRule struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Current    string `json:"current"`
	InProgress string `json:"inProgress"`
	Failed     string `json:"failed"`
}

// IgnoreRule has the JSON pointers of fields that others may change.
type IgnoreRule struct {
	Paths  []string        `json:"paths"`
	Target *types.Selector `json:"target"`
}
