package offline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdvalidation "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/validate/internal/openapi"
)

// lazyCRD is a CRD. The validators of a version are compiled when an object first needs them.
type lazyCRD struct {
	source   manifest.Source
	versions map[string]func() (*customKind, error)
}

func newLazyCRD(o manifest.Object) *lazyCRD {
	d := &lazyCRD{source: o.Source, versions: map[string]func() (*customKind, error){}}
	for _, version := range crd.Served(o.Object) {
		d.versions[version.Kind.Version] = sync.OnceValues(func() (*customKind, error) { return compile(version) })
	}
	return d
}

func (d *lazyCRD) check(ctx context.Context, v *verdict, namespace string) {
	kind := v.Object.GroupVersionKind()
	compiled, served := d.versions[kind.Version]
	if !served {
		v.Add(atAPIVersion, fmt.Sprintf("the CRD of %s at %s does not serve version %s", kind.Kind, d.source, kind.Version))
		return
	}
	k, err := compiled()
	if err != nil {
		v.notChecked = fmt.Sprintf("the CRD of %s at %s is invalid", kind.Kind, d.source)
		return
	}
	v.clusterScoped = !k.Kind.Namespaced
	k.check(ctx, v, namespace)
}

// customKind is one version of a CRD, as the API server prepares it.
type customKind struct {
	crd.Version
	structure *structural.Structural
	schema    validation.SchemaValidator
	rules     *cel.Validator // nil if there are none
}

func compile(version crd.Version) (_ *customKind, err error) {
	var given apiextensionsv1.JSONSchemaProps
	var schema apiextensions.JSONSchemaProps
	if err := decode(version.Schema, &given); err != nil {
		return nil, err
	}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&given, &schema, nil); err != nil {
		return nil, err
	}
	k := &customKind{Version: version}
	if k.structure, err = structural.NewStructural(&schema); err != nil {
		return nil, err
	}
	// The code below relies on this, as the server has checked it before it serves a kind.
	if err := structural.ValidateStructural(nil, k.structure).ToAggregate(); err != nil {
		return nil, err
	}
	if err := defaulting.PruneDefaults(k.structure); err != nil {
		return nil, err
	}
	k.rules = cel.NewValidator(k.structure, true, celconfig.PerCallLimit)
	k.schema, _, err = validation.NewSchemaValidator(&schema)
	return k, err
}

func decode(value, into any) error {
	text, err := kjson.Marshal(value)
	return cmp.Or(err, kjson.Unmarshal(text, into))
}

// check takes the steps that the server takes with an object that is created.
func (k *customKind) check(ctx context.Context, v *verdict, namespace string) {
	object := v.Object.DeepCopy()
	metadata := &unstructured.Unstructured{Object: map[string]any{"metadata": object.Object["metadata"]}}
	if schemaOf(reflect.TypeFor[onlyMetadata]()).Check(metadata, v.Add); v.Len() > 0 {
		object.Object["metadata"] = map[string]any{"name": cmp.Or(object.GetName(), "generated")}
	}
	unknown := pruning.PruneWithOptions(object.Object, k.structure, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, k.structure)
	malformed, embedded := objectmeta.CoerceWithOptions(nil, object.Object, k.structure, false, objectmeta.CoerceOptions{ReturnUnknownFieldPaths: true})
	for _, name := range append(unknown, embedded...) {
		at := openapi.ParsePath(name, v.Object.Object)
		v.Add(at, k.unknownField(at.Segments()))
	}
	if malformed != nil {
		v.addErrors(field.ErrorList{malformed})
		return
	}
	defaulting.Default(object.Object, k.structure)
	if slices.Contains(k.Kind.Subresources, "status") {
		delete(object.Object, "status")
	}
	object.SetGeneration(1)
	errs := slices.Concat(
		checkMetadata(object, k.Kind.Namespaced, namespace, apivalidation.NameIsDNSSubdomain),
		validation.ValidateCustomResource(nil, object.Object, k.schema),
		objectmeta.Validate(ctx, nil, object.Object, k.structure, false),
		listtype.ValidateListSetsAndMaps(nil, k.structure, object.Object))
	if replicas, _, err := unstructured.NestedInt64(object.Object, k.Replicas...); k.Replicas != nil && (err != nil || replicas < 0 || replicas > math.MaxInt32) {
		errs = append(errs, field.Invalid(field.NewPath(k.Replicas[0], k.Replicas[1:]...), field.OmitValueType{}, "should be a non-negative integer of 32 bits"))
	}
	if k.rules != nil && !slices.ContainsFunc(errs, blocksRules) {
		broken, _ := k.rules.Validate(ctx, nil, k.structure, object.Object, nil, celconfig.RuntimeCELCostBudget)
		errs = append(errs, broken...)
	}
	v.addErrors(errs)
}

// blocksRules reports whether the server leaves out the CEL rules after this error, since they rely on the schema.
func blocksRules(err *field.Error) bool {
	return slices.Contains([]field.ErrorType{
		field.ErrorTypeNotSupported, field.ErrorTypeRequired, field.ErrorTypeTooLong, field.ErrorTypeTooMany, field.ErrorTypeTypeInvalid,
	}, err.Type)
}

func (k *customKind) unknownField(path []string) string {
	s := k.structure
	for _, step := range path[:len(path)-1] {
		if inner, named := s.Properties[step]; named {
			s = &inner
		} else if s.AdditionalProperties != nil {
			s = s.AdditionalProperties.Structural
		} else {
			s = s.Items
		}
		if s == nil {
			return openapi.UnknownField("", nil)
		}
	}
	return openapi.UnknownField(path[len(path)-1], slices.Sorted(maps.Keys(s.Properties)))
}

// checkCRD gives the server's verdict on a CRD that fits its own schema.
func checkCRD(ctx context.Context, v *verdict) {
	var given apiextensionsv1.CustomResourceDefinition
	var converted apiextensions.CustomResourceDefinition
	err := decode(v.Object.Object, &given)
	if err == nil {
		given.Namespace, given.Generation, given.Status = "", 1, apiextensionsv1.CustomResourceDefinitionStatus{}
		apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(&given)
		err = apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(&given, &converted, nil)
	}
	if err != nil {
		v.Add(nil, err.Error())
		return
	}
	errs := crdvalidation.ValidateCustomResourceDefinition(ctx, &converted)
	for _, err := range errs {
		// The server moves a schema that all versions share to a field that no manifest has.
		if rest, moved := strings.CutPrefix(err.Field, "spec.validation."); moved {
			err.Field = "spec.versions[0].schema." + rest
		}
	}
	v.addErrors(slices.DeleteFunc(errs, func(err *field.Error) bool { return strings.HasPrefix(err.Field, "status.") }))
}

// addErrors adds the server's errors. It leaves out a value that is a whole map or list.
func (v *verdict) addErrors(errs field.ErrorList) {
	slices.SortStableFunc(errs, func(a, b *field.Error) int { return cmp.Compare(a.Field, b.Field) })
	for _, err := range errs {
		if kind := reflect.Indirect(reflect.ValueOf(err.BadValue)).Kind(); err.Type != field.ErrorTypeDuplicate && (kind == reflect.Map || kind == reflect.Slice || kind == reflect.Struct) {
			err.BadValue = field.OmitValueType{}
		}
		name := strings.TrimPrefix(err.Field, "<nil>")
		err.Detail = strings.TrimPrefix(err.Detail, name+" in body ")
		v.Add(openapi.ParsePath(name, v.Object.Object), err.ErrorBody())
	}
}
