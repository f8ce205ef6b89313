package apps

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status/cel"
)

// ApplyOptions returns base with what the application's declaration asks for. The entry prunes as base says.
// An expansion with anything Empty prunes only if base has AllowEmpty.
func (e *Expansion) ApplyOptions(base apply.Options) apply.Options {
	a, options := e.Application, base
	options.Namespace, options.Set, options.Wait = a.Namespace, a.Set, base.Wait || a.Wait
	if a.Kind != KindEntry {
		options.Prune, options.CreateNamespace = a.Prune, false
	}
	// An application may consist of other applications alone.
	options.Prune, options.AllowEmpty = options.Prune && (len(e.Empty) == 0 || base.AllowEmpty), true
	options.RollbackOnFailure, options.WaitForWaves = base.RollbackOnFailure || a.Rollback, a.Kind != KindHelmRelease
	if options.Status == nil {
		options.Status = cel.Annotations
	}
	if a.Timeout > 0 {
		options.Timeout = a.Timeout
	}
	options.RecreateIf = func(o *unstructured.Unstructured) (recreate apply.Recreate) {
		if base.RecreateIf != nil {
			recreate = base.RecreateIf(o)
		}
		if a.Force || markedToForce(a.Kind, o) {
			recreate = max(recreate, apply.RecreateOnChange)
		}
		return recreate
	}
	for _, add := range e.options {
		add(&options)
	}
	return options
}

func markedToForce(kind string, o *unstructured.Unstructured) bool {
	const force = "kustomize.toolkit.fluxcd.io/force"
	if kind == KindApplication {
		return strings.Contains(o.GetAnnotations()["argocd.argoproj.io/sync-options"], "Force=true")
	}
	return kind != KindHelmRelease && (strings.EqualFold(o.GetAnnotations()[force], "enabled") || strings.EqualFold(o.GetLabels()[force], "enabled"))
}

func (x *expanding) addOption(add func(*apply.Options)) { x.options = append(x.options, add) }

// keepRevisions takes the number of revisions to keep, if the declaration has one, and what a zero stands for.
func (x *expanding) keepRevisions(limit *int, zero int) {
	if limit != nil {
		x.addOption(func(o *apply.Options) { o.History = cmp.Or(*limit, zero) })
	}
}

func (x *expanding) addHealthRules(rules []spec.HealthRule) error {
	if len(rules) == 0 {
		return nil
	}
	checks := make([]cel.HealthCheck, len(rules))
	for i, rule := range rules {
		checks[i] = cel.HealthCheck(rule)
	}
	rule, err := cel.Health(checks...)
	if err != nil {
		return fmt.Errorf("spec.healthCheckExprs: %w", err)
	}
	x.addOption(func(o *apply.Options) { o.Status = rule })
	return nil
}

// addFluxOptions applies hooks as the ordinary objects that they are to a Kustomization, unless they are thole's own.
func (x *expanding) addFluxOptions(objects []manifest.Object) {
	if !slices.ContainsFunc(objects, func(o manifest.Object) bool { return o.GetAnnotations()["thole.dev/hook"] != "" }) {
		x.addOption(func(o *apply.Options) { o.Hooks = apply.HooksPlain })
	}
}
