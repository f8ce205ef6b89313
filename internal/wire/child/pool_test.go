package child

import (
	"context"
	"errors"
	"os"
	"testing"
)

func init() {
	Serve("pid", func(c Conn) error {
		var crash bool
		if err := c.Decode(&crash); err != nil || crash {
			return errors.Join(err, errors.New("crashed"))
		}
		return c.Encode(os.Getpid())
	})
}

func TestAPoolKeepsAChildUntilItFailsOrThePoolStops(t *testing.T) {
	ask := func(ctx context.Context, crash bool) (pid int) {
		err := RunInPool(ctx, "pid", func(c Conn) error { return errors.Join(c.Encode(crash), c.Decode(&pid)) })
		if crash != (err != nil) {
			t.Fatalf("crash %v: got %v", crash, err)
		}
		return pid
	}
	if first := ask(t.Context(), false); ask(t.Context(), false) == first {
		t.Error("a child was kept without a pool")
	}
	ctx, stop := WithPool(t.Context())
	first := ask(ctx, false)
	if ask(ctx, false) != first {
		t.Error("the child was not kept")
	}
	ask(ctx, true)
	second := ask(ctx, false)
	stop()
	if third := ask(ctx, false); second == first || third == second || ask(ctx, false) == third {
		t.Error("a child was kept after it failed, or after the pool stopped")
	}
}
