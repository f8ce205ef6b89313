package execute

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/internal/wire/nested"
)

const (
	untilTimeout time.Duration = math.MaxInt64
	// controllerLag is how long a controller may take to follow up a write.
	controllerLag = 30 * time.Second
	// cacheLag is how long the server's own caches may take to.
	cacheLag = 5 * time.Second
)

// temporary goes by the server's words, since the status code does not tell: a misspelt field gets a 500 too.
func (c cluster) temporary(ctx context.Context, t *task, err error) (reason string, patience time.Duration) {
	status, crd := refusal.Of(err), c.did(t.Containers()[1])
	switch {
	case status.Code == 0 || errors.Is(err, ErrGone) || apierrors.IsConflict(err):
	case refusal.WebhookDown(err):
		return "a webhook is not serving yet: " + strings.TrimPrefix(status.Message, "Internal error occurred: "), untilTimeout
	case apierrors.IsForbidden(err) && refusal.Says(err, `serviceaccount "default" not found`, "status unknown for quota"):
		return "its namespace is still being set up", controllerLag
	case apierrors.IsServiceUnavailable(err) && c.did(object.IDOf(builtin.APIService, "", t.Kind.Version+"."+t.Kind.Group)).Modifies():
		return "its API is not serving yet", untilTimeout
	// A CRD that was just created has no older schema by which the object could be judged.
	case crd.Modifies() && (crd != plan.Created || apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err)):
		return "its CRD has just changed", cacheLag
	case t.Is(builtin.Secret) && apierrors.IsForbidden(err) && refusal.Says(err, "exceeded quota") && c.awaitsRoom(ctx, t):
		return "its quota has yet to count the history that has made room for it", untilTimeout
	case c.missesNewObject(t, err):
		return "what it refers to has just been created", cacheLag
	case len(t.Displaces) > 0 && !c.troubled.Load() && refusal.Says(err, "already allocated", "exceeded quota"):
		return "the Service that had its address has just been deleted", controllerLag
	}
	return "", 0
}

// awaitsRoom has history deleted for a Secret that a quota refuses, and reports whether the quota may yet come to count that.
func (c cluster) awaitsRoom(ctx context.Context, t *task) bool {
	if time.Since(t.roomMade) > cacheLag && c.MakeRoom != nil && c.MakeRoom(ctx, t.ID.Namespace) {
		t.roomMade = time.Now()
	}
	return time.Since(t.roomMade) < controllerLag
}

// missesNewObject reports that admission misses an object that this run creates.
func (x *Executor) missesNewObject(t *task, err error) bool {
	if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) || !refusal.Says(err, "not found", "was found") {
		return false
	}
	return slices.ContainsFunc(x.tasks, func(other *task) bool {
		id := other.ID
		return other.Object != nil && other.isDone() && (other.Action == plan.Created || other.Action == plan.Ran) && (id.Namespace == "" || id.Namespace == t.ID.Namespace) &&
			refusal.Says(err, `"`+id.Name+`" not found`, " "+id.Name+" was found")
	})
}

// awaitServed waits until every version of a CRD can be discovered.
func (c cluster) awaitServed(ctx context.Context, t *task) error {
	c.waiting(t.ID, "not served yet")
	for versions := crd.Served(t.Object.Manifest); len(versions) > 0; {
		slice, cancel := context.WithTimeout(ctx, 3*time.Second)
		_, err := c.Client.WaitForKind(slice, versions[0].Kind.GroupVersionKind())
		cancel()
		if err == nil {
			versions = versions[1:]
			continue
		}
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("it was written, but is not served: %w", err)
		}
		live, _ := c.API.Get(ctx, t.Address) // Without it, go on waiting.
		for _, condition := range nested.Maps(live.Fields(), "status", "conditions") {
			if condition["type"] == "NamesAccepted" && condition["status"] == "False" {
				return fmt.Errorf("it was written, but its names were not accepted: %s", nested.Text(condition, "message"))
			}
		}
	}
	return nil
}
