package backoff_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/internal/wire/backoff"
)

var policy = backoff.Policy{First: time.Second, Max: 10 * time.Second}

func TestStepsDoubleUpToTheLimitAndNeverOverflow(t *testing.T) {
	for failures, seconds := range map[int]int{0: 1, 1: 1, 2: 2, 4: 8, 5: 10, 35: 10, 64: 10, 65: 10, math.MaxInt: 10} {
		if got := policy.Step(failures); got != time.Duration(seconds)*time.Second {
			t.Errorf("after %d failures: got %s, want %d s", failures, got, seconds)
		}
	}
}

func TestPausesAreSpreadAndFollowRetryAfter(t *testing.T) {
	for err, asked := range map[error]time.Duration{
		nil: 0,
		fmt.Errorf("wrapped: %w", apierrors.NewTooManyRequests("", 7)): 7 * time.Second,
		apierrors.NewTooManyRequests("", 86400):                        time.Minute,
	} {
		seen := map[time.Duration]bool{}
		for range 100 {
			pause := policy.Pause(3, err)
			if seen[pause] = true; pause < asked+2*time.Second || pause > asked+4*time.Second {
				t.Fatalf("after %v: got %s, want %s and 2 to 4 s", err, pause, asked)
			}
		}
		if len(seen) < 50 {
			t.Errorf("100 pauses have only %d lengths", len(seen))
		}
	}
}
