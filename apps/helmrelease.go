package apps

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
	"github.com/thole-dev/thole/status"
)

func (a *Application) readHelmRelease() error {
	var r spec.HelmRelease
	err := decode(a.spec, &r)
	a.readFlux(r.ServiceAccountName, r.DependsOn)
	a.Suspend, a.Prune, a.DeleteOnRemoval, a.SelfHeal = r.Suspend, true, !r.Suspend, r.DriftDetection.Mode == "enabled"
	a.TargetNamespace, a.CreateNamespace = cmp.Or(r.TargetNamespace, a.Namespace), r.Install.CreateNamespace
	a.Wait, a.Timeout, a.Test = !r.Install.DisableWait && !r.Upgrade.DisableWait, cmp.Or(r.Timeout.Duration, 5*time.Minute), r.Test.Enable && !r.Test.IgnoreFailures
	remediation := r.Upgrade.Remediation
	a.Rollback = r.Upgrade.Strategy.Name != "RetryOnFailure" && (remediation.Retries != 0 || remediation.RemediateLastFailure)
	a.Release = &Release{Name: releaseName(a.Name, &r), Namespace: a.TargetNamespace, StorageNamespace: cmp.Or(r.StorageNamespace, a.Namespace)}
	return err
}

// releaseName is Flux's, which shortens one that is too long for Helm with a hash.
func releaseName(name string, r *spec.HelmRelease) string {
	if r.TargetNamespace != "" {
		name = r.TargetNamespace + "-" + name
	}
	if name = cmp.Or(r.ReleaseName, name); len(name) > 53 {
		return fmt.Sprintf("%s-%.6x", name[:40], sha256.Sum256([]byte(name)))
	}
	return name
}

func (x *expanding) helmRelease(ctx context.Context) ([]manifest.Object, error) {
	var r spec.HelmRelease
	if err := cmp.Or(decode(x.app.spec, &r), x.addHealthRules(r.HealthCheckExprs), x.addFluxIgnores("spec.driftDetection.ignore", r.DriftDetection.Ignore)); err != nil {
		return nil, err
	}
	c, err := x.releaseChart(ctx, &r)
	if err != nil {
		return nil, err
	}
	options := chart.Options{
		Release: x.app.Release.Name, Namespace: x.app.Release.Namespace,
		SkipSchema: r.Install.DisableSchemaValidation || r.Upgrade.DisableSchemaValidation,
	}
	if r.Install.SkipCRDs {
		r.Install.CRDs = "Skip"
	}
	r.Install.CRDs, r.Upgrade.CRDs = cmp.Or(r.Install.CRDs, "Create"), cmp.Or(r.Upgrade.CRDs, "Skip")
	options.SkipCRDs = r.Install.CRDs == "Skip" && r.Upgrade.CRDs == "Skip"
	if options.Values, err = x.releaseValues(ctx, &r); err != nil {
		return nil, err
	}
	if options.Cluster, err = x.cluster(ctx); err != nil {
		return nil, err
	}
	key, _ := json.Marshal([]any{r.PostRenderers, r.PostRenderStrategy, r.CommonMetadata}) // They were read from JSON.
	if !x.preview() {
		return x.prepareRelease(ctx, &r, c, options, string(key))
	}
	objects, err := x.renderRelease(ctx, &r, c, options, string(key))
	x.addReleaseOptions(&r, &r.Install.Action)
	return objects, cmp.Or(err, x.setNamespace(ctx, objects, x.app.TargetNamespace))
}

func (x *expanding) renderRelease(ctx context.Context, r *spec.HelmRelease, c *chart.Chart, options chart.Options, key string) ([]manifest.Object, error) {
	result, err := x.render(ctx, c, options, key)
	if err != nil {
		return nil, err
	}
	// As in Helm, the crds folders are left as they are.
	var crds, rest []manifest.Object
	x.crds = map[apply.ID]string{}
	for _, o := range result.Objects {
		if id := objectID(o); result.InCRDs(id.Group, id.Kind, id.Name) {
			crds, x.crds[id] = append(crds, o), r.Upgrade.CRDs
		} else {
			rest = append(rest, o)
		}
	}
	rest, err = postRender(ctx, r, rest)
	return append(crds, rest...), err
}

// prepareRelease goes on from the set's history, or from Helm's.
func (x *expanding) prepareRelease(ctx context.Context, r *spec.HelmRelease, from *chart.Chart, options chart.Options, key string) ([]manifest.Object, error) {
	c, err := x.client(x.Application.Account)
	if err != nil {
		return nil, err
	}
	keys := x.ownKeys()
	options.Decrypter, options.Decrypted = keys, x.secrets
	prepared, err := release.Prepare(ctx, c, from, release.Options{
		Render: options, Set: x.app.Set, SetNamespace: x.app.Namespace, FromHelm: x.env.TakeOver, HelmNamespace: x.app.Release.StorageNamespace,
		Process: func(objects []manifest.Object) ([]manifest.Object, error) { return postRender(ctx, r, objects) }, ProcessKey: key, LeaveCRDs: true,
	})
	if err := x.settle(keys, err); err != nil {
		return nil, err
	}
	action := &r.Install.Action
	if x.InHelm, x.reused = prepared.InHelm, prepared.Reused; prepared.IsUpgrade() {
		action = &r.Upgrade.Action
	}
	x.addOption(func(o *apply.Options) {
		var own apply.Options
		prepared.Configure(&own)
		prepared.Configure(o)
		inCRDs, others := own.Keep, o.Ignore
		o.Ignore = func(id apply.ID, object metav1.Object) bool {
			exists := object.GetUID() != ""
			return inCRDs(id) && (action.CRDs == "Skip" || action.CRDs == "Create" && exists) || others != nil && others(id, object)
		}
	})
	x.addReleaseOptions(r, action)
	// The options outlive the objects.
	objects := prepared.Objects
	if prepared.Objects = nil; !prepared.Reused {
		return objects, nil
	}
	// A revision holds only what was applied. The applications and sources that the chart declares have to be rendered again.
	options.Upgrade = true
	again, err := x.renderRelease(ctx, r, from, options, key)
	return slices.Concat(slices.DeleteFunc(objects, isDeclaration), slices.DeleteFunc(again, func(o manifest.Object) bool { return !isDeclaration(o) })), err
}

// addReleaseOptions follows the settings of the action that is due: an install or an upgrade.
func (x *expanding) addReleaseOptions(r *spec.HelmRelease, action *spec.Action) {
	x.keepRevisions(r.MaxHistory, 0)
	x.addOption(func(o *apply.Options) {
		o.Wait, o.Timeout = o.Wait || !action.DisableWait, cmp.Or(action.Timeout.Duration, o.Timeout)
		if action.DisableHooks {
			o.Hooks = apply.HooksSkip
		}
		if rule := o.Status; action.DisableWaitForJobs {
			o.Status = func(object *unstructured.Unstructured) (status.Status, bool) {
				if object.GroupVersionKind().GroupKind() == builtin.Job && object.GetAnnotations()[helmHook] == "" {
					return status.Status{State: status.Ready}, true
				}
				return rule(object)
			}
		}
	})
}
