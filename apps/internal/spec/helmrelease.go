package spec

import (
	"cmp"
	"encoding/json"
	"errors"
)

// HelmRelease is the spec of a Flux HelmRelease.
type HelmRelease struct {
	Chart *struct {
		Spec     HelmChart `json:"spec"`
		Metadata Ignored   `json:"metadata"`
	} `json:"chart"`
	ChartRef         *Reference        `json:"chartRef"`
	ReleaseName      string            `json:"releaseName"`
	TargetNamespace  string            `json:"targetNamespace"`
	StorageNamespace string            `json:"storageNamespace"`
	Values           json.RawMessage   `json:"values"`
	ValuesFrom       []ValuesReference `json:"valuesFrom"`
	PostRenderers    []struct {
		Kustomize struct {
			Patches []Patch `json:"patches"`
			Images  []Image `json:"images"`
		} `json:"kustomize"`
	} `json:"postRenderers"`
	PostRenderStrategy string       `json:"postRenderStrategy"`
	CommonMetadata     Metadata     `json:"commonMetadata"`
	DependsOn          []Dependency `json:"dependsOn"`
	HealthCheckExprs   []HealthRule `json:"healthCheckExprs"`
	DriftDetection     struct {
		Mode   string       `json:"mode"`
		Ignore []IgnoreRule `json:"ignore"`
	} `json:"driftDetection"`
	Install struct {
		Action
		CreateNamespace bool    `json:"createNamespace"`
		SkipCRDs        bool    `json:"skipCRDs"`
		Replace         Ignored `json:"replace"`
	} `json:"install"`
	Upgrade struct {
		Action
		PreserveValues          bool    `json:"preserveValues"`
		Force                   Ignored `json:"force"`
		CleanupOnFail           Ignored `json:"cleanupOnFail"`
		ChartNameChangeStrategy Ignored `json:"chartNameChangeStrategy"`
	} `json:"upgrade"`
	Test struct {
		Enable         bool    `json:"enable"`
		IgnoreFailures bool    `json:"ignoreFailures"`
		Timeout        Ignored `json:"timeout"`
	} `json:"test"`
	Rollback struct {
		DisableHooks       bool    `json:"disableHooks"`
		Timeout            Ignored `json:"timeout"`
		DisableWait        Ignored `json:"disableWait"`
		DisableWaitForJobs Ignored `json:"disableWaitForJobs"`
		Recreate           Ignored `json:"recreate"`
		Force              Ignored `json:"force"`
		CleanupOnFail      Ignored `json:"cleanupOnFail"`
		ServerSideApply    Ignored `json:"serverSideApply"`
	} `json:"rollback"`
	Uninstall struct {
		DisableHooks        bool    `json:"disableHooks"`
		DeletionPropagation string  `json:"deletionPropagation"`
		Timeout             Ignored `json:"timeout"`
		KeepHistory         Ignored `json:"keepHistory"`
		DisableWait         Ignored `json:"disableWait"`
	} `json:"uninstall"`
	Suspend            bool     `json:"suspend"`
	Timeout            Duration `json:"timeout"`
	MaxHistory         *int     `json:"maxHistory"`
	ServiceAccountName string   `json:"serviceAccountName"`
	Interval           Ignored  `json:"interval"`
	PersistentClient   Ignored  `json:"persistentClient"`
	WaitStrategy       Ignored  `json:"waitStrategy"`
}

