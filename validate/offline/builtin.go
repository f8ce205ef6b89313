package offline

import (
	"context"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/nested"
)

type onlyMetadata struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
}

// apiService is the one built-in kind whose Go type lives with the server that serves it.
type apiService struct {
	metav1.TypeMeta `json:",inline"`
	onlyMetadata
	Spec struct {
		Service *struct {
			Namespace string `json:"namespace,omitempty"`
			Name      string `json:"name,omitempty"`
			Port      *int32 `json:"port,omitempty"`
		} `json:"service,omitempty"`
		Group                 string `json:"group,omitempty"`
		Version               string `json:"version,omitempty"`
		InsecureSkipTLSVerify bool   `json:"insecureSkipTLSVerify,omitempty"`
		CABundle              []byte `json:"caBundle,omitempty"`
		GroupPriorityMinimum  int32  `json:"groupPriorityMinimum"`
		VersionPriority       int32  `json:"versionPriority"`
	} `json:"spec,omitzero"`
	Status any `json:"status,omitempty"`
}

// typeOf returns the Go type of a built-in kind, or nil.
func typeOf(kind schema.GroupVersionKind) reflect.Type {
	switch {
	case kind == builtin.CRD.WithVersion("v1"):
		return reflect.TypeFor[apiextensionsv1.CustomResourceDefinition]()
	case kind == builtin.APIService.WithVersion("v1"):
		return reflect.TypeFor[apiService]()
	case codec.BuiltIn(kind):
		return scheme.Scheme.AllKnownTypes()[kind]
	}
	return nil
}

// checkBuiltIn reports whether the object is of a built-in kind, and checks it if so.
func checkBuiltIn(ctx context.Context, v *verdict, namespace string) bool {
	kind := v.Object.GroupVersionKind()
	goType := typeOf(kind)
	if goType == nil {
		return false
	}
	v.clusterScoped = !builtin.V1(kind.GroupKind()).Namespaced
	schemaOf(goType).Check(v.Object.Unstructured, v.Add)
	if kind.GroupKind() != builtin.CRD {
		v.addErrors(checkMetadata(v.Object.DeepCopy(), !v.clusterScoped, namespace, nameRule(kind.GroupKind())))
		checkPodTemplate(v)
	} else if v.Len() == 0 {
		checkCRD(ctx, v)
	}
	return true
}

// checkPodTemplate checks what the schema does not ask of a pod or its template: labels, annotations, and a container.
func checkPodTemplate(v *verdict) {
	kind := v.Object.GroupVersionKind().GroupKind()
	if !slices.Contains([]schema.GroupKind{
		builtin.Pod, builtin.Deployment, builtin.ReplicaSet, builtin.StatefulSet, builtin.DaemonSet, builtin.Job, builtin.CronJob,
	}, kind) || v.Object.GroupVersionKind().Version != "v1" {
		return
	}
	spec := builtin.PodSpec(kind)
	at := field.NewPath(spec[0], spec[1:]...).Child("containers")
	if v.Len() == 0 && len(nested.At[[]any](v.Object.Object, builtin.PodSpec(kind, "containers")...)) == 0 {
		v.addErrors(field.ErrorList{field.Required(at, "")})
	}
	var metadata metav1.ObjectMeta
	if keys := append(spec[:len(spec)-1], "metadata"); kind != builtin.Pod && decode(nested.Map(v.Object.Object, keys...), &metadata) == nil {
		at = field.NewPath(keys[0], keys[1:]...)
		v.addErrors(append(metavalidation.ValidateLabels(metadata.Labels, at.Child("labels")), apivalidation.ValidateAnnotations(metadata.Annotations, at.Child("annotations"))...))
	}
}

// subdomainGroups are those in which names are DNS subdomains, but for the kinds that nameRule lists first.
var subdomainGroups = []string{
	"", "apps", "autoscaling", "batch", "admissionregistration.k8s.io", "coordination.k8s.io", "discovery.k8s.io",
	"networking.k8s.io", "node.k8s.io", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io",
}

// nameRule knows the usual kinds. For the others it asks only what all kinds ask.
func nameRule(kind schema.GroupKind) apivalidation.ValidateNameFunc {
	switch {
	case kind == builtin.Namespace, kind == builtin.Service, kind == builtin.StatefulSet:
		return apivalidation.NameIsDNSLabel
	case kind == builtin.CronJob:
		return func(name string, prefix bool) []string {
			if len(name) > 52 {
				return []string{"must be no more than 52 characters"}
			}
			return apivalidation.NameIsDNSSubdomain(name, prefix)
		}
	case slices.Contains([]string{"Event", "IPAddress", "CSIDriver", "CSINode", "LeaseCandidate"}, kind.Kind):
	case slices.Contains(subdomainGroups, kind.Group):
		return apivalidation.NameIsDNSSubdomain
	}
	return func(name string, _ bool) []string { return content.IsPathSegmentName(name) }
}

// checkMetadata settles the object's name and namespace as the server would, and checks them, its labels, annotations and owners.
func checkMetadata(object *unstructured.Unstructured, namespaced bool, namespace string, name apivalidation.ValidateNameFunc) field.ErrorList {
	if prefix := object.GetGenerateName(); object.GetName() == "" {
		object.SetName(prefix[:min(len(prefix), 58)] + "bcdfg")
	}
	if !namespaced {
		object.SetNamespace("")
	} else if object.GetNamespace() == "" {
		object.SetNamespace(namespace)
	}
	var metadata metav1.ObjectMeta
	if decode(object.Object["metadata"], &metadata) != nil {
		return nil // The schema has said why.
	}
	return apivalidation.ValidateObjectMeta(&metadata, namespaced, name, field.NewPath("metadata"))
}
