package reconcile_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/reconcile"
)

// lines passes on the lines of a log.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func (l lines) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelError}))
}

// await skips lines until one has all the parts.
func (l lines) await(t *testing.T, parts ...string) {
	t.Helper()
	for {
		line := receive(t, l)
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return
		}
	}
}

func panics(context.Context, request) (reconcile.Result, error) { panic("broken") }

func TestFailuresReachTheClientsLogger(t *testing.T) {
	t.Parallel()
	heard := make(lines, 100)
	p := startLogging(t, heard.logger())
	p.create("a")
	p.run(t.Context(), reconcile.Options{}, panics)
	heard.await(t, "controller=configmap", "object="+p.c.Namespace()+"/a", "panic: broken")
}

// It is not parallel, since it replaces the default logger.
func TestFailuresReachTheDefaultLoggerIfTheClientHasNone(t *testing.T) {
	heard, before, output, flags := make(lines, 100), slog.Default(), log.Writer(), log.Flags()
	t.Cleanup(func() {
		slog.SetDefault(before)
		log.SetOutput(output)
		log.SetFlags(flags)
	})
	p := startLogging(t, nil)
	slog.SetDefault(heard.logger())
	p.create("a")
	p.run(t.Context(), reconcile.Options{}, panics)
	heard.await(t, "panic: broken")
}

func TestWhatKeepsCallsFromBeingMadeIsHeard(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		resource string
		code     int
		standby  bool
		want     string
	}{
		"a forbidden query":                    {"secrets", http.StatusForbidden, false, "a query that is forbidden"},
		"a query that never loads":             {"secrets", http.StatusInternalServerError, false, "a query that is loading"},
		"a forbidden query of a spare replica": {"secrets", http.StatusForbidden, true, "a query that is forbidden"},
		"an election that keeps failing":       {"leases", http.StatusInternalServerError, false, "election on lease"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if tc.standby {
				start(t).holdLease()
			}
			heard := make(lines, 100)
			p := startLogging(t, heard.logger())
			p.proxy.Inject(faultproxy.Refuse(tc.code, 0), faultproxy.Resource(tc.resource))
			children := live.Track(p.view, thole.For[corev1.Secret](p.c))
			p.run(t.Context(), reconcile.Options{Election: p.election(), Triggers: []reconcile.Trigger{reconcile.Owned(children)}}, panics)
			heard.await(t, tc.want)
		})
	}
}

func TestAFailureWhileStoppingIsHeard(t *testing.T) {
	t.Parallel()
	heard := make(lines, 100)
	p := startLogging(t, heard.logger())
	p.create("a")
	ctx, stop := context.WithCancel(t.Context())
	p.run(ctx, reconcile.Options{}, func(context.Context, request) (reconcile.Result, error) {
		stop()
		return reconcile.Result{}, errors.New("left half done")
	})
	heard.await(t, "left half done")
}
