package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/manifest"
)

func installCRDs(ctx context.Context, c *thole.Client, path string) error {
	crdKind := builtin.CRD.WithVersion("v1")
	objects, err := manifest.Loader{}.Load(ctx, path)
	if err != nil {
		return err
	}
	crds := slices.DeleteFunc(objects, func(o manifest.Object) bool { return o.GroupVersionKind() != crdKind })
	if len(crds) == 0 {
		return errors.New("there is no CustomResourceDefinition")
	}
	var versions []crd.Version
	for _, object := range crds {
		stored, err := thole.ForGVK[unstructured.Unstructured](c, crdKind).Apply(ctx, object.Unstructured, thole.Force())
		if err != nil {
			return fmt.Errorf("%s: %w", object.Source, err)
		}
		versions = append(versions, crd.Served(stored.Object)...)
	}
	for _, version := range versions {
		if _, err := c.WaitForKind(ctx, version.Kind.GroupVersionKind()); err != nil {
			return err
		}
	}
	return nil
}
