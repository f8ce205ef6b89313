package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	crlog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
)

type trial struct {
	name string
	run  func(context.Context, *rest.Config, figures) error
	// anyPods marks a trial that does not depend on the workload, and so runs with only one.
	anyPods bool
}

var trials = append([]trial{
	{name: "download", run: download(kruntime.ContentTypeProtobuf)},
	{name: "informer", run: typedInformer},
	{name: "view", run: typedView},
	{name: "view-struct", run: onlyLoad[fiveFields]},
	{name: "download-json", run: download(kruntime.ContentTypeJSON)},
	{name: "informer-unstructured", run: unstructuredInformer},
	{name: "view-unstructured", run: onlyLoad[unstructured.Unstructured]},
	{name: "replay", run: replay(1), anyPods: true},
	{name: "replay-10x", run: replay(10), anyPods: true},
	{name: "informer-writes", run: informerWrites, anyPods: true},
	{name: "view-writes", run: viewWrites, anyPods: true},
}, managerTrials()...)

type fiveFields struct {
	Metadata struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		Phase string `json:"phase"`
		PodIP string `json:"podIP"`
	} `json:"status"`
}

func heapMB() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) / 1e6
}

func liveHeapMB() float64 {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	return heapMB()
}

// load measures how long a load takes, the most heap that it uses, and what it keeps.
func (f figures) load(run func() error) error {
	before, done, peak := liveHeapMB(), make(chan struct{}), make(chan float64)
	go func() {
		for most := 0.0; ; {
			select {
			case <-time.After(5 * time.Millisecond):
				most = max(most, heapMB())
			case <-done:
				peak <- max(most, heapMB())
				return
			}
		}
	}()
	started := time.Now()
	err := run()
	f["load s"] = time.Since(started).Seconds()
	close(done)
	f["peak MB"] = <-peak - before
	f["heap MB"] = liveHeapMB() - before
	return err
}

func millisecondsSince(t time.Time) float64 { return float64(time.Since(t)) / 1e6 }

// readAll measures a reading of every pod. Collections that its garbage causes count.
func (f figures) readAll(name string, read func() (int, error)) error {
	var times []float64
	for range 7 {
		started := time.Now()
		count, err := read()
		if err != nil || count != *podCount {
			return errors.Join(err, fmt.Errorf("read %d pods of %d", count, *podCount))
		}
		times = append(times, millisecondsSince(started))
	}
	f[name] = median(times)
	return nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// getEach measures the cost of one copy of one pod, taking the pods in random order. It does so
// with garbage collections, which cost more in a larger heap, and then without them.
func (f figures) getEach(get func(namespace, name string) (*corev1.Pod, error)) (err error) {
	var names []types.NamespacedName
	for _, n := range newDice(6, 0).Perm(*podCount) {
		names = append(names, client.ObjectKeyFromObject(newPod(n)))
	}
	measure := func(passes int) (wall, cpu float64) {
		runtime.GC()
		gets, started, cpuBefore := passes*len(names), time.Now(), cpuTime()
		for i := 0; i < gets && err == nil; i++ {
			name := names[i%len(names)]
			if pod, failure := get(name.Namespace, name.Name); failure != nil || pod.Name != name.Name {
				err = errors.Join(failure, fmt.Errorf("did not get %s", name))
			}
		}
		return float64(time.Since(started)) / 1e3 / float64(gets), float64(cpuTime()-cpuBefore) / 1e3 / float64(gets)
	}
	f["get µs"], f["get CPU µs"] = measure(12)

	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	times := make([]float64, 7)
	for i := range times {
		_, times[i] = measure(1)
	}
	f["get CPU µs, no GC"] = median(times)
	return err
}

// download is the floor: one plain list, thrown away.
func download(accept string) func(context.Context, *rest.Config, figures) error {
	return func(ctx context.Context, config *rest.Config, f figures) error {
		config.DisableCompression = true
		httpClient, err := rest.HTTPClientFor(config)
		if err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+"/api/v1/pods", nil)
		if err != nil {
			return err
		}
		request.Header.Set("Accept", accept)
		return f.load(func() error {
			response, err := httpClient.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			size, err := io.Copy(io.Discard, response.Body)
			f["bytes a pod"] = float64(size) / float64(*podCount)
			return err
		})
	}
}

