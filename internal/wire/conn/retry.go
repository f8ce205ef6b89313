package conn

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/internal/wire/backoff"
)

const (
	// patientTries spans about 20 s of backoff, enough for a server to restart.
	patientTries = 14
	briefTries   = 4
)

func (x *exchange) retry(ctx context.Context, attempt func() error) error {
	for tries := 1; ; tries++ {
		err := attempt()
		if err == nil {
			return nil
		}
		x.unknown = x.unknown || mayHaveHappened(err)
		if apierrors.IsTooManyRequests(err) && x.request.Throttled != nil {
			x.request.Throttled()
		}
		if ctx.Err() != nil || tries >= x.allowedTries(err) {
			return err
		}
		delay := retryBackoff.Pause(tries, err)
		x.conn.Logger().DebugContext(ctx, "retrying a request", "verb", x.request.Verb, "path", x.url.Path, "after", delay)
		if stop := Sleep(ctx, delay); stop != nil {
			return fmt.Errorf("%w after: %w", stop, err)
		}
	}
}

var retryBackoff = backoff.Policy{First: 50 * time.Millisecond, Max: 3 * time.Second}

// Backoff returns the pause after that many failed tries of a request.
func Backoff(tries int) time.Duration { return retryBackoff.Pause(tries, nil) }

// allowedTries says how often in all a request that failed this way may be sent.
func (x *exchange) allowedTries(err error) int {
	link, lost := errors.AsType[*linkError](err)
	switch code := statusCode(err); {
	case code == http.StatusUnauthorized:
		return 2 // The refusal itself makes plugins and token files refresh.
	case x.once:
		return 1
	case lost && (link.class != ErrUnreachable || errors.Is(err, errNoReply)): //nolint:errorlint // The class is a bare sentinel.
		return 1
	case lost && !link.sent && !x.conn.reached.Load():
		return 1 // A wrong address should fail at once.
	case lost && (!link.sent || x.request.repeatable()):
		if x.conn.reached.Load() {
			return patientTries
		}
		return briefTries
	case code == http.StatusTooManyRequests && !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		return patientTries
	case code >= 500 && x.request.repeatable():
		if _, asked := apierrors.SuggestsClientDelay(err); asked || code != http.StatusInternalServerError {
			return briefTries
		}
	}
	return 1
}

// mayHaveHappened reports whether a write that failed this way can still have been stored.
func mayHaveHappened(err error) bool {
	if link, ok := errors.AsType[*linkError](err); ok {
		return link.sent
	}
	code := statusCode(err)
	return code == 0 || code >= 500
}

func statusCode(err error) int {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return int(status.ErrStatus.Code)
	}
	return 0
}
