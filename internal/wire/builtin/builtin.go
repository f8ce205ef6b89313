// Package builtin is the table of what we know of Kubernetes' own kinds, beyond what discovery tells.
package builtin

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

// Stage is a kind's place in the order of applying. Each stage starts when the one before is done.
type Stage int

// The stages, in order.
const (
	StageContainers Stage = iota // Namespaces and CRDs, which other objects live in
	StageReferenced              // what pods and bindings refer to
	StageBindings                // what refers to the stage before, and must be there before a pod starts
	StageRest
	StageAdmission // last, so that a webhook cannot block the pods that serve it
)

// Trait is a fact about a kind.
type Trait int

// The traits.
const (
	clusterScoped Trait = 1 << iota
	// HoldsData marks the kinds whose deletion can destroy a volume's data.
	HoldsData
	// AlwaysReady marks the kinds that have no status that bears on readiness.
	AlwaysReady
	// Events marks the two APIs that serve Events.
	Events
)

// RBACGroup is the API group of roles and their bindings.
const RBACGroup = "rbac.authorization.k8s.io"

const admission, networking, storage = "admissionregistration.k8s.io", "networking.k8s.io", "storage.k8s.io"

// The table. A kind that is not in it has no traits.
var (
	Namespace = row("", "Namespace", StageContainers, clusterScoped|AlwaysReady)
	CRD       = row("apiextensions.k8s.io", "CustomResourceDefinition", StageContainers, clusterScoped)

	ServiceAccount   = row("", "ServiceAccount", StageReferenced, AlwaysReady)
	ConfigMap        = row("", "ConfigMap", StageReferenced, AlwaysReady)
	Secret           = row("", "Secret", StageReferenced, AlwaysReady)
	ResourceQuota    = row("", "ResourceQuota", StageReferenced, 0)
	LimitRange       = row("", "LimitRange", StageReferenced, AlwaysReady)
	PersistentVolume = row("", "PersistentVolume", StageReferenced, clusterScoped|HoldsData)
	Role             = row(RBACGroup, "Role", StageReferenced, AlwaysReady)
	ClusterRole      = row(RBACGroup, "ClusterRole", StageReferenced, clusterScoped|AlwaysReady)
	ServiceCIDR      = row(networking, "ServiceCIDR", StageReferenced, clusterScoped)
	StorageClass     = row(storage, "StorageClass", StageReferenced, clusterScoped|AlwaysReady)
	_                = row(storage, "CSIDriver", StageReferenced, clusterScoped|AlwaysReady)
	_                = row(storage, "VolumeAttributesClass", StageReferenced, clusterScoped)
	_                = row(networking, "IngressClass", StageReferenced, clusterScoped|AlwaysReady)
	_                = row("scheduling.k8s.io", "PriorityClass", StageReferenced, clusterScoped|AlwaysReady)
	_                = row("node.k8s.io", "RuntimeClass", StageReferenced, clusterScoped)
	_                = row("resource.k8s.io", "DeviceClass", StageReferenced, clusterScoped)
	_                = row("resource.k8s.io", "ResourceClaimTemplate", StageReferenced, 0)
	_                = row("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration", StageReferenced, clusterScoped)

	RoleBinding           = row(RBACGroup, "RoleBinding", StageBindings, AlwaysReady)
	ClusterRoleBinding    = row(RBACGroup, "ClusterRoleBinding", StageBindings, clusterScoped|AlwaysReady)
	PersistentVolumeClaim = row("", "PersistentVolumeClaim", StageBindings, HoldsData)
	_                     = row(networking, "NetworkPolicy", StageBindings, AlwaysReady)

	Pod                     = row("", "Pod", StageRest, 0)
	PodTemplate             = row("", "PodTemplate", StageRest, AlwaysReady)
	Service                 = row("", "Service", StageRest, AlwaysReady)
	Endpoints               = row("", "Endpoints", StageRest, AlwaysReady)
	Event                   = row("", "Event", StageRest, Events)
	_                       = row("events.k8s.io", "Event", StageRest, Events)
	_                       = row(networking, "Ingress", StageRest, AlwaysReady)
	Deployment              = row("apps", "Deployment", StageRest, 0)
	ReplicaSet              = row("apps", "ReplicaSet", StageRest, 0)
	ReplicationController   = row("", "ReplicationController", StageRest, 0)
	StatefulSet             = row("apps", "StatefulSet", StageRest, 0)
	DaemonSet               = row("apps", "DaemonSet", StageRest, 0)
	Job                     = row("batch", "Job", StageRest, 0)
	CronJob                 = row("batch", "CronJob", StageRest, AlwaysReady)
	HorizontalPodAutoscaler = row("autoscaling", "HorizontalPodAutoscaler", StageRest, 0)
	APIService              = row("apiregistration.k8s.io", "APIService", StageRest, clusterScoped)

	_ = row(admission, "MutatingWebhookConfiguration", StageAdmission, clusterScoped|AlwaysReady)
	_ = row(admission, "ValidatingWebhookConfiguration", StageAdmission, clusterScoped|AlwaysReady)
)

type facts struct {
	stage  Stage
	traits Trait
}

var table = map[schema.GroupKind]facts{}

func row(group, name string, stage Stage, traits Trait) schema.GroupKind {
	kind := schema.GroupKind{Group: group, Kind: name}
	table[kind] = facts{stage, traits}
	return kind
}

// Is reports whether the kind has the trait.
func Is(kind schema.GroupKind, trait Trait) bool { return table[kind].traits&trait != 0 }

// StageOf returns the stage of any kind.
func StageOf(kind schema.GroupKind) Stage {
	if known, ok := table[kind]; ok {
		return known.stage
	} else if kind.Group == admission {
		return StageAdmission
	}
	return StageRest
}

// V1 describes version v1 of a kind of the table well enough to send requests, without asking the server.
func V1(kind schema.GroupKind) discovery.Kind {
	resource, _ := meta.UnsafeGuessKindToResource(kind.WithVersion("v1"))
	return discovery.Kind{Group: kind.Group, Version: "v1", Kind: kind.Kind, Plural: resource.Resource, Namespaced: !Is(kind, clusterScoped)}
}

// Custom reports whether the kind comes from a CRD or an extension server.
func Custom(kind schema.GroupVersionKind) bool {
	return !codec.BuiltIn(kind) && kind.GroupKind() != CRD && kind.GroupKind() != APIService
}

// PodSpec returns the path of the pod spec in an object of the kind, followed by the fields given.
// A kind that we do not know is taken to keep it where a Deployment does.
func PodSpec(kind schema.GroupKind, fields ...string) []string {
	switch kind {
	case Pod:
		return append([]string{"spec"}, fields...)
	case PodTemplate:
		return append([]string{"template", "spec"}, fields...)
	case CronJob:
		return append([]string{"spec", "jobTemplate", "spec", "template", "spec"}, fields...)
	}
	return append([]string{"spec", "template", "spec"}, fields...)
}

// InEveryNamespace reports whether the cluster itself puts an object of this kind and name into each namespace.
func InEveryNamespace(kind schema.GroupKind, name string) bool {
	return kind == ServiceAccount && name == "default" ||
		kind == ConfigMap && (name == "kube-root-ca.crt" || name == "openshift-service-ca.crt")
}
