// Package backoff says how long to wait before trying again.
package backoff

import (
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// maxRetryAfter bounds the wait that a server, or a proxy in front of it, can ask for.
const maxRetryAfter = time.Minute

// Policy is a pause that starts at First, and doubles with each failure in a row up to Max.
type Policy struct{ First, Max time.Duration }

// Step returns the full pause after that many failures in a row. The first failure is 1.
func (p Policy) Step(failures int) time.Duration {
	doublings := max(failures-1, 0)
	if p.First > p.Max>>doublings {
		return p.Max
	}
	return p.First << doublings
}

// Pause returns between half and all of Step, so that clients that failed together do not
// return together. If err, which may be nil, asks for a wait (Retry-After), that is added.
func (p Policy) Pause(failures int, err error) time.Duration {
	step := p.Step(failures)
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return step - rand.N(step/2+1) + min(time.Duration(max(seconds, 0))*time.Second, maxRetryAfter)
}
