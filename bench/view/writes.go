package main

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
)

const watchDelay = 200 * time.Millisecond

// delayWatches makes every piece of a watch arrive late. The delays do not add up.
func delayWatches(next http.RoundTripper) http.RoundTripper {
	type piece struct {
		data []byte
		due  time.Time
	}
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err != nil || !r.URL.Query().Has("watch") {
			return response, err
		}
		body, pieces := response.Body, make(chan piece, 1<<12)
		reader, writer := io.Pipe()
		go func() {
			defer close(pieces)
			defer body.Close()
			for {
				data := make([]byte, 1<<12)
				n, err := body.Read(data)
				pieces <- piece{data[:n], time.Now().Add(watchDelay)}
				if err != nil {
					return
				}
			}
		}()
		go func() {
			defer writer.Close()
			for p := range pieces {
				time.Sleep(time.Until(p.due))
				_, _ = writer.Write(p.data)
			}
		}()
		response.Body = reader
		return response, nil
	})
}

func newCounter() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "counter-"}}
}

// readAfterWrite updates an object and reads it from the cache, over and over.
func (f figures) readAfterWrite(counter *corev1.ConfigMap, samples int, write, read func() (*corev1.ConfigMap, error)) error {
	var writes, reads []float64
	f["stale"] = 0
	for i := range samples {
		counter.Data = map[string]string{"n": strconv.Itoa(i)}
		started := time.Now()
		written, err := write()
		if err != nil {
			return err
		}
		writes, started = append(writes, millisecondsSince(started)), time.Now()
		got, err := read()
		if err != nil {
			return err
		}
		if reads = append(reads, millisecondsSince(started)); got.ResourceVersion != written.ResourceVersion {
			f["stale"]++
		}
		counter.ResourceVersion = written.ResourceVersion
	}
	f["write ms"], f["read ms"] = median(writes), median(reads)
	return nil
}

func informerWrites(ctx context.Context, config *rest.Config, f figures) error {
	config.Wrap(delayWatches)
	informers, err := startInformer(ctx, config, cache.Options{}, &corev1.ConfigMap{})
	if err != nil {
		return err
	}
	c, err := client.New(config, client.Options{Cache: &client.CacheOptions{Reader: informers, EnableReadYourWritesConsistency: new(true)}})
	if err != nil {
		return err
	}
	counter := newCounter()
	if err := c.Create(ctx, counter); err != nil {
		return err
	}
	return f.readAfterWrite(counter, 15,
		func() (*corev1.ConfigMap, error) { return counter, c.Update(ctx, counter) },
		func() (*corev1.ConfigMap, error) {
			got := &corev1.ConfigMap{}
			return got, c.Get(ctx, client.ObjectKeyFromObject(counter), got)
		})
}

func viewWrites(ctx context.Context, config *rest.Config, f figures) error {
	config.Wrap(delayWatches)
	c, err := thole.Connect(thole.Config{REST: config, Namespace: "default"})
	if err != nil {
		return err
	}
	view, maps := live.NewView(c), thole.For[corev1.ConfigMap](c)
	query := live.Track(view, maps)
	go func() { _ = view.Run(ctx) }()
	if err := view.Wait(ctx); err != nil {
		return err
	}
	counter, err := maps.Create(ctx, newCounter())
	if err != nil {
		return err
	}
	return f.readAfterWrite(counter, 1000,
		func() (*corev1.ConfigMap, error) { return maps.Update(ctx, counter) },
		func() (*corev1.ConfigMap, error) { return query.Get(view.Snapshot(), counter.Namespace, counter.Name) })
}
