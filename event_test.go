package thole_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// recording returns a client with the rights that kubebuilder's marker for Events gives.
func recording(t *testing.T) (*thole.Client, *faultproxy.Proxy) {
	return withRights(t, thole.Config{}, rule("", "events", "create", "patch"))
}

func about(c *thole.Client, name, message string) thole.Event {
	return thole.Event{Object: corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: c.Namespace(), Name: name}, Reason: "Seen", Message: message}
}

func storedEvents(t *testing.T) []*corev1.Event {
	return testkit.Must(thole.For[corev1.Event](sandboxtest.Client(t)).List(ctx)).Items
}

func TestRepeatedEventsAreCountedAcrossProcesses(t *testing.T) {
	t.Parallel()
	clients := make([]*thole.Client, 3)
	for i := range clients {
		clients[i], _ = recording(t)
	}
	event := about(clients[0], "", strings.Repeat("é", 600)+"!")
	event.Warning, event.Object = true, testkit.Must(thole.ReferenceTo(testkit.Must(thole.For[corev1.ConfigMap](sandboxtest.Client(t)).Create(ctx, configMap("a")))))
	together(len(clients), func(i int) {
		for range 2 {
			testkit.Must(0, clients[i].RecordEvent(ctx, event))
			testkit.Must(0, clients[i].FlushEvents(ctx))
		}
	})
	events := storedEvents(t)
	if len(events) != 1 || events[0].Count != 6 || events[0].Type != "Warning" || events[0].Message != strings.Repeat("é", 512) || events[0].InvolvedObject != event.Object {
		t.Fatalf("got %+v", events)
	}

	testkit.Check(t, thole.For[corev1.Event](sandboxtest.Client(t)).Delete(ctx, events[0].Name))
	testkit.Check(t, clients[0].RecordEvent(ctx, event))
	testkit.Check(t, clients[0].FlushEvents(ctx))
	testkit.Equal(t, "the count after the Event has expired", storedEvents(t)[0].Count, 1)
}

func TestRecordingDoesNotWaitAndFoldsRepeats(t *testing.T) {
	t.Parallel()
	c, p := recording(t)
	release := make(chan struct{})
	p.Inject(faultproxy.Before(func(faultproxy.Request) { <-release }))
	call, end := context.WithCancel(ctx)
	for range 100 {
		testkit.Check(t, c.RecordEvent(call, about(c, "a", "the same")))
	}
	end()
	failsWith(t, c.FlushEvents(call), is(context.Canceled))
	close(release)
	testkit.Check(t, c.FlushEvents(ctx))
	testkit.Equal(t, "count", storedEvents(t)[0].Count, 100)
	testkit.Equal(t, fmt.Sprint("at most two of ", p.Requests()), p.Count() <= 2, true)
}

func TestEventsAreCombinedAndLimitedPerObject(t *testing.T) {
	t.Parallel()
	c, p := recording(t)
	for i := range 100 {
		testkit.Check(t, c.RecordEvent(ctx, about(c, "a", fmt.Sprint("try ", i))))
		testkit.Check(t, c.FlushEvents(ctx))
	}
	testkit.Equal(t, "requests", p.Count(), 25)
	counts := map[string]int32{}
	for _, event := range storedEvents(t) {
		counts[event.Message] = event.Count
	}
	testkit.Equal(t, "Events", len(counts), 10)
	testkit.Equal(t, "the combined one", counts["(combined from similar events): try 24"], 16)

	warning := about(c, "a", "trouble")
	warning.Warning = true
	testkit.Check(t, c.RecordEvent(ctx, warning))
	testkit.Check(t, c.RecordEvent(ctx, about(c, "b", "another object")))
	testkit.Check(t, c.FlushEvents(ctx))
	testkit.Equal(t, "Events with those that have limits of their own", len(storedEvents(t)), 12)
}

func TestAnEventOutlastsAServerError(t *testing.T) {
	t.Parallel()
	c, p := recording(t)
	p.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.First(2))
	testkit.Check(t, c.RecordEvent(ctx, about(c, "a", "once")))
	testkit.Check(t, c.FlushEvents(ctx))
	testkit.Equal(t, "count", storedEvents(t)[0].Count, 1)
}

func TestAnEventThatIsNotStoredIsHeardOf(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	c, p := withRights(t, thole.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	testkit.Check(t, c.RecordEvent(ctx, about(c, "a", "unwelcome")))
	failsWith(t, c.FlushEvents(ctx), apierrors.IsForbidden)
	testkit.Equal(t, "forbidden in "+log.String(), strings.Contains(log.String(), "forbidden"), true)
	testkit.Check(t, c.FlushEvents(ctx))

	release := make(chan struct{})
	p.Inject(faultproxy.Before(func(faultproxy.Request) { <-release }))
	var err error
	for i := 0; i <= 10_000 && err == nil; i++ {
		event := about(c, "a", "one of many")
		event.Reason = fmt.Sprint("Reason", i)
		err = c.RecordEvent(ctx, event)
	}
	testkit.Equal(t, fmt.Sprint("a full queue in ", err), strings.Contains(fmt.Sprint(err), "too many Events"), true)
	testkit.Equal(t, "lines about dropping", strings.Count(log.String(), "dropping Events"), 1)
	close(release)
	failsWith(t, c.FlushEvents(ctx), apierrors.IsForbidden)
}
