package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/thole-dev/thole/manifest"
)

// recurse overflows the stack long before n wraps around.
func recurse(n int) int {
	if n < 0 {
		return 0
	}
	return recurse(n+1) + 1
}

func init() {
	if os.Getenv(variable) != "" {
		fmt.Print("what another package prints as it starts")
	}
	Serve("test", func(c Conn) error {
		var task string
		if err := errors.Join(c.Decode(&task), c.Encode("begun")); err != nil {
			return err
		}
		switch task {
		case "overflow":
			return c.Encode(recurse(0))
		case "allocate":
			for all := [][]byte{}; len(all) < 4096; {
				all = append(all, make([]byte, 1<<20))
			}
		case "panic":
			panic("hunter2")
		case "hang":
			select {}
		case "be in time":
			return c.Encode(Within(time.Hour, func() string { return "done" }))
		case "be late":
			return c.Encode(Within(time.Millisecond, func() string { select {} }))
		}
		return c.Encode("done")
	})
}

func TestTheCallerOutlivesTheWork(t *testing.T) {
	stopped := errors.New("stopped by the caller")
	for task, want := range map[string]struct {
		is    error
		cause string
	}{
		"finish":   {nil, "<nil>"},
		"overflow": {manifest.ErrLimit, "nests without end"},
		"allocate": {manifest.ErrLimit, "768 MiB of memory"},
		"panic":    {nil, "ended early (exit status 2)"},
		"hang":     {stopped, "stopped"},

		"be in time": {nil, "<nil>"},
		"be late":    {ErrOverdue, "past a limit"},
	} {
		ctx, cancel := context.WithCancelCause(t.Context())
		err := Run(ctx, "test", func(c Conn) error {
			var answer string
			if err := errors.Join(c.Encode(task), c.Decode(&answer)); err != nil {
				return err
			}
			if task == "hang" {
				cancel(stopped)
			}
			return c.Decode(&answer)
		})
		cancel(nil)
		if got := fmt.Sprint(err); want.is != nil && !errors.Is(err, want.is) || !strings.Contains(got, want.cause) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %v, want %q", task, err, want.cause)
		}
	}
}
