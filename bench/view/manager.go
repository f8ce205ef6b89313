package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/thole-dev/thole/interop/controllerruntime"
)

// managerTrials returns each trial of a manager twice: with controller-runtime's own cache, and with the adapter's.
func managerTrials() (all []trial) {
	for _, variant := range []struct {
		suffix  string
		subject subject
		cache   cache.Options
		measure []func(operator, context.Context, figures) error
	}{
		{"", pods, cache.Options{}, []func(operator, context.Context, figures) error{operator.reads, operator.reconciles, operator.writes}},
		{"-stripped", pods, cache.Options{DefaultTransform: cache.TransformStripManagedFields()}, []func(operator, context.Context, figures) error{operator.reads}},
		{"-custom", runners, cache.Options{}, []func(operator, context.Context, figures) error{operator.reads, operator.reconciles}},
	} {
		for _, name := range []string{"stock", "adapter"} {
			all = append(all, trial{name: name + variant.suffix, run: func(ctx context.Context, config *rest.Config, f figures) error {
				o, err := startOperator(ctx, config, f, variant.subject, variant.cache, name == "adapter")
				for _, measure := range variant.measure {
					if err == nil {
						err = measure(o, ctx, f)
					}
				}
				return err
			}})
		}
	}
	return all
}

// operator is a running manager that has loaded one kind, with an index of the objects' owners.
type operator struct {
	subject
	mgr     ctrl.Manager
	objects []metav1.ObjectMeta // in random order
}

const ownerIndex = "owner"

func ownerOf(object metav1.Object) string { return string(object.GetOwnerReferences()[0].UID) }

func startOperator(ctx context.Context, config *rest.Config, f figures, s subject, cacheOptions cache.Options, adapted bool) (o operator, err error) {
	ctrl.SetLogger(logr.Discard())
	options := ctrl.Options{Cache: cacheOptions}
	options.Metrics.BindAddress = "0"
	if options.Scheme, err = newScheme(); err != nil {
		return o, err
	}
	if adapted {
		options = controllerruntime.Configure(options)
	}
	if o.mgr, err = ctrl.NewManager(config, options); err != nil {
		return o, err
	}
	err = o.mgr.GetFieldIndexer().IndexField(ctx, s.newObject(), ownerIndex, func(object client.Object) []string { return []string{ownerOf(object)} })
	if err != nil {
		return o, err
	}
	err = f.load(func() error {
		informer, err := o.mgr.GetCache().GetInformer(ctx, s.newObject())
		if err == nil {
			go func() { _ = o.mgr.Start(ctx) }()
			select {
			case <-informer.HasSyncedChecker().Done():
			case <-ctx.Done():
			}
		}
		return err
	})
	o.subject = s
	for _, n := range newDice(6, 0).Perm(s.count()) {
		m := newPod(n).ObjectMeta
		o.objects = append(o.objects, metav1.ObjectMeta{
			Namespace: m.Namespace, Name: m.Name, OwnerReferences: m.OwnerReferences, Labels: map[string]string{"app": m.Labels["app"]},
		})
	}
	return o, err
}

// reads times the manager's client. Collections that its garbage causes count.
func (o operator) reads(ctx context.Context, f figures) error {
	c := o.mgr.GetClient()
	get := func(m *metav1.ObjectMeta) error {
		return c.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: m.Name}, o.newObject())
	}
	list := func(least int, opts ...client.ListOption) error {
		found := o.newList()
		if err := c.List(ctx, found, opts...); err != nil || meta.LenList(found) >= least {
			return err
		}
		return fmt.Errorf("a list with %v has %d items, not %d", opts, meta.LenList(found), least)
	}
	for _, kind := range []struct {
		name  string
		among int
		read  func(*metav1.ObjectMeta) error
	}{
		{"get µs", len(o.objects), get},
		{"get of the same 10 µs", 10, get},
		{"list all µs", 1, func(*metav1.ObjectMeta) error { return list(len(o.objects)) }},
		{"list by label µs", len(o.objects), func(m *metav1.ObjectMeta) error {
			return list(1, client.InNamespace(m.Namespace), client.MatchingLabels(m.Labels))
		}},
		{"list by index µs", len(o.objects), func(m *metav1.ObjectMeta) error {
			return list(1, client.InNamespace(m.Namespace), client.MatchingFields{ownerIndex: ownerOf(m)})
		}},
	} {
		runtime.GC()
		started, cpuBefore, reads := time.Now(), cpuTime(), 0
		for ; reads < 3 || time.Since(started) < *readFor; reads++ {
			if err := kind.read(&o.objects[reads%kind.among]); err != nil {
				return err
			}
		}
		f[kind.name] = float64(time.Since(started)) / 1e3 / float64(reads)
		f[kind.name+", CPU"] = float64(cpuTime()-cpuBefore) / 1e3 / float64(reads)
	}
	return nil
}

