package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/testkit/testnode"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
	"github.com/thole-dev/thole/podio"
)

// The shipped manifests, with their rights as they are. A shared process namespace lets the test signal the sync.
func TestSyncRunsAsPodsAndOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	node := testnode.Get(t)
	ctx, c := t.Context(), node.Client(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	self, err := os.Executable() // Under the name thole, this binary is the command.
	check(err)
	node.Load(t, testnode.Image{Name: "thole.invalid/thole:test", Files: map[string]string{"/bin/thole": self}, Entrypoint: []string{"/bin/thole"}})

	repository := gittest.New(t)
	server := repository.ServeSSH()
	address := node.Expose(t, server.Address)
	files := fstest.MapFS{"kustomization.yaml": {Data: fmt.Appendf(nil, `
namespace: thole
resources: [sync]
images: [{name: registry.invalid/thole, newName: thole.invalid/thole, newTag: test}]
configMapGenerator:
- {name: thole-sync, behavior: merge, literals: [%q, INTERVAL=1s, %q]}
patches:
- target: {kind: Deployment}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --lease-duration=6s}
    - {op: add, path: /spec/template/spec/shareProcessNamespace, value: true}
    - {op: add, path: /spec/template/spec/terminationGracePeriodSeconds, value: 1}
`, "GIT_URL="+server.URL(address), "known_hosts="+server.KnownHost(address))}}
	shipped, err := os.ReadDir("../../deploy/sync")
	check(err)
	for _, entry := range shipped {
		data, err := os.ReadFile("../../deploy/sync/" + entry.Name())
		check(err)
		files["sync/"+entry.Name()] = &fstest.MapFile{Data: data}
	}
	built, err := kustomize.BuildFS(ctx, files, ".")
	check(err)
	objects, err := manifest.Load(built, "../../deploy/grant.yaml")
	check(err)
	t.Cleanup(func() { _ = thole.For[corev1.Namespace](c).Delete(context.Background(), "thole") }) // The node ends soon anyway.
	_, err = apply.Run(ctx, c, objects, apply.Options{Wait: true, Timeout: 3 * time.Minute})
	check(err)

	eventually := func(what string, holds func() bool) {
		t.Helper()
		for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(200 * time.Millisecond) {
			if time.Now().After(deadline) {
				status, err := gitops.ReadStatus(ctx, c, "thole", "main")
				t.Fatalf("never: %s; the status is %+v (%v)", what, status, err)
			}
		}
	}
	configMaps := thole.For[corev1.ConfigMap](c)
	push := func(name, remove string) {
		t.Helper()
		id := repository.Push(map[string]string{remove: "", name + ".yaml": fmt.Sprintf(
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}, data: {k: git}}", name, c.Namespace())})
		eventually("synced to "+name, func() bool {
			status, err := gitops.ReadStatus(ctx, c, "thole", "main")
			return err == nil && status.Revision == id && status.Error == ""
		})
	}
	leader := func() string {
		lease, err := thole.For[coordinationv1.Lease](c).In("thole").Get(ctx, "thole-sync-main")
		check(err)
		pod, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
		return pod
	}

	// The pods make the key themselves, with their own rights.
	eventually("the key is refused", func() bool {
		status, _ := gitops.ReadStatus(ctx, c, "thole", "main")
		return strings.Contains(status.Error, "does not accept the deploy key")
	})
	identity, err := gitops.NewDeployKey(c, "thole", "").Identity(ctx)
	check(err)
	server.Authorize(identity.PublicKey)
	push("first", "none")

	pods := thole.For[corev1.Pod](c).In("thole")
	replicas, err := pods.List(ctx)
	check(err)
	killed, survivor := leader(), ""
	for _, pod := range replicas.Items {
		if pod.Name != killed {
			survivor = pod.Name
		}
	}
	// Stopped, it cannot hand over its Lease. Then the kubelet kills it for an image that cannot be pulled.
	check(podio.Exec(ctx, c, podio.Pod(killed).In("thole"), podio.ExecOptions{Command: []string{"sh", "-c", "kill -STOP $(pidof thole)"}}))
	_, err = pods.Patch(ctx, killed, types.JSONPatchType, []byte(`[{"op": "replace", "path": "/spec/containers/0/image", "value": "thole.invalid/absent:1"}]`))
	check(err)
	eventually(survivor+" leads", func() bool { return leader() == survivor })

	push("second", "first.yaml")
	if _, err := configMaps.Get(ctx, "first"); err == nil {
		t.Error("the new leader did not prune")
	}
	_, err = configMaps.Patch(ctx, "second", types.MergePatchType, []byte(`{"data": {"k": "by hand"}}`), thole.FieldManager("hand"))
	check(err)
	eventually("the edit is undone", func() bool {
		second, err := configMaps.Get(ctx, "second")
		return err == nil && second.Data["k"] == "git"
	})
	eventually("an Event is raised", func() bool {
		list, err := thole.For[corev1.Event](c).In("thole").List(ctx, thole.Fields("reason=DriftRepaired"))
		return err == nil && len(list.Items) > 0
	})
}
