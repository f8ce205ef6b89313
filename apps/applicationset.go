package apps

import (
	"context"
	"io/fs"

	"github.com/thole-dev/thole/apps/internal/generate"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func (a *Application) readApplicationSet() error {
	var s spec.ApplicationSet
	err := decode(a.spec, &s)
	a.SelfHeal, a.Prune, a.DeleteOnRemoval = true, s.SyncPolicy.ApplicationsSync != "create-update", !s.SyncPolicy.PreserveResourcesOnDeletion
	return err
}

// applicationSet gives the Applications that the set generates, which then become its children.
func (x *expanding) applicationSet(ctx context.Context) ([]manifest.Object, error) {
	var s spec.ApplicationSet
	if err := decode(x.app.spec, &s); err != nil {
		return nil, err
	}
	generated, err := generate.Applications(ctx, &s, func(address, revision string) (fs.FS, error) {
		artifact, err := x.argoArtifact(ctx, argoRemote(address, revision), nested.Text(s.Template, "spec", "project"))
		return artifact.Files, err
	})
	if err != nil {
		return nil, err
	}
	objects := make([]manifest.Object, len(generated))
	for i, fields := range generated {
		o := manifest.Object{Unstructured: &unstructured.Unstructured{Object: fields}, Source: x.app.Source}
		o.SetAPIVersion(argoGroup + "/v1alpha1")
		o.SetKind(KindApplication)
		o.SetNamespace(x.app.Namespace)
		if len(o.GetFinalizers()) == 0 && !s.SyncPolicy.PreserveResourcesOnDeletion {
			o.SetFinalizers([]string{argoFinalizer})
		}
		objects[i] = o
	}
	return objects, nil
}