// control runs a controller of four workers until step has reported done so many times, and returns how long that took.
func (o operator) control(ctx context.Context, name string, times int, step func(context.Context, client.Object) (again, done bool, err error)) (time.Duration, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var finished atomic.Int64
	c, err := controller.NewUnmanaged(name, controller.Options{
		MaxConcurrentReconciles: 4,
		Reconciler: reconcile.Func(func(ctx context.Context, request ctrl.Request) (result ctrl.Result, err error) {
			var again, done bool
			object := o.newObject()
			if err = o.mgr.GetClient().Get(ctx, request.NamespacedName, object); err == nil {
				again, done, err = step(ctx, object)
			}
			if err != nil || done && finished.Add(1) == int64(times) {
				stop(err)
			}
			if again {
				result.RequeueAfter = time.Nanosecond
			}
			return result, nil
		}),
	})
	if err == nil {
		err = c.Watch(source.Kind(o.mgr.GetCache(), o.newObject(), &handler.EnqueueRequestForObject{}))
	}
	if err != nil {
		return 0, err
	}
	started := time.Now()
	if err := c.Start(ctx); err != nil || finished.Load() < int64(times) {
		return 0, fmt.Errorf("the controller stopped early: %w", errors.Join(err, context.Cause(ctx)))
	}
	return time.Since(started), nil
}

// reconciles times a controller that finds nothing to do, as most do most of the time: it gets
// each object and lists those of the same owner. Delivering the first events counts too.
func (o operator) reconciles(ctx context.Context, f figures) error {
	times := max(20_000, len(o.objects))
	runtime.GC()
	cpuBefore := cpuTime()
	took, err := o.control(ctx, "reading", times, func(ctx context.Context, object client.Object) (again, done bool, err error) {
		return true, true, o.mgr.GetClient().List(ctx, o.newList(), client.InNamespace(object.GetNamespace()), client.MatchingFields{ownerIndex: ownerOf(object)})
	})
	f["reconciles/s"], f["reconciles/s, CPU"] = float64(times)/took.Seconds(), float64(times)/(cpuTime()-cpuBefore).Seconds()
	return err
}

// writes times a controller that annotates the objects of two namespaces, until the watch has told it of each write.
func (o operator) writes(ctx context.Context, f figures) error {
	const annotation = "touched"
	mark, chosen, times := fmt.Sprint(time.Now().UnixNano()), map[string]bool{newPod(0).Namespace: true, newPod(1).Namespace: true}, 0
	for _, m := range o.objects {
		if chosen[m.Namespace] {
			times++
		}
	}
	var seen sync.Map
	took, err := o.control(ctx, "writing", times, func(ctx context.Context, object client.Object) (again, done bool, err error) {
		if !chosen[object.GetNamespace()] {
			return false, false, nil
		} else if object.GetAnnotations()[annotation] == mark {
			_, before := seen.LoadOrStore(object.GetUID(), true)
			return false, !before, nil
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, annotation, mark)
		return false, false, o.mgr.GetClient().Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
	})
	f["reconciles that write/s"] = float64(times) / took.Seconds()
	return err
}

// managerRows compares the adapter's trials with the stock cache's.
func managerRows() (rows []row) {
	for _, suffix := range []string{"", "-stripped", "-custom"} {
		add := func(figure string, target float64, atLeast bool) {
			rows = append(rows, row{"adapter" + suffix + ": " + figure, "stock" + suffix + ": " + figure, target, atLeast})
		}
		add("heap MB", 1./3, false)
		add("peak MB", 0, false)
		add("load s", 0, false)
		for _, read := range []string{"get µs", "get of the same 10 µs", "list all µs", "list by label µs", "list by index µs"} {
			add(read, 1.5, false)
			add(read+", CPU", 1.5, false)
		}
		add("reconciles/s", 1, true)
		add("reconciles/s, CPU", 1, true)
		add("reconciles that write/s", 0, true) // The server sets this pace for both.
	}
	return rows
}
