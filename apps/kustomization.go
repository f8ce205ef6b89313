package apps

import (
	"cmp"
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/manifest"
)

func (a *Application) readKustomization() error {
	var k spec.Kustomization
	err := decode(a.spec, &k)
	a.readFlux(k.ServiceAccountName, k.DependsOn)
	a.Suspend, a.SelfHeal, a.Prune, a.Force, a.Wait, a.TargetNamespace = k.Suspend, true, k.Prune, k.Force, k.Wait, k.TargetNamespace
	a.DeleteOnRemoval = !k.Suspend && k.DeletionPolicy != "Orphan" && (k.Prune || cmp.Or(k.DeletionPolicy, "MirrorPrune") != "MirrorPrune")
	// These are Flux's default and its least.
	const margin = 30 * time.Second
	if k.Timeout != nil {
		a.Timeout = max(k.Timeout.Duration, margin)
	} else if k.Interval.Duration > 0 {
		a.Timeout = max(k.Interval.Duration-margin, margin)
	}
	for _, check := range k.HealthChecks {
		id := referenced(check, a.Namespace)
		switch kind, declared := declaredKindOf(schema.FromAPIVersionAndKind(check.APIVersion, check.Kind)); {
		case k.Wait, id == a.ID:
		case !declared:
			a.HealthChecks = append(a.HealthChecks, HealthCheck{cmp.Or(check.APIVersion, "apps/v1"), id.Kind, id.Namespace, id.Name})
		case kind.isApplication:
			a.WaitFor = append(a.WaitFor, id)
		}
	}
	return err
}

// readFlux takes what both of Flux's kinds have.
func (a *Application) readFlux(account string, dependencies []spec.Dependency) {
	if account != "" {
		a.Account = Account{a.Namespace, account}
	}
	for _, dependency := range dependencies {
		a.DependsOn = append(a.DependsOn, ID{a.Kind, cmp.Or(dependency.Namespace, a.Namespace), dependency.Name})
	}
}

func (x *expanding) kustomization(ctx context.Context) ([]manifest.Object, error) {
	var k spec.Kustomization
	if err := cmp.Or(decode(x.app.spec, &k), x.addHealthRules(k.HealthCheckExprs), x.addFluxIgnores("spec.ignore", k.Ignore)); err != nil {
		return nil, err
	}
	fsys, err := x.sourceFiles(ctx, referenced(k.SourceRef, x.app.Namespace))
	if err != nil {
		return nil, err
	}
	b := build{fsys: fsys, anyFile: true, charts: x.helmCharts(), remotes: x.remoteBases("")}
	if b.dir, err = folderIn(fsys, "spec.path", k.Path); err != nil {
		return nil, err
	}
	if b.file, err = kustomizationIn(fsys, b.dir); err != nil {
		return nil, err
	}
	if b.file == "" {
		manifests, bases, err := scan(fsys, b.dir, ".yaml", ".yml")
		if err != nil {
			return nil, err
		}
		if b.resources = append(manifests, bases...); len(b.resources) == 0 {
			x.Empty = append(x.Empty, b.dir)
		}
	}
	b.edit = func(to *types.Kustomization) error {
		to.Namespace, to.NamePrefix, to.NameSuffix = cmp.Or(k.TargetNamespace, to.Namespace), cmp.Or(k.NamePrefix, to.NamePrefix), cmp.Or(k.NameSuffix, to.NameSuffix)
		if len(k.BuildMetadata) > 0 {
			to.BuildMetadata = k.BuildMetadata
		}
		addPatches(to, k.Patches)
		addImages(to, k.Images)
		return b.addComponents(to, k.Components, k.IgnoreMissingComponents)
	}
	keys, err := x.keysFor(ctx, k.Decryption)
	if err != nil {
		return nil, err
	}
	variables, err := x.variables(ctx, k.PostBuild)
	if err != nil {
		return nil, err
	}
	b.keys = keys
	objects, err := x.loadWithVariables(ctx, b, keys, variables)
	if err = x.settle(keys, err); err != nil {
		return nil, err
	}
	setMetadata(objects, k.CommonMetadata)
	x.addFluxOptions(objects)
	x.Forgets = !k.Prune
	return objects, nil
}

// setMetadata sets labels and annotations on the objects themselves, and not in their templates or selectors.
func setMetadata(objects []manifest.Object, common spec.Metadata) {
	with := func(own, common map[string]string) map[string]string {
		merged := map[string]string{}
		maps.Copy(merged, own)
		maps.Copy(merged, common)
		return merged
	}
	for _, o := range objects {
		if len(common.Labels) > 0 {
			o.SetLabels(with(o.GetLabels(), common.Labels))
		}
		if len(common.Annotations) > 0 {
			o.SetAnnotations(with(o.GetAnnotations(), common.Annotations))
		}
	}
}
