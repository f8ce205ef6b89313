package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/manifest"
)

func installCRDs(ctx context.Context, c *thole.Client, path string) error {
	crdKind := schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
	objects, err := manifest.Loader{}.Load(ctx, path)
	if err != nil {
		return err
	}
	crds := slices.DeleteFunc(objects, func(o manifest.Object) bool { return o.GroupVersionKind() != crdKind })
	if len(crds) == 0 {
		return errors.New("there is no CustomResourceDefinition")
	}
	var kinds []schema.GroupVersionKind
	for _, crd := range crds {
		stored, err := thole.ForGVK[definition](c, crdKind).Apply(ctx, crd.Unstructured, thole.Force())
		if err != nil {
			return fmt.Errorf("%s: %w", crd.Source, err)
		}
		kinds = append(kinds, stored.servedKinds()...)
	}
	for _, kind := range kinds {
		if _, err := c.WaitForKind(ctx, kind); err != nil {
			return err
		}
	}
	return nil
}

// definition is what matters here of a CustomResourceDefinition.
type definition struct {
	Spec struct {
		Group string `json:"group"`
		Names struct {
			Kind string `json:"kind"`
		} `json:"names"`
		Versions []struct {
			Name   string `json:"name"`
			Served bool   `json:"served"`
		} `json:"versions"`
	} `json:"spec"`
}

func (d *definition) servedKinds() []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	for _, version := range d.Spec.Versions {
		if version.Served {
			kinds = append(kinds, schema.GroupVersionKind{Group: d.Spec.Group, Version: version.Name, Kind: d.Spec.Names.Kind})
		}
	}
	return kinds
}
