// Package workload lists what runs containers in a cluster, with images and
// readiness, and exports objects in a form that applies to another cluster.
package workload

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/internal/wire/owners"
	"github.com/thole-dev/thole/status"
)

// Workload is an object that runs containers.
type Workload struct {
	ID ID `json:"id"`
	// Containers lists the init containers first.
	Containers []Container `json:"containers"`
	// Status is Ready, Updating, Failed or Unknown. A workload that is being deleted is Updating.
	Status status.Status `json:"status"`
	// Cause is what the pods and events beneath a workload that is not ready say. Only [Explain] sets it.
	Cause string `json:"cause,omitempty"`
	// Rollout is nil for kinds that keep no count of pods, such as CronJobs.
	Rollout *Rollout `json:"rollout,omitempty"`
	// Addon marks a workload that the cluster's provider manages.
	Addon bool `json:"addon,omitempty"`
	// Object is the workload as the server returned it.
	Object *unstructured.Unstructured `json:"-"`
}

// Container is one image that a workload runs.
type Container struct {
	// Name is the container's name or, for a HelmRelease, the image's path in its values.
	Name  string `json:"name"`
	Image string `json:"image"`
	Init  bool   `json:"init,omitempty"`
}

// Rollout counts a workload's pods.
type Rollout struct {
	Desired   int64 `json:"desired"`
	Updated   int64 `json:"updated"`
	Ready     int64 `json:"ready"`
	Available int64 `json:"available"`
	// Outdated counts the pods of an earlier spec.
	Outdated int64 `json:"outdated"`
}

// Kind describes a kind of workload.
type Kind struct {
	GroupKind schema.GroupKind
	// Containers finds an object's containers. If it is nil, they are those of the pod template at spec.template.
	Containers func(*unstructured.Unstructured) []Container
}

// kindsWith returns the built-in kinds and the caller's, which replace built-in ones of the same group and kind.
func kindsWith(further []Kind) []Kind {
	kinds := []Kind{
		{GroupKind: builtin.Deployment},
		{GroupKind: builtin.DaemonSet},
		{GroupKind: builtin.StatefulSet},
		{GroupKind: builtin.CronJob},
		{schema.GroupKind{Group: "helm.toolkit.fluxcd.io", Kind: "HelmRelease"}, releaseImages},
		{schema.GroupKind{Group: "helm.fluxcd.io", Kind: "HelmRelease"}, releaseImages},
	}
	for _, kind := range further {
		kinds = append(slices.DeleteFunc(kinds, func(k Kind) bool { return k.GroupKind == kind.GroupKind }), kind)
	}
	return kinds
}

func (k Kind) describe(obj *unstructured.Unstructured) Workload {
	w := Workload{
		ID:     ID{Namespace: obj.GetNamespace(), Kind: strings.ToLower(k.GroupKind.Kind), Name: obj.GetName()},
		Status: listed(status.Of(obj)), Rollout: rolloutOf(obj), Addon: isAddon(obj), Object: obj,
	}
	if k.Containers != nil {
		w.Containers = k.Containers(obj)
	} else {
		w.Containers = podContainers(obj, k.GroupKind)
	}
	if w.Containers == nil {
		w.Containers = []Container{}
	}
	return w
}

func listed(s status.Status) status.Status {
	if s.State == status.Terminating {
		s.State = status.Updating
	}
	return s
}

// Explain sets the Cause of the workloads that are not ready, and corrects each Status, as [status.Explain] does.
func Explain(ctx context.Context, c *thole.Client, workloads []Workload) {
	ExplainBy(ctx, c, workloads, nil)
}

// ExplainBy is [Explain] with the caller's own rule of readiness, as in [status.WaitOptions].
func ExplainBy(ctx context.Context, c *thole.Client, workloads []Workload, rule func(*unstructured.Unstructured) (status.Status, bool)) {
	objects := make([]*unstructured.Unstructured, len(workloads))
	for i, w := range workloads {
		objects[i] = w.Object
	}
	for i, result := range status.ExplainBy(ctx, c, objects, rule) {
		workloads[i].Status, workloads[i].Cause = listed(result.Status), result.Cause
	}
}

func podContainers(obj *unstructured.Unstructured, kind schema.GroupKind) []Container {
	var containers []Container
	for _, list := range []string{"initContainers", "containers"} {
		for _, fields := range nested.Maps(obj.Object, builtin.PodSpec(kind, list)...) {
			containers = append(containers, Container{Name: nested.Text(fields, "name"), Image: nested.Text(fields, "image"), Init: list == "initContainers"})
		}
	}
	return containers
}

func rolloutOf(obj *unstructured.Unstructured) *Rollout {
	n, counted := owners.CountPods(obj)
	if !counted {
		return nil
	}
	return &Rollout{Desired: n.Wanted, Updated: n.Updated, Ready: n.Ready, Available: n.Available, Outdated: max(n.Total-n.Updated, 0)}
}

func isAddon(obj *unstructured.Unstructured) bool {
	labels := obj.GetLabels()
	mode := labels["addonmanager.kubernetes.io/mode"]
	return obj.GetNamespace() == "kube-system" && (labels["kubernetes.io/cluster-service"] == "true" || mode == "EnsureExists" || mode == "Reconcile")
}
