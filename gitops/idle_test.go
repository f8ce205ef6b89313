package gitops_test

import (
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/gittest"
)

// fleet returns applications of four objects each, 25 to a namespace.
func fleet(prefix string, apps int) string {
	const app = `---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: APP, namespace: NS}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: APP, namespace: NS}, data: {level: info}}
---
{apiVersion: v1, kind: Service, metadata: {name: APP, namespace: NS}, spec: {clusterIP: None, selector: {app: APP}, ports: [{port: 80}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: APP, namespace: NS}
spec:
  replicas: 0
  selector: {matchLabels: {app: APP}}
  template:
    metadata: {labels: {app: APP}}
    spec:
      serviceAccountName: APP
      containers: [{name: app, image: registry.invalid/app:1, ports: [{containerPort: 8080}], resources: {requests: {cpu: 100m}}}]
`
	var text strings.Builder
	for i := range apps {
		namespace := fmt.Sprint(prefix, "-", i/25)
		if i%25 == 0 {
			fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: Namespace, metadata: {name: %s}}\n", namespace)
		}
		text.WriteString(strings.NewReplacer("APP", fmt.Sprint("app-", i), "NS", namespace).Replace(app))
	}
	return text.String()
}

// With THOLE_LONG it takes 1,010 objects through 1,000 rounds. It is not parallel, since it reads the heap's size.
func TestIdleSyncWritesOnlyItsLeaseAndDoesNotGrow(t *testing.T) {
	apps, rounds := 26, 40
	if os.Getenv("THOLE_LONG") != "" {
		apps, rounds = 250, 1000
	}
	const warmUp = 10
	s, repository := newScene(t), gittest.New(t)
	repository.Push(files{"fleet.yaml": fleet(s.admin.Namespace(), apps)})

	var heaps []uint64
	var goroutines []int
	var seen, requests, objects int
	done := make(chan struct{})
	report := func(round gitops.Round) {
		if round.Err != nil {
			t.Error(round.Err)
		}
		if seen++; seen > warmUp+rounds {
			return
		}
		if seen > warmUp {
			objects, requests = len(round.Result.Changes), requests+s.proxy.Count(faultproxy.Not(faultproxy.Resource("leases")))
			for _, request := range s.proxy.Requests(faultproxy.Not(faultproxy.Reads), faultproxy.Not(faultproxy.Watches), faultproxy.Not(faultproxy.Resource("leases"))) {
				t.Errorf("round %d sent %v", seen, request)
			}
		}
		s.proxy.Forget()
		if seen >= warmUp && (seen-warmUp)%(rounds/10) == 0 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // The second empties the pools.
			runtime.ReadMemStats(&stats)
			heaps, goroutines = append(heaps, stats.HeapAlloc>>10), append(goroutines, runtime.NumGoroutine())
		}
		if seen == warmUp+rounds {
			close(done)
		}
	}
	sync := s.run(gitops.Git{URL: repository.Bare}, gitops.Options{
		Interval: time.Millisecond, LeaseDuration: time.Minute, Report: report, Logger: slog.New(slog.DiscardHandler),
	})
	<-done
	sync.stop()
	t.Logf("%d objects, %d rounds, %d reads a round; heap in KiB %v; goroutines %v", objects, rounds, requests/rounds, heaps, goroutines)
	if last := len(heaps) - 1; heaps[last] > heaps[1]+512 || goroutines[last] > goroutines[1]+10 {
		t.Error("the sync grows")
	}
}
