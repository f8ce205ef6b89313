package spec

import (
	"cmp"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ApplicationSet is the spec of an Argo CD ApplicationSet.
type ApplicationSet struct {
	// Generators are decoded as they are used, since one may hold templates that another fills in.
	Generators        []json.RawMessage `json:"generators"`
	Template          map[string]any    `json:"template"`
	TemplatePatch     string            `json:"templatePatch"`
	GoTemplate        bool              `json:"goTemplate"`
	GoTemplateOptions []string          `json:"goTemplateOptions"`
	SyncPolicy        struct {
		PreserveResourcesOnDeletion bool   `json:"preserveResourcesOnDeletion"`
		ApplicationsSync            string `json:"applicationsSync"`
	} `json:"syncPolicy"`
	Strategy struct {
		Type          string  `json:"type"`
		RollingSync   Ignored `json:"rollingSync"`
		DeletionOrder Ignored `json:"deletionOrder"`
	} `json:"strategy"`
	PreservedFields              Ignored `json:"preservedFields"`
	ApplyNestedSelectors         Ignored `json:"applyNestedSelectors"`
	IgnoreApplicationDifferences Ignored `json:"ignoreApplicationDifferences"`
}

// Check refuses the values that are not supported.
func (s *ApplicationSet) Check() (err error) {
	if s.Template == nil {
		return errors.New("spec.template is missing")
	}
	for _, option := range s.GoTemplateOptions {
		err = cmp.Or(err, Require("an item of spec.goTemplateOptions", option),
			OneOf("spec.goTemplateOptions", option, "missingkey=default", "missingkey=invalid", "missingkey=zero", "missingkey=error"))
	}
	return cmp.Or(err, OneOf("spec.strategy.type", s.Strategy.Type, "AllAtOnce"),
		OneOf("spec.syncPolicy.applicationsSync", s.SyncPolicy.ApplicationsSync, "sync", "create-update"))
}

// Generator yields the parameters of one application after another.
type Generator struct {
	List *struct {
		Elements     []map[string]any `json:"elements"`
		ElementsYAML string           `json:"elementsYaml"`
		Template     map[string]any   `json:"template"`
	} `json:"list"`
	Git    *GitGenerator `json:"git"`
	Matrix *struct {
		Generators []json.RawMessage `json:"generators"`
		Template   map[string]any    `json:"template"`
	} `json:"matrix"`
	Selector *metav1.LabelSelector `json:"selector"`
}

// GitGenerator yields parameters for the folders or the files of a repository.
type GitGenerator struct {
	RepoURL             string            `json:"repoURL"`
	Revision            string            `json:"revision"`
	Directories         []PathPattern     `json:"directories"`
	Files               []PathPattern     `json:"files"`
	PathParamPrefix     string            `json:"pathParamPrefix"`
	Values              map[string]string `json:"values"`
	Template            map[string]any    `json:"template"`
	RequeueAfterSeconds Ignored           `json:"requeueAfterSeconds"`
}

// PathPattern takes paths in, or leaves them out.
type PathPattern struct {
	Path    string `json:"path"`
	Exclude bool   `json:"exclude"`
}
