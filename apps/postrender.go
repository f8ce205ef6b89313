package apps

import (
	"context"
	"encoding/json"
	"fmt"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/manifest"
)

// postRender runs a release's kustomizations over its objects, and sets its common metadata.
func postRender(ctx context.Context, r *spec.HelmRelease, objects []manifest.Object) (all []manifest.Object, err error) {
	var members, hooks []manifest.Object
	for _, o := range objects {
		switch isHook := o.GetAnnotations()[helmHook] != ""; {
		case o.GetName() == "", isHook && r.PostRenderStrategy == "nohooks":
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
	return built, err
}
