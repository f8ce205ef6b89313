package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/thole-dev/thole"
)

// Runner is a custom resource with the content of a pod, and with a pod's generated code for deep copies.
type Runner corev1.Pod

// DeepCopyObject makes a Runner an object.
func (r *Runner) DeepCopyObject() runtime.Object { return (*Runner)((*corev1.Pod)(r).DeepCopy()) }

// RunnerList is a list of runners.
type RunnerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Runner `json:"items"`
}

// DeepCopyObject makes a RunnerList an object.
func (l *RunnerList) DeepCopyObject() runtime.Object {
	twin := &RunnerList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: make([]Runner, len(l.Items))}
	for i := range l.Items {
		(*corev1.Pod)(&l.Items[i]).DeepCopyInto((*corev1.Pod)(&twin.Items[i]))
	}
	return twin
}

var runnerVersion = schema.GroupVersion{Group: "bench.example.com", Version: "v1"}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(runnerVersion, &Runner{}, &RunnerList{})
	metav1.AddToGroupVersion(scheme, runnerVersion)
	return scheme, clientgoscheme.AddToScheme(scheme)
}

// subject is the kind that a manager's trial reads. Its nth object has the metadata of the nth pod.
type subject struct {
	count     func() int
	newObject func() client.Object
	newList   func() client.ObjectList
}

var (
	pods = subject{
		func() int { return *podCount },
		func() client.Object { return &corev1.Pod{} }, func() client.ObjectList { return &corev1.PodList{} },
	}
	runners = subject{
		func() int { return *podCount / 4 },
		func() client.Object { return &Runner{} }, func() client.ObjectList { return &RunnerList{} },
	}
)

const runnerCRD = `{
	"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "runners.bench.example.com"},
	"spec": {
		"group": "bench.example.com", "scope": "Namespaced", "names": {"kind": "Runner", "plural": "runners"},
		"versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]
	}
}`

// seedRunners creates the runners that are missing.
func seedRunners(ctx context.Context, c *thole.Client) error {
	var crd unstructured.Unstructured
	if err := crd.UnmarshalJSON([]byte(runnerCRD)); err != nil {
		return err
	}
	if _, err := thole.ForKind[unstructured.Unstructured](c, "crd").Create(ctx, &crd); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	all, done := thole.ForKind[Runner](c, "runners.v1.bench.example.com"), map[string]bool{}
	for runner, err := range all.AllNamespaces().Metadata().All(ctx) {
		if errors.Is(err, thole.ErrUnknownKind) || apierrors.IsNotFound(err) {
			time.Sleep(100 * time.Millisecond) // The kind is not served yet.
			return seedRunners(ctx, c)
		} else if err != nil {
			return err
		}
		done[runner.Name] = true
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for n := 0; n < runners.count() && ctx.Err() == nil; n++ {
		if runner := (*Runner)(newPod(n)); !done[runner.Name] {
			runner.SetGroupVersionKind(runnerVersion.WithKind("Runner"))
			group.Go(func() error {
				_, err := all.In(runner.Namespace).Create(ctx, runner)
				return err
			})
		}
	}
	return group.Wait()
}
