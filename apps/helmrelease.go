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
	"sigs.k8s.io/kustomize/api/types"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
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
	inCRDs := map[apply.ID]bool{}
	objects, err := x.renderChart(ctx, c, options, string(key), func(result *chart.Result) ([]manifest.Object, error) {
		for _, o := range result.Objects {
			if id := objectID(o); result.InCRDs(id.Group, id.Kind, id.Name) {
				inCRDs[id] = true
			}
		}
		objects, err := postRender(ctx, &r, result.Objects, inCRDs)
		return objects, cmp.Or(err, x.setNamespace(ctx, objects, x.app.TargetNamespace))
	})
	x.addReleaseOptions(&r, &r.Install.Action, func(id apply.ID) bool { return inCRDs[id] })
	return objects, err
}

// addReleaseOptions follows the settings of the action that is due: an install or an upgrade.
func (x *expanding) addReleaseOptions(r *spec.HelmRelease, action *spec.Action, inCRDs func(apply.ID) bool) {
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
		others := o.Ignore
		o.Ignore = func(id apply.ID, object metav1.Object) bool {
			exists := object.GetUID() != ""
			return inCRDs(id) && (action.CRDs == "Skip" || action.CRDs == "Create" && exists) || others != nil && others(id, object)
		}
	})
}

// postRender runs a release's kustomizations over its objects, and sets its common metadata. As in Helm, the crds folders are left as they are.
func postRender(ctx context.Context, r *spec.HelmRelease, objects []manifest.Object, inCRDs map[apply.ID]bool) (all []manifest.Object, err error) {
	var members, hooks []manifest.Object
	for _, o := range objects {
		switch isHook := o.GetAnnotations()[helmHook] != ""; {
		case inCRDs[objectID(o)], o.GetName() == "", isHook && r.PostRenderStrategy == "nohooks":
			all = append(all, o)
		case isHook && r.PostRenderStrategy == "separate":
			hooks = append(hooks, o)
		default:
			members = append(members, o)
		}
	}
	for _, group := range [][]manifest.Object{members, hooks} {
		for i, renderer := range r.PostRenderers {
			if group, err = kustomizeObjects(ctx, group, renderer.Kustomize.Patches, renderer.Kustomize.Images); err != nil {
				return nil, fmt.Errorf("spec.postRenderers[%d]: %w", i, err)
			}
		}
		setMetadata(group, r.CommonMetadata)
		all = append(all, group...)
	}
	return all, nil
}

func kustomizeObjects(ctx context.Context, objects []manifest.Object, patches []spec.Patch, images []spec.Image) ([]manifest.Object, error) {
	if len(objects) == 0 || len(patches)+len(images) == 0 {
		return objects, nil
	}
	var text []byte
	sources := map[apply.ID]manifest.Source{}
	for _, o := range objects {
		document, err := json.Marshal(o.Object)
		if err != nil {
			return nil, err
		}
		text, sources[objectID(o)] = append(append(text, document...), '\n'), o.Source
	}
	const file = "rendered.json"
	built, err := manifest.Loader{}.Load(ctx, build{
		fsys: files.Overlay{FS: files.Union{}, Added: map[string][]byte{file: text}}, dir: ".", resources: []string{file},
		edit: func(k *types.Kustomization) error {
			addPatches(k, patches)
			addImages(k, images)
			return nil
		},
	})
	for i, o := range built {
		built[i].Source = sources[objectID(o)]
	}
	return slices.Clip(built), err
}
