package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	client "github.com/thole-dev/thole"
)

// settleTime lets a server finish with one run before the next is timed.
const settleTime = 300 * time.Millisecond

// A trial measures one row.
type trial struct {
	settings
	row        row
	contenders []contender
	servers    map[string]*server // By contender. Most rows have one for all.
}

// measureRow adds samples to a result.
func measureRow(ctx context.Context, s settings, r row, into *result) (err error) {
	t := &trial{settings: s, row: r}
	for _, c := range r.contenders {
		if slices.Contains(s.tools, c.tool) {
			t.contenders = append(t.contenders, c)
		}
	}
	if len(t.contenders) == 0 {
		return nil
	}
	if r.workload == prometheusWorkload && s.corpus == "" {
		return errors.New("set THOLE_CORPUS to a folder that holds kube-prometheus-0.18")
	}
	defer func() { err = errors.Join(err, t.stop()) }()

	for round := range s.repeats {
		// A first apply gets a new server each round, so that no round pays for the objects of earlier ones.
		if round == 0 || r.step == first {
			if err := errors.Join(t.stop(), t.prepare(ctx)); err != nil {
				return err
			}
		}
		for _, c := range rotated(t.contenders, len(into.Samples[t.contenders[0].name])) {
			revision := 0
			if r.step == changed || r.step == diff {
				revision = round + 1
			}
			time.Sleep(settleTime)
			got, err := t.run(ctx, c, r.step, revision, r.far)
			if err != nil {
				return err
			}
			log.Printf("%s %d/%d: %s took %.3f s and %d requests", r.name, round+1, s.repeats, c.name, got.Seconds, got.Requests)
			into.Samples[c.name] = append(into.Samples[c.name], got)
			into.Server = t.servers[c.name].cluster.Version()
		}
	}
	return nil
}

// rotated returns the order of a round, so that over the rounds each contender runs first, second and so on.
func rotated(contenders []contender, round int) []contender {
	start := round % len(contenders)
	return slices.Concat(contenders[start:], contenders[:start])
}

// prepare starts the servers, and puts there what the measured step finds.
func (t *trial) prepare(ctx context.Context) error {
	t.servers = map[string]*server{}
	var srv *server
	for _, c := range t.contenders {
		var err error
		if srv == nil || t.row.workload == prometheusWorkload {
			if srv, err = startServer(ctx, t.settings); err != nil {
				return err
			}
		}
		t.servers[c.name] = srv
		// This loads the program, fills its caches of discovery and schemas, and wakes the server's handlers.
		name := "warm-" + setName(c)
		if _, err := srv.runOn(ctx, job{tool: c.tool, name: name, far: t.row.far}, fleet(name, 1, 0)); err != nil {
			return err
		}
	}
	if t.row.workload == crowdWorkload {
		if _, err := srv.runOn(ctx, job{tool: floor, name: "crowd"}, crowd(t.apps*crowdPerApp)); err != nil {
			return err
		}
	}
	if t.row.step == first {
		return nil
	}
	for _, c := range t.contenders {
		if _, err := t.run(ctx, c, first, 0, false); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) stop() error {
	var errs []error
	for _, srv := range t.servers {
		errs = append(errs, srv.stop())
	}
	t.servers = nil
	return errors.Join(errs...)
}

func setName(c contender) string { return fmt.Sprintf("%s-x%d", c.tool, c.scale) }

// run takes one step, and then checks on the server that the tool did the work.
func (t *trial) run(ctx context.Context, c contender, s step, revision int, far bool) (sample, error) {
	srv, name := t.servers[c.name], setName(c)
	j := job{tool: c.tool, step: s, name: name, far: far, noSet: t.row.noSet}
	var got sample
	var err error
	switch t.row.workload {
	case prometheusWorkload:
		j.path = filepath.Join(t.corpus, "kube-prometheus-0.18")
		if got, err = srv.run(ctx, j); err == nil {
			_, err = client.ForKind[struct{}](srv.client, "prometheuses.monitoring.coreos.com").In("monitoring").Get(ctx, "k8s")
		}
	case crowdWorkload:
		if got, err = srv.runOn(ctx, j, configMap(name, revision)); err == nil {
			err = checkConfigMap(ctx, srv.client, name, revision)
		}
	case chartWorkload:
		j.chart = srv.path(name)
		if err = writeChart(j.chart, name, t.apps); err == nil {
			got, err = srv.run(ctx, j)
		}
		if err == nil {
			err = checkFleet(ctx, srv.client, name, t.apps, 0)
		}
	default:
		got, err = srv.runOn(ctx, j, fleet(name, t.apps*c.scale, revision))
		if s == diff {
			revision = 0
		}
		if err == nil {
			err = checkFleet(ctx, srv.client, name, t.apps*c.scale, revision)
		}
	}
	if err != nil {
		return got, fmt.Errorf("%s: %w", c.name, err)
	}
	return got, nil
}

func checkConfigMap(ctx context.Context, c *client.Client, name string, revision int) error {
	found, err := client.For[corev1.ConfigMap](c).Get(ctx, name)
	if err == nil && found.Data["revision"] != strconv.Itoa(revision) {
		return fmt.Errorf("the ConfigMap holds %v, not revision %d", found.Data, revision)
	}
	return err
}

func checkFleet(ctx context.Context, c *client.Client, prefix string, apps, revision int) error {
	images := map[string]string{}
	for d, err := range client.For[appsv1.Deployment](c).AllNamespaces().All(ctx) {
		if err != nil {
			return err
		}
		if strings.HasPrefix(d.Namespace, prefix) {
			images[d.Namespace+"/"+d.Name] = d.Spec.Template.Spec.Containers[0].Image
		}
	}
	for i := range apps {
		name, namespace, want := fleetApp(prefix, i, revision)
		if got := images[namespace+"/"+name]; got != want {
			return fmt.Errorf("%s/%s runs %q, not %q", namespace, name, got, want)
		}
	}
	return nil
}