// Action has what an install and an upgrade have in common.
type Action struct {
	Timeout                 Duration `json:"timeout"`
	CRDs                    string   `json:"crds"`
	DisableWait             bool     `json:"disableWait"`
	DisableWaitForJobs      bool     `json:"disableWaitForJobs"`
	DisableHooks            bool     `json:"disableHooks"`
	DisableSchemaValidation bool     `json:"disableSchemaValidation"`
	Strategy                struct {
		Name          string  `json:"name"`
		RetryInterval Ignored `json:"retryInterval"`
	} `json:"strategy"`
	Remediation struct {
		Retries              int     `json:"retries"`
		RemediateLastFailure bool    `json:"remediateLastFailure"`
		Strategy             Ignored `json:"strategy"`
		IgnoreTestFailures   Ignored `json:"ignoreTestFailures"`
	} `json:"remediation"`
	DisableTakeOwnership     Ignored `json:"disableTakeOwnership"`
	DisableOpenAPIValidation Ignored `json:"disableOpenAPIValidation"`
	ServerSideApply          Ignored `json:"serverSideApply"`
}

// ValuesReference names a key of a ConfigMap or Secret that holds values, or one value.
type ValuesReference struct {
	DataReference
	ValuesKey  string `json:"valuesKey"`
	TargetPath string `json:"targetPath"`
	Literal    bool   `json:"literal"`
}

// Check refuses the values that are not supported.
func (r *HelmRelease) Check() error {
	var err error
	switch {
	case (r.Chart == nil) == (r.ChartRef == nil):
		return errors.New("exactly one of spec.chart and spec.chartRef must be set")
	case r.Chart != nil:
		err = r.Chart.Spec.check("spec.chart.spec")
	default:
		err = cmp.Or(Require("spec.chartRef.kind", r.ChartRef.Kind), Require("spec.chartRef.name", r.ChartRef.Name),
			OneOf("spec.chartRef.kind", r.ChartRef.Kind, "OCIRepository", "HelmChart", "ExternalArtifact"))
	}
	for _, from := range r.ValuesFrom {
		err = cmp.Or(err, from.check("spec.valuesFrom"))
	}
	return cmp.Or(err,
		OneOf("spec.install.crds", r.Install.CRDs, "Skip", "Create", "CreateReplace"),
		OneOf("spec.upgrade.crds", r.Upgrade.CRDs, "Skip", "Create", "CreateReplace"),
		OneOf("spec.install.strategy.name", r.Install.Strategy.Name, "RemediateOnFailure", "RetryOnFailure"),
		OneOf("spec.upgrade.strategy.name", r.Upgrade.Strategy.Name, "RemediateOnFailure", "RetryOnFailure"),
		OneOf("spec.driftDetection.mode", r.DriftDetection.Mode, "enabled", "warn", "disabled"),
		OneOf("spec.postRenderStrategy", r.PostRenderStrategy, "combined", "separate", "nohooks"),
		OneOf("spec.uninstall.deletionPropagation", r.Uninstall.DeletionPropagation, "background", "foreground"),
		Refuse("spec.upgrade.preserveValues", r.Upgrade.PreserveValues),
		Refuse("spec.rollback.disableHooks", r.Rollback.DisableHooks && !r.Upgrade.DisableHooks),
		Refuse("spec.uninstall.disableHooks", r.Uninstall.DisableHooks),
	)
}

// HelmChart is the spec of a Flux HelmChart, which may also stand within a HelmRelease.
type HelmChart struct {
	Chart                    string    `json:"chart"`
	Version                  string    `json:"version"`
	SourceRef                Reference `json:"sourceRef"`
	ValuesFiles              []string  `json:"valuesFiles"`
	IgnoreMissingValuesFiles bool      `json:"ignoreMissingValuesFiles"`
	Suspend                  bool      `json:"suspend"`
	ReconcileStrategy        string    `json:"reconcileStrategy"`
	Interval                 Ignored   `json:"interval"`
}

// Check refuses the values that are not supported.
func (c *HelmChart) Check() error { return c.check("spec") }

func (c *HelmChart) check(at string) error {
	return cmp.Or(Require(at+".chart", c.Chart), Require(at+".sourceRef.kind", c.SourceRef.Kind), Require(at+".sourceRef.name", c.SourceRef.Name),
		OneOf(at+".sourceRef.kind", c.SourceRef.Kind, "HelmRepository", "GitRepository"))
}
