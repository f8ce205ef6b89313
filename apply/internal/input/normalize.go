package input

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// Annotations with which a manifest steers its own apply.
const (
	YieldAnnotation    = "thole.dev/yield"
	RecreateAnnotation = "thole.dev/recreate"
	PruneAnnotation    = "thole.dev/prune"
)

// normalize replaces the object as it was given with the manifest to apply, and reads its annotations.
func (in *Input) normalize(o *Object) (err error) {
	given := &unstructured.Unstructured{Object: o.Manifest}
	for _, key := range []string{"labels", "annotations"} {
		if nested.At[any](given.Object, "metadata", key) != nil && nested.Map(given.Object, "metadata", key) == nil {
			return fmt.Errorf("metadata.%s must be a map of strings", key)
		}
	}
	if decrypted.HasStandIn(given.Object) {
		return errors.New("it has stand-ins for values that no key could decrypt")
	}
	o.Manifest = object.WithoutBookkeeping(given.Object)
	metadata := nested.Map(o.Manifest, "metadata")
	if o.Hook != nil {
		metadata["name"] = o.ID.Name
	}
	if metadata["namespace"] = o.ID.Namespace; o.ID.Namespace == "" {
		delete(metadata, "namespace")
	}
	if err := in.addOwner(metadata, o.ID.Namespace); err != nil {
		return err
	}
	if !o.Custom() {
		o.Manifest = namingPullSecrets(o.ID.GroupKind(), o.Manifest)
	}
	if o.Is(builtin.Secret) {
		if o.Manifest, err = secret.Normalize(o.Manifest); err != nil {
			return err
		}
	}
	if err := cmp.Or(in.readYields(o, given), in.readDeleting(o, given), readWave(o)); err != nil {
		return err
	}
	o.Digest, err = object.Digest(o.ID, o.Manifest)
	return err
}

// namingPullSecrets gives "" for the "name:" that a template leaves without a value. The server
// finds no item by a null, so each apply would add another, and restart the pods.
func namingPullSecrets(kind schema.GroupKind, manifest map[string]any) map[string]any {
	path := builtin.PodSpec(kind, "imagePullSecrets")
	for i, item := range nested.At[[]any](manifest, path...) {
		if reference, isMap := item.(map[string]any); isMap && reference["name"] == nil {
			manifest = fields.At(path...).Index(i).Key("name").With(manifest, "")
		}
	}
	return manifest
}

func (in *Input) readYields(o *Object, given *unstructured.Unstructured) (err error) {
	annotations := nested.Map(o.Manifest, "metadata", "annotations")
	if o.Yields, err = fields.ParsePaths(nested.Text(annotations, YieldAnnotation)); err != nil {
		return fmt.Errorf("annotation %s: %w", YieldAnnotation, err)
	}
	var paths []string
	if in.Yield != nil {
		paths = slices.Clone(in.Yield(given))
	}
	if in.YieldTo != nil {
		o.YieldsTo = in.YieldTo(given)
	}
	// Some manifests hand a field to a controller by other means.
	if o.Is(builtin.ClusterRole) && o.Manifest["aggregationRule"] != nil {
		if paths = append(paths, "rules"); len(nested.Maps(o.Manifest, "rules")) == 0 {
			delete(o.Manifest, "rules")
		}
	}
	for key := range annotations {
		if strings.HasPrefix(key, "cert-manager.io/inject-") || key == "service.beta.openshift.io/inject-cabundle" {
			paths = append(paths, "webhooks[*].clientConfig.caBundle", "spec.conversion.webhook.clientConfig.caBundle", "spec.caBundle")
			break
		}
	}
	for _, text := range paths {
		path, err := fields.ParsePath(text)
		if err != nil {
			return err
		}
		o.Yields = append(o.Yields, path)
	}
	return nil
}

func (in *Input) readDeleting(o *Object, given *unstructured.Unstructured) error {
	annotations := nested.Map(o.Manifest, "metadata", "annotations")
	if in.Recreate != nil {
		o.RecreateOnChange, o.RecreateAlways = in.Recreate(given)
	}
	switch mark := nested.Text(annotations, RecreateAnnotation); mark {
	case "":
	case "on-change":
		o.RecreateOnChange = true
	case "always":
		o.RecreateAlways = true
	default:
		return fmt.Errorf("annotation %s is %q, and must be on-change or always", RecreateAnnotation, mark)
	}
	// A misspelt mark would protect nothing.
	if mark := nested.Text(annotations, PruneAnnotation); mark != "" && mark != "disabled" {
		return fmt.Errorf("annotation %s is %q, and can only be disabled", PruneAnnotation, mark)
	}
	return nil
}

func ownerReference(owner metav1.Object) (*metav1.OwnerReference, error) {
	if owner == nil {
		return nil, nil //nolint:nilnil // An owner is optional.
	}
	gvk, _ := codec.KindOf(owner)
	if typed, ok := owner.(interface{ GetObjectKind() schema.ObjectKind }); ok && gvk.Empty() {
		gvk = typed.GetObjectKind().GroupVersionKind()
	}
	if gvk.Kind == "" || gvk.Version == "" || owner.GetUID() == "" {
		return nil, fmt.Errorf("the owner %q needs an apiVersion, a kind and a UID: pass it as it was read from the server", owner.GetName())
	}
	return &metav1.OwnerReference{
		APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true),
	}, nil
}

func (in *Input) addOwner(metadata map[string]any, namespace string) error {
	owner := in.OwnerReference
	if owner == nil {
		return nil
	}
	if !in.MayOwn(namespace) {
		return fmt.Errorf("its owner %s/%s is in the namespace %q, and can own only objects there",
			strings.ToLower(owner.Kind), owner.Name, in.Owner.GetNamespace())
	}
	reference, err := kruntime.DefaultUnstructuredConverter.ToUnstructured(owner)
	var references []any
	for _, other := range nested.Maps(metadata, "ownerReferences") {
		if other["uid"] != reference["uid"] {
			references = append(references, other)
		}
	}
	metadata["ownerReferences"] = append(references, reference)
	return err
}

func (in *Input) markAutoscaled() {
	for _, o := range in.Objects {
		if o.Is(builtin.HorizontalPodAutoscaler, schema.GroupKind{Group: "keda.sh", Kind: "ScaledObject"}) {
			ref := nested.Map(o.Manifest, "spec", "scaleTargetRef")
			if target := in.ByID[ScaleTarget(o.ID.Namespace, nested.Text(ref, "apiVersion"), nested.Text(ref, "kind"), nested.Text(ref, "name"))]; target != nil {
				target.Autoscaled = true
			}
		}
	}
}

// ScaleTarget returns the object that an autoscaler names. Autoscalers may leave the version out, and KEDA's the kind too.
func ScaleTarget(namespace, apiVersion, kind, name string) object.ID {
	id := object.IDOf(schema.FromAPIVersionAndKind(apiVersion, cmp.Or(kind, "Deployment")).GroupKind(), namespace, name)
	if apiVersion == "" && slices.Contains([]string{"Deployment", "StatefulSet", "ReplicaSet"}, id.Kind) {
		id.Group = "apps"
	}
	return id
}
