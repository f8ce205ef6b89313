package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/handpods"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// hooksAndWaves goes with each input of the test below. The pod of its first wave changes with the edition.
func hooksAndWaves(edition int) string {
	return "---\n" + strings.Join([]string{
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: hooks, annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-weight: "-1", helm.sh/hook-delete-policy: hook-succeeded}}}`,
		handpods.Pod("backup", handpods.Slow, `helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: hook-succeeded`),
		strings.Replace(handpods.Job("migrate", handpods.Slow, `thole.dev/hook: pre-apply, thole.dev/wave: "1"`), "backoffLimit", "ttlSecondsAfterFinished: 0, backoffLimit", 1),
		strings.Replace(handpods.Pod("check", handpods.Slow, `argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "1"`), "name: check,", "generateName: check-,", 1),
		handpods.Pod(fmt.Sprint("db-", edition), handpods.Ready, `thole.dev/wave: "-1"`),
		fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: last, annotations: {thole.dev/wave: "1"}}, data: {edition: "%d"}}`, edition),
		handpods.Pod("smoke", handpods.Slow, `argocd.argoproj.io/hook: PostSync, argocd.argoproj.io/hook-delete-policy: HookSucceeded`),
	}, "\n---\n")
}

// THOLE_KILLS sets the number of kills, which four seeds share.
func TestAnUpgradeWithHooksAndWavesIsKilledAndGoesOn(t *testing.T) {
	t.Parallel()
	kills := testkit.Size(t, "THOLE_KILLS", 8)
	var seeds sync.WaitGroup
	// They mostly wait, so they run side by side whatever the number of cores.
	for seed := range uint64(4) {
		seeds.Go(func() { t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { killUpgrades(t, seed, (kills+3)/4) }) })
	}
	seeds.Wait()
}

func killUpgrades(t *testing.T, seed uint64, kills int) {
	w, p := newSetWorld(t, 100+seed), faultproxy.Start(t, sandboxtest.RESTConfig(t))
	pods, direct, proxied := handpods.Tend(t, w.client), sandboxtest.Kubeconfig(t), p.Kubeconfig(w.namespaces[0])
	for edition, killed := 0, 0; killed < kills; edition++ {
		text, want := w.draw()
		text += hooksAndWaves(edition)
		before := len(pods.Runs())
		// The run that goes on may be killed too.
		for again := edition > 0; again; again = w.random.IntN(3) == 0 {
			run := applyWorld(t, proxied, text, "--lease-duration", "1s", "--history", "3")
			if w.killMidway(t, p, run, 40) {
				killed++
			} else if !run.ProcessState.Success() {
				t.Fatalf("after kill %d a run has failed:\n%s", killed, &run.stderr)
			}
		}
		applyWorld(t, direct, text, "--history", "3").succeed(t)

		if got, _ := w.look(t); !maps.Equal(got, want) {
			t.Fatalf("after kill %d the cluster holds\n%v, want\n%v", killed, got, want)
		}
		ran := pods.Runs()[before:]
		slices.Sort(ran[1:min(3, len(ran))])
		testkit.Equal(t, fmt.Sprint("what ran, after kill ", killed), fmt.Sprint(ran, pods.Overlaps()), fmt.Sprintf("[backup check migrate db-%d smoke] []", edition))
		var left []string
		for _, kind := range []string{"pods", "serviceaccounts"} {
			for _, o := range testkit.Must(thole.ForKind[metav1.PartialObjectMetadata](w.client, kind).List(t.Context(), thole.Labels("applyset.kubernetes.io/part-of,!world"))).Items {
				left = append(left, strings.Split(o.Name, "-")[0])
			}
		}
		testkit.Equal(t, "the pods and accounts that are left", fmt.Sprint(left), "[check db]")
		testkit.Equal(t, "the last wave", testkit.Must(thole.For[corev1.ConfigMap](w.client).Get(t.Context(), "last")).Data["edition"], fmt.Sprint(edition))

		var history struct{ Revisions []revisionDocument }
		testkit.Check(t, json.Unmarshal([]byte(newProcess(t, direct, "", "thole", "history", "--applyset", "world", "-o", "json").succeed(t)), &history))
		newest := history.Revisions[len(history.Revisions)-1]
		stored := testkit.Must(thole.For[corev1.Secret](w.client).List(t.Context(), thole.Labels("thole.dev/history-of"))).Items
		testkit.Equal(t, "the history", fmt.Sprintln(newest.Number, newest.Outcome, newest.Stored, len(history.Revisions), len(stored)),
			fmt.Sprintln(edition+1, "deployed", true, min(edition+1, 3), min(edition+1, 3)))
	}
}