func startInformer(ctx context.Context, config *rest.Config, options cache.Options, object client.Object) (cache.Cache, error) {
	crlog.SetLogger(logr.Discard())
	informers, err := cache.New(config, options)
	if err != nil {
		return nil, err
	}
	informer, err := informers.GetInformer(ctx, object)
	if err != nil {
		return nil, err
	}
	go func() { _ = informers.Start(ctx) }()
	// WaitForCacheSync looks only every 100 ms, which would count against the informer.
	for !informer.HasSynced() && ctx.Err() == nil {
		time.Sleep(2 * time.Millisecond)
	}
	return informers, ctx.Err()
}

func typedInformer(ctx context.Context, config *rest.Config, f figures) error {
	var informers cache.Cache
	err := f.load(func() (err error) {
		informers, err = startInformer(ctx, config, cache.Options{DefaultTransform: cache.TransformStripManagedFields()}, &corev1.Pod{})
		return err
	})
	if err != nil {
		return err
	}
	informer, err := informers.GetInformer(ctx, &corev1.Pod{})
	if err != nil {
		return err
	}
	lister := corelisters.NewPodLister(informer.(toolscache.SharedIndexInformer).GetIndexer())
	err = f.getEach(func(namespace, name string) (*corev1.Pod, error) {
		pod, err := lister.Pods(namespace).Get(name)
		return pod.DeepCopy(), err
	})
	if err != nil {
		return err
	}
	return f.readAll("list ms", func() (int, error) {
		var list corev1.PodList
		err := informers.List(ctx, &list)
		return len(list.Items), err
	})
}

func unstructuredInformer(ctx context.Context, config *rest.Config, f figures) error {
	return f.load(func() error {
		_, err := startInformer(ctx, config, cache.Options{}, &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Pod"}})
		return err
	})
}

// podView is a running view of all pods.
type podView[T any] struct {
	*live.View
	pods  thole.Resource[T]
	query *live.Query[T]
}

func loadView[T any](ctx context.Context, config *rest.Config, f figures, count int) (v podView[T], err error) {
	err = f.load(func() error {
		c, err := thole.Connect(thole.Config{REST: config})
		if err != nil {
			return err
		}
		v.View, v.pods = live.NewView(c), thole.ForKind[T](c, "pods")
		v.query = live.Track(v.View, v.pods.AllNamespaces())
		go func() { _ = v.Run(ctx) }()
		if err := v.Wait(ctx); err != nil {
			return err
		}
		if got, err := v.query.Len(v.Snapshot()); got != count {
			return errors.Join(err, fmt.Errorf("loaded %d pods of %d", got, count))
		}
		return nil
	})
	return v, err
}

func onlyLoad[T any](ctx context.Context, config *rest.Config, f figures) error {
	_, err := loadView[T](ctx, config, f, *podCount)
	return err
}

func typedView(ctx context.Context, config *rest.Config, f figures) error {
	v, err := loadView[corev1.Pod](ctx, config, f, *podCount)
	if err != nil {
		return err
	}
	err = f.getEach(func(namespace, name string) (*corev1.Pod, error) { return v.query.Get(v.Snapshot(), namespace, name) })
	if err != nil {
		return err
	}
	err = f.readAll("list ms", func() (int, error) {
		pods, err := v.query.List(v.Snapshot())
		return len(pods), err
	})
	if err != nil {
		return err
	}
	err = f.readAll("iterate ms", func() (count int, err error) {
		for _, err := range v.query.All(v.Snapshot()) {
			if count++; err != nil {
				return count, err
			}
		}
		return count, nil
	})
	if err != nil {
		return err
	}
	return measureChanges(ctx, v, f, *podCount, 51)
}

// measureChanges updates a pod, and times taking a snapshot, finding what changed and decoding that.
func measureChanges(ctx context.Context, v podView[corev1.Pod], f figures, count, samples int) error {
	var times []float64
	random := newDice(3, 0)
	for range samples {
		prev, pod := v.Snapshot(), newPod(random.IntN(count))
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"touched":"%d"}}}`, time.Now().UnixNano())
		if _, err := v.pods.In(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch); err != nil {
			return err
		}
		started, found := time.Now(), 0
		for change := range v.query.Changes(prev, v.Snapshot()) {
			if _, err := change.New(); err != nil {
				return err
			}
			found++
		}
		if times = append(times, millisecondsSince(started)); found != 1 {
			return fmt.Errorf("one update gave %d changes", found)
		}
	}
	f["changes ms"] = median(times)
	return nil
}
