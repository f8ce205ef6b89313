package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/thole-dev/thole"
)

const templates, namespaces = 400, 20

type dice struct{ *rand.Rand }

func newDice(stream, n int) dice { return dice{rand.New(rand.NewPCG(uint64(stream), uint64(n)))} }

func (d dice) text(alphabet string, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[d.IntN(len(alphabet))]
	}
	return string(text)
}

func (d dice) word() string          { return d.text("bcdfghjklmnpqrstvwxz", 5+d.IntN(5)) }
func (d dice) hex(length int) string { return d.text("0123456789abcdef", length) }

func (d dice) uid() types.UID {
	return types.UID(fmt.Sprintf("%s-%s-%s-%s-%s", d.hex(8), d.hex(4), d.hex(4), d.hex(4), d.hex(12)))
}

// workloads make the nth pod of a cluster.
var workloads = map[string]func(n int) *corev1.Pod{
	"alike":  func(n int) *corev1.Pod { return podOf(n%templates, n) },
	"random": randomPod,
}

func newPod(n int) *corev1.Pod { return workloads[*workload](n) }

// randomPod shares no template with another pod, and adds labels, annotations and
// variables whose names and values are random text, which no compression can shorten much.
func randomPod(n int) *corev1.Pod {
	const capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	pod, d := podOf(n, n), newDice(5, n)
	value := func(longest int) string {
		return d.text(capitals+"abcdefghijklmnopqrstuvwxyz0123456789", 8+d.IntN(longest-7))
	}
	for range 3 + d.IntN(8) {
		pod.Labels[d.word()+"/"+d.word()] = value(24)
	}
	for range 1 + d.IntN(4) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, d.word()+"/"+d.word(), value(100))
	}
	app := &pod.Spec.Containers[0]
	for range 10 + d.IntN(21) {
		app.Env = append(app.Env, corev1.EnvVar{Name: d.text(capitals, 8+d.IntN(13)), Value: value(64)})
	}
	return pod
}

// podOf returns the nth pod: an application and a proxy, running. What its
// template decides comes from one set of dice, and what is the pod's own from another.
func podOf(template, n int) *corev1.Pod {
	shared, own := newDice(1, template), newDice(2, n)
	app, hash := shared.word(), shared.hex(10)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: fmt.Sprint("team-", n%namespaces), GenerateName: app + "-" + hash + "-",
		Labels: map[string]string{"app": app, "pod-template-hash": hash},
		OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app + "-" + hash, UID: shared.uid(), Controller: new(true)},
		},
	}}
	pod.Name = pod.GenerateName + own.text("bcdfghjklmnpqrstvwxz2456789", 7)
	pod.Spec = podSpec(app, shared)
	node := own.IntN(250)
	pod.Spec.NodeName = fmt.Sprint("node-", node)

	started := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(own.IntN(30*86400)) * time.Second)
	soon := func() metav1.Time { return metav1.NewTime(started.Add(time.Duration(own.IntN(30)) * time.Second)) }
	hostIP, podIP := fmt.Sprint("192.0.2.", node+1), fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&255, n&255)
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: new(metav1.NewTime(started)),
		HostIP: hostIP, HostIPs: []corev1.HostIP{{IP: hostIP}}, PodIP: podIP, PodIPs: []corev1.PodIP{{IP: podIP}},
	}
	for _, condition := range []corev1.PodConditionType{
		corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled,
	} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: soon()})
	}
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Ready: true, Started: new(true), RestartCount: int32(max(own.IntN(20)-16, 0)),
			Image: container.Image, ImageID: "registry.invalid/" + container.Name + "@sha256:" + shared.hex(64), ContainerID: "containerd://" + own.hex(64),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: soon()}},
		})
	}
	return pod
}

func podSpec(app string, d dice) corev1.PodSpec {
	port := 8000 + d.Int32N(1000)
	amounts := func(milliCPU, mebibytes int64) corev1.ResourceList {
		return corev1.ResourceList{"cpu": *resource.NewMilliQuantity(milliCPU, resource.DecimalSI), "memory": *resource.NewQuantity(mebibytes<<20, resource.BinarySI)}
	}
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(port)}}}
	}
	field := func(path string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
	}
	env := []corev1.EnvVar{
		{Name: "SELF", ValueFrom: field("metadata.name")},
		{Name: "ADDRESS", ValueFrom: field("status.podIP")},
		{Name: "TOKEN", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: d.word()}, Key: "token"}}},
	}
	for range 1 + d.IntN(3) {
		env = append(env, corev1.EnvVar{Name: d.text("ABCDEFGHIKLMNOPRSTUW", 7) + "_URL", Value: fmt.Sprint(d.word(), ":", 1024+d.IntN(9000))})
	}
	return corev1.PodSpec{
		Containers: []corev1.Container{{
			Name: app, Image: fmt.Sprintf("registry.invalid/%s/%s:%d.%d.%d", d.word(), app, d.IntN(4), d.IntN(40), d.IntN(10)),
			Args:  []string{fmt.Sprint("--port=", port), "--" + d.word() + "=" + d.word(), "--settings=/etc/" + app + "/settings.yaml"},
			Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: port}, {Name: "metrics", ContainerPort: port + 1000}},
			Env:   env, ReadinessProbe: probe("/readyz"), LivenessProbe: probe("/livez"),
			Resources:    corev1.ResourceRequirements{Requests: amounts(50+50*d.Int64N(8), 64+64*d.Int64N(4)), Limits: amounts(500+100*d.Int64N(5), 512)},
			VolumeMounts: []corev1.VolumeMount{{Name: "settings", MountPath: "/etc/" + app}},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}, {
			Name: "sidecar", Image: fmt.Sprint("registry.invalid/net/sidecar:3.1.", d.IntN(3)),
			Ports: []corev1.ContainerPort{{ContainerPort: 15000}}, Resources: corev1.ResourceRequirements{Requests: amounts(20, 48)},
		}},
		Volumes: []corev1.Volume{{Name: "settings", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: app}},
		}}},
	}
}

// seed creates the pods that are missing, with spec and status from two managers as in a real cluster.
func seed(ctx context.Context, c *thole.Client, count int) error {
	for n := range namespaces {
		_, err := thole.For[corev1.Namespace](c).Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: newPod(n).Namespace}})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	pods, done := thole.For[corev1.Pod](c), map[string]bool{}
	for pod, err := range pods.AllNamespaces().Metadata().All(ctx, thole.Fields("status.phase=Running")) {
		if err != nil {
			return err
		}
		done[pod.Name] = true
	}
	log.Printf("%d of %d pods exist", len(done), count)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for n := 0; n < count && ctx.Err() == nil; n++ {
		pod := newPod(n)
		if done[pod.Name] {
			continue
		}
		group.Go(func() error {
			if _, err := pods.In(pod.Namespace).Create(ctx, pod, thole.FieldManager("kube-controller-manager")); err != nil && !apierrors.IsAlreadyExists(err) {
				return err
			}
			status, err := json.Marshal(map[string]corev1.PodStatus{"status": pod.Status})
			if err == nil {
				_, err = pods.In(pod.Namespace).Status().Patch(ctx, pod.Name, types.MergePatchType, status, thole.FieldManager("kubelet"))
			}
			return err
		})
	}
	return group.Wait()
}
