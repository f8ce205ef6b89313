package progress

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
	"github.com/thole-dev/thole/internal/testkit/property"
)

func TestFrameFitsAnyWindow(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-z日本 :\n\x1b\[;0-9]{0,200}`))
	event := rapid.Custom(func(t *rapid.T) Event {
		return Event{
			Namespace: rapid.SampledFrom([]string{"", "a", "monitoring"}).Draw(t, "namespace"),
			Object:    text.Draw(t, "object"), Phase: Phase(rapid.IntRange(0, 3).Draw(t, "phase")),
			Action: "created", Reason: text.Draw(t, "reason"), Log: rapid.SliceOfN(text, 0, 5).Draw(t, "log"),
		}
	})
	property.Check(t, func(t *rapid.T) {
		now := time.Now()
		b := newBoard("Applying", 0, now)
		for _, e := range rapid.SliceOfN(event, 0, 40).Draw(t, "events") {
			b.update(e, now)
		}
		width, height := rapid.IntRange(2, 200).Draw(t, "width"), rapid.IntRange(2, 60).Draw(t, "height")
		lines := b.frame(width, height, now)
		if len(lines) == 0 || len(lines) >= height {
			t.Fatalf("%d lines in a window of %d", len(lines), height)
		}
		for _, line := range lines {
			if ansi.StringWidth(line) >= width || strings.ContainsAny(line, "\r\n") {
				t.Fatalf("%q does not fit one line of %d columns", line, width)
			}
		}
	})
}

func TestFrameShowsTroubleAmongAThousand(t *testing.T) {
	now := time.Now()
	b := newBoard("Applying", 1010, now)
	for i := range 1000 {
		e := Event{Object: fmt.Sprint("deployment.apps/app-", i), Phase: Waiting, Reason: "0 of 1 ready"}
		if i%2 == 0 {
			e.Phase, e.Action = Done, "created"
		}
		b.update(e, now)
	}
	b.update(Event{Object: "deployment.apps/app-999", Phase: Waiting, Reason: "0 of 1 ready: exited with code 3", Log: []string{"no database"}}, now)
	b.update(Event{Object: "job.batch/migrate", Phase: Failed, Reason: "BackoffLimitExceeded"}, now)
	for _, width := range []int{48, 120} {
		got := ansi.Strip(strings.Join(b.frame(width, 24, now), "\n"))
		for _, want := range []string{"501/1010", "1 failed · 500 waiting · 500 created", "✗ job.batch/migrate", "BackoffLimitExceeded", "app-999", "code 3", "│ no database", " more"} {
			if !strings.Contains(got, want) {
				t.Errorf("%d columns lack %q:\n%s", width, want, got)
			}
		}
	}
}

func TestPlainLinesTellLastingWaitsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d := New("Waiting", 0)
		s := screen.Start(&out, d.Options())
		d.Update(Event{Object: "pod/quick", Phase: Waiting, Reason: "starting"})
		d.Update(Event{Object: "pod/slow", Phase: Waiting, Reason: "starting"})
		time.Sleep(patience / 2)
		d.Update(Event{Object: "pod/quick", Phase: Done, Action: "ready"})
		time.Sleep(10 * patience)
		d.Update(Event{Object: "pod/slow", Phase: Waiting, Reason: "crash\nloop", Log: []string{"\x1b[31mboom\x1b]0;title\a"}})
		time.Sleep(10 * patience)
		s.Stop()
		want := "waiting for pod/slow: starting\nwaiting for pod/slow: crash loop\n  | boom\n"
		if got := out.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
