package gitops_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/manifest/kustomize"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	defer stopBuilds()
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

// builds lets all syncs share kustomize's processes, which are slow to start under the race detector.
var builds, stopBuilds = kustomize.KeepProcesses(context.Background())

// configMap takes more of the metadata, as entries of a flow map.
func configMap(name, value string, metadata ...string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, %s}\ndata: {k: %q}\n", name, strings.Join(metadata, ", "), value)
}

// scene is a namespace with the set "s", a client for the sync behind a proxy, and one for everybody else.
type scene struct {
	*testing.T
	admin, client *thole.Client
	proxy         *faultproxy.Proxy
}

func newScene(t *testing.T) *scene {
	s := &scene{T: t, admin: sandboxtest.Client(t), proxy: faultproxy.Start(t, sandboxtest.RESTConfig(t))}
	var err error
	s.client, err = thole.Connect(thole.Config{REST: s.proxy.RESTConfig(), Namespace: s.admin.Namespace()})
	testkit.Check(t, err)
	return s
}

func (s *scene) once(source gitops.Source, opts gitops.Options) (gitops.Round, error) {
	if opts.Set == "" {
		opts.Set = "s"
	}
	syncer, err := gitops.New(s.client, source, opts)
	testkit.Check(s.T, err)
	return syncer.Once(builds)
}

// running is a Syncer in the background.
type running struct {
	*gitops.Syncer
	stop func()

	mu     sync.Mutex
	rounds int
}

func (r *running) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rounds
}

func (s *scene) run(source gitops.Source, opts gitops.Options) *running {
	r := &running{}
	report := opts.Report
	opts.Set = "s"
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.NewTextHandler(s.Output(), nil))
	}
	opts.Report = func(round gitops.Round) {
		if report != nil {
			report(round)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.rounds++
	}
	var err error
	r.Syncer, err = gitops.New(s.client, source, opts)
	testkit.Check(s.T, err)
	ctx, cancel := context.WithCancel(builds)
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.Error(err)
		}
	})
	s.Cleanup(r.stop)
	return r
}

func (s *scene) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("never: %s; the status is %+v", what, s.status())
		}
	}
}

const absent = "(absent)"

func (s *scene) value(name string) string {
	s.Helper()
	object, err := thole.For[corev1.ConfigMap](s.admin).Get(s.Context(), name)
	if apierrors.IsNotFound(err) {
		return absent
	}
	testkit.Check(s.T, err)
	return object.Data["k"]
}

func (s *scene) await(name, value string) {
	s.Helper()
	s.eventually(name+" is "+value, func() bool { return s.value(name) == value })
}

// expect takes names and their values in turn.
func (s *scene) expect(pairs ...string) {
	s.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := s.value(pairs[i]); got != pairs[i+1] {
			s.Errorf("%s is %s, want %s", pairs[i], got, pairs[i+1])
		}
	}
}

func (s *scene) edit(name, patch string) {
	s.Helper()
	_, err := thole.For[corev1.ConfigMap](s.admin).Patch(s.Context(), name, types.MergePatchType, []byte(patch), thole.FieldManager("rival"))
	testkit.Check(s.T, err)
}

func (s *scene) status() gitops.Status {
	status, _ := gitops.ReadStatus(s.Context(), s.admin, "", "s") // There may be no record yet.
	return status
}

func (s *scene) awaitError(text string) {
	s.Helper()
	s.eventually("the error holds "+text, func() bool { return strings.Contains(s.status().Error, text) })
}

func (s *scene) awaitRevision(id string) {
	s.Helper()
	s.eventually("synced to "+id, func() bool { status := s.status(); return status.Revision == id && status.Error == "" })
}

func (s *scene) awaitEvent(reason, text string) {
	s.Helper()
	s.eventually("an Event "+reason+" holds "+text, func() bool {
		events, err := thole.For[corev1.Event](s.admin).List(s.Context(), thole.Fields("involvedObject.name=thole-set-s,reason="+reason))
		testkit.Check(s.T, err)
		for _, event := range events.Items {
			if strings.Contains(event.Message, text) {
				return true
			}
		}
		return false
	})
}
