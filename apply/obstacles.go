package apply

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/internal/wire/conn"
)

const (
	untilTimeout time.Duration = math.MaxInt64
	// controllerLag is how long a controller may take to follow up a write.
	controllerLag = 30 * time.Second
	// cacheLag is how long the server's own caches may take to.
	cacheLag = 5 * time.Second
)

func mentions(text string, phrases ...string) bool {
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}

func webhookDown(err error) bool {
	status, _ := refusalOf(err)
	return status.Code >= 500 && mentions(status.Message, "failed calling webhook", "conversion webhook for")
}

// passing says why a refusal may pass without anyone's help, and for how long
// to hope so. The status code does not tell: a misspelt field gets a 500 too.
func (r *run) passing(it *item, err error) (reason string, patience time.Duration) {
	status, _ := refusalOf(err)
	switch {
	case r.dry() || status.Code == 0 || errors.Is(err, ErrGone):
		return "", 0
	case webhookDown(err):
		return "a webhook is not serving yet: " + strings.TrimPrefix(status.Message, "Internal error occurred: "), untilTimeout
	case apierrors.IsForbidden(err) && mentions(status.Message, `serviceaccount "default" not found`, "status unknown for quota"):
		return "its namespace is still being set up", controllerLag
	case apierrors.IsServiceUnavailable(err) && r.modified(idOf(apiServiceKind, "", it.kind.Version+"."+it.kind.Group)):
		return "its API is not serving yet", untilTimeout
	case it.definition != nil && r.modified(it.definition.crd) && !apierrors.IsConflict(err):
		// One that was just created has no older schema to be judged by.
		if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) || r.byID[it.definition.crd].outcome.Action != Created {
			return "its definition has just changed", cacheLag
		}
	case r.blamesNewObject(it, err):
		return "what it refers to has just been created", cacheLag
	}
	return "", 0
}

// modified reports that this run has changed the object, or in a dry run would have.
func (r *run) modified(id ID) bool {
	it := r.byID[id]
	return it != nil && it.finished() && it.outcome.Action.Modifies()
}

// blamesNewObject reports that admission misses an object that this run creates.
func (r *run) blamesNewObject(it *item, err error) bool {
	status, _ := refusalOf(err)
	if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) || !mentions(status.Message, "not found", "was found") {
		return false
	}
	for _, other := range r.items {
		if other.rank < it.rank && other.finished() && other.outcome.Action == Created &&
			(other.id.Namespace == "" || other.id.Namespace == it.id.Namespace) &&
			mentions(status.Message, `"`+other.id.Name+`" not found`, " "+other.id.Name+" was found") {
			return true
		}
	}
	return false
}

// awaitServed waits until every version of a CRD can be discovered.
func (r *run) awaitServed(ctx context.Context, crd *item) error {
	r.waiting(crd.id, "not served yet")
	for _, d := range definitionsIn(crd.manifest) {
		for {
			slice, cancel := context.WithTimeout(ctx, 3*time.Second)
			_, err := r.client.WaitForKind(slice, d.kind.GroupVersionKind())
			cancel()
			if err == nil {
				break
			}
			if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("it was written, but is not served: %w", err)
			}
			live, _ := r.api.get(ctx, crd.address) // without it, go on waiting
			for _, condition := range listAt(live.object(), "status", "conditions") {
				if condition["type"] == "NamesAccepted" && condition["status"] == "False" {
					return fmt.Errorf("it was written, but its names were not accepted: %s", textAt(condition, "message"))
				}
			}
		}
	}
	return nil
}

var errLingers = errors.New("still being deleted")

// awaitGone waits until the object with that metadata no longer exists. It
// polls, so as to need no right to watch.
func (r *run) awaitGone(ctx context.Context, at address, old *metav1.ObjectMeta) error {
	why := ""
	for tries := 1; ; tries++ {
		live, err := r.api.get(ctx, at)
		if err == nil && (live == nil || live.meta.UID != old.UID) {
			return nil
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
		if err == nil && why != holdsUp(live) {
			why = holdsUp(live)
			r.waiting(at.id, why)
		}
		if stop := conn.Sleep(ctx, min(conn.Backoff(tries), time.Second)); stop != nil {
			if why == "" {
				return fmt.Errorf("%w: %w", errLingers, stop)
			}
			return fmt.Errorf("%w (%s): %w", errLingers, why, stop)
		}
	}
}

func holdsUp(live *stored) string {
	var reasons []string
	if live.object()["kind"] == namespaceKind.Kind {
		for _, condition := range listAt(live.object(), "status", "conditions") {
			if condition["status"] == "True" {
				reasons = append(reasons, textAt(condition, "type")+": "+textAt(condition, "message"))
			}
		}
	}
	if len(live.meta.Finalizers) > 0 {
		reasons = append(reasons, "held by the finalizers "+strings.Join(live.meta.Finalizers, ", "))
	}
	if len(reasons) == 0 {
		return "terminating"
	}
	return strings.Join(reasons, "; ")
}
