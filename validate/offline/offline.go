// Package offline checks manifests without a cluster. It is apart from package validate so that only its users link
// the API server's code.
//
// A CustomResourceDefinition and its objects get the verdict of that code: defaults, unknown fields, schema, list keys
// and CEL rules. A built-in kind is checked against the schema that k8s.io/api and client-go carry. The server's own rules for
// built-in kinds, admission, and whatever depends on the objects in a cluster take a server-side dry run.
package offline

import (
	"cmp"
	"context"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/validate"
	"github.com/thole-dev/thole/validate/internal/findings"
	"github.com/thole-dev/thole/validate/internal/openapi"
)

// Options adjust [Objects].
type Options struct {
	// CRDs define more kinds. They are not checked themselves, those in the input win, and other objects among them are ignored.
	CRDs []manifest.Object
	// KubeVersion, such as "1.34", makes it a fault to use an API that this version does not serve.
	// Without it, the fault is to use one that the oldest supported version no longer serves.
	KubeVersion string
	// Namespace is that of the objects which name none. The default is "default".
	Namespace string
}

// Result is the verdict on some objects.
type Result struct {
	// Faults are in the order of the objects, and then by line.
	Faults []validate.Fault
	// NotChecked has an entry for each object that could not be checked, such as for lack of a schema. Its Message says why.
	NotChecked []validate.Fault
}

// Objects checks the objects, as if each were created in an empty cluster that has the CRDs among them.
// The error is for an invalid option, or for the end of ctx.
func Objects(ctx context.Context, objects []manifest.Object, options Options) (Result, error) {
	release, err := parseRelease(options.KubeVersion)
	if err != nil {
		return Result{}, err
	}
	c := checker{release: release, namespace: cmp.Or(options.Namespace, "default"), crds: map[schema.GroupKind]*lazyCRD{}}
	for _, list := range [][]manifest.Object{options.CRDs, objects} {
		for _, o := range list {
			if o.GroupVersionKind() == builtin.CRD.WithVersion("v1") {
				c.crds[crd.Defines(o.Object)] = newLazyCRD(o)
			}
		}
	}
	verdicts := make([]verdict, len(objects))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i, o := range objects {
		workers.Go(func() error {
			if verdicts[i].List = findings.In(o); ctx.Err() == nil {
				c.check(ctx, &verdicts[i])
			}
			return context.Cause(ctx)
		})
	}
	if err := workers.Wait(); err != nil {
		return Result{}, err
	}
	var result Result
	places := findings.NewPlaces(c.namespace)
	for _, v := range verdicts {
		places.CheckUnique(v.List, !v.clusterScoped)
		for _, fault := range v.Sorted() {
			result.Faults = append(result.Faults, validate.Fault(fault))
		}
		if o := v.Object; v.notChecked != "" {
			result.NotChecked = append(result.NotChecked, validate.Fault{
				Source: o.Source, Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName(), Message: v.notChecked,
			})
		}
	}
	return result, nil
}

type checker struct {
	release   release
	namespace string
	crds      map[schema.GroupKind]*lazyCRD
}

// verdict is what is known of one object.
type verdict struct {
	*findings.List
	notChecked    string
	clusterScoped bool
}

var atKind, atAPIVersion = openapi.Path{}.Key("kind"), openapi.Path{}.Key("apiVersion")

func (c checker) check(ctx context.Context, v *verdict) {
	kind := v.Object.GroupVersionKind()
	// A stand-in suits these two kinds as well as the real value would.
	if decrypted.HasStandIn(v.Object.Object) && kind.GroupKind() != builtin.Secret && kind.GroupKind() != builtin.ConfigMap {
		v.notChecked = "it has encrypted values, and there is no key for them"
		return
	}
	if d := c.crds[kind.GroupKind()]; d != nil {
		d.check(ctx, v, c.namespace)
		return
	}
	if why := c.release.unserved(kind); why != "" {
		v.Add(atAPIVersion, why)
		return
	}
	if !checkBuiltIn(ctx, v, c.namespace) {
		if why := c.release.misspelt(kind); why != "" {
			v.Add(atKind, why)
		} else {
			v.notChecked = fmt.Sprintf("there is no schema for %s in %s", kind.Kind, kind.GroupVersion())
		}
	}
}
