package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/bench/internal/audit"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/sandbox"
)

const (
	idleFetches = 10
	// userAgent tells the benchmark's own requests from the sync's.
	userAgent = "syncbench"
)

// server is etcd and an API server, without controllers.
type server struct {
	settings
	dir     string
	cluster *sandbox.Cluster
	client  *thole.Client
}

func withServer(ctx context.Context, s settings, dir string, work func(*server) error) (err error) {
	srv := &server{settings: s, dir: dir}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	flags, err := audit.Flags(dir)
	if err != nil {
		return err
	}
	if srv.cluster, err = sandbox.Start(ctx, sandbox.Options{APIServerOnly: true, APIServerFlags: flags}); err != nil {
		return err
	}
	if srv.client, err = thole.Connect(thole.Config{REST: srv.cluster.RESTConfig(), UserAgent: userAgent}); err == nil {
		err = work(srv)
	}
	return errors.Join(err, srv.cluster.Stop())
}

func (srv *server) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(srv.programs, program), args...)
	cmd.Env = []string{"KUBECONFIG=" + srv.cluster.Kubeconfig(), "HOME=" + srv.dir}
	return cmd
}

// requests returns those of the sync while work runs, without the ones for its Lease.
func (srv *server) requests(work func() error) (all, writes []audit.Request, err error) {
	all, err = audit.During(srv.dir, work)
	all = slices.DeleteFunc(all, func(r audit.Request) bool { return r.UserAgent == userAgent || r.ObjectRef.Resource == "leases" })
	return all, slices.DeleteFunc(slices.Clone(all), func(r audit.Request) bool { return !r.Writes() }), err
}

func measure(ctx context.Context, s settings, apps int) (figures, error) {
	dir, err := os.MkdirTemp("", "syncbench-")
	if err != nil {
		return figures{}, err
	}
	defer os.RemoveAll(dir)
	source := repository(filepath.Join(dir, "repository"))
	objects, err := source.create(ctx, apps)
	f := figures{apps: apps, objects: strings.Count(objects, "---\n")}
	if err == nil && s.floor {
		err = withServer(ctx, s, filepath.Join(dir, "floor"), func(srv *server) error { return srv.measureFloor(ctx, objects, &f) })
	}
	if err != nil {
		return f, err
	}
	err = withServer(ctx, s, filepath.Join(dir, "sync"), func(srv *server) error {
		if err := srv.measureFirstRun(ctx, source, &f); err != nil {
			return err
		}
		return srv.measureRestart(ctx, source, &f)
	})
	return f, err
}

func (srv *server) measureFloor(ctx context.Context, objects string, f *figures) error {
	file := filepath.Join(srv.dir, "objects.yaml")
	if err := os.WriteFile(file, []byte(objects), 0o600); err != nil {
		return err
	}
	start := time.Now()
	if out, err := srv.command(ctx, "floor", "apply", "fleet", file).CombinedOutput(); err != nil {
		return fmt.Errorf("the floor: %w\n%s", err, out)
	}
	f.floor = time.Since(start)
	return srv.check(ctx, f.apps)
}

func (srv *server) check(ctx context.Context, apps int) error {
	list, err := thole.For[appsv1.Deployment](srv.client).AllNamespaces().Metadata().List(ctx)
	if err == nil && len(list.Items) != apps {
		err = fmt.Errorf("there are %d Deployments, for %d applications", len(list.Items), apps)
	}
	return err
}

// during starts a sync, and times it until all is in sync. It counts its requests for a while longer, and then calls next.
func (srv *server) during(ctx context.Context, source repository, f *figures, took *time.Duration, linger time.Duration, next func(p *process, all, writes []audit.Request) error) error {
	var p *process
	all, writes, err := srv.requests(func() (err error) {
		start := time.Now()
		if p, err = srv.startSync(ctx, source); err == nil {
			err = p.awaitSync()
		}
		*took = time.Since(start)
		time.Sleep(linger)
		return err
	})
	if err == nil {
		err = next(p, all, writes)
	}
	if p != nil {
		p.stop()
		f.peak, f.work = max(f.peak, p.peak), cmp.Or(f.work, p.cmd.ProcessState.UserTime()+p.cmd.ProcessState.SystemTime())
	}
	return err
}

func (srv *server) measureFirstRun(ctx context.Context, source repository, f *figures) error {
	return srv.during(ctx, source, f, &f.first, time.Second, func(p *process, all, writes []audit.Request) error {
		f.firstRequests, f.firstWrites = len(all), len(writes)
		err := srv.check(ctx, f.apps)
		for revision := 1; revision <= srv.commits && err == nil; revision++ {
			err = srv.measureCommit(ctx, p, source, revision, f)
		}
		slices.Sort(f.commits)
		return err
	})
}

func (srv *server) measureCommit(ctx context.Context, p *process, source repository, revision int, f *figures) error {
	name, namespace := application(revision * (f.apps - 1) / srv.commits)
	if err := source.change(ctx, name, revision); err != nil {
		return err
	}
	// The processes of the last build end by then, so each commit has to start one.
	time.Sleep(2500 * time.Millisecond)
	_, writes, err := srv.requests(func() error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		start := time.Now()
		if err := p.callWebhook(ctx); err != nil {
			return err
		}
		for event, err := range live.WatchObject(ctx, thole.For[appsv1.Deployment](srv.client).In(namespace), name, nil) {
			if err != nil {
				return err
			}
			if event.Object != nil && event.Object.Spec.Template.Spec.Containers[0].Image == image(name, revision) {
				f.commits = append(f.commits, time.Since(start))
				return p.awaitSync()
			}
		}
		return fmt.Errorf("the commit to %s did not go live", name)
	})
	f.commitWrites = max(f.commitWrites, len(writes))
	for _, r := range writes {
		// The record, the history and the Events have the application's name within theirs. The log has no name for a create.
		ours := r.ObjectRef.Name == "" || regexp.MustCompile(`\b`+name+`\b`).MatchString(r.ObjectRef.Name)
		if !ours || r.ObjectRef.Namespace != namespace {
			f.strayWrites++
		}
	}
	return err
}

func (srv *server) measureRestart(ctx context.Context, source repository, f *figures) error {
	return srv.during(ctx, source, f, &f.restart, 3*time.Second, func(p *process, all, writes []audit.Request) error {
		f.restartRequests, f.restartWrites = len(all), len(writes)
		for _, r := range all {
			if r.Verb == "watch" {
				f.watches++
			}
		}
		idle, _, err := srv.requests(func() (err error) {
			for i := 0; i < idleFetches && err == nil; i++ {
				err = p.callWebhook(ctx)
				time.Sleep(200 * time.Millisecond)
			}
			return err
		})
		f.idleRequests, f.settled = len(idle), p.resident()
		return err
	})
}
