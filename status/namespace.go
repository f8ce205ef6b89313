package status

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/pager"
)

// At most this many objects are named of each of the first few kinds.
const maxRemainingKinds, maxRemainingObjects = 5, 3

// remainingKind matches the namespace controller's "configmaps. has 2 resource instances".
var remainingKind = regexp.MustCompile(`(\S+?)\.? has \d+ resource instances`)

// explainNamespace names the objects that are left in a Namespace that is being deleted, whose
// conditions only count them. It looks again whenever the counts change.
func (w *waiter) explainNamespace(it *item) {
	c, _ := findCondition(it.object, "NamespaceContentRemaining")
	if c.message == it.remaining {
		return
	}
	it.remaining = c.message
	name := it.object.GetName()
	w.spawn(func() {
		cause := remainingObjects(w.work, w.client, name, c.message)
		w.post(func() {
			if next := it.result; !next.Met && it.remaining == c.message {
				next.Cause = cause
				w.publish(it, next)
			}
		})
	})
}

// remainingObjects leaves out the kinds that it cannot list.
func remainingObjects(ctx context.Context, c *thole.Client, namespace, counts string) string {
	var names []string
	for _, match := range remainingKind.FindAllStringSubmatch(counts, maxRemainingKinds) {
		kind, err := c.Resolve(ctx, match[1])
		if err != nil {
			continue
		}
		objects, list, _ := pager.First[metav1.PartialObjectMetadata](ctx, (*conn.Conn)(c).Do, conn.Request{Kind: kind, Namespace: namespace}, maxRemainingObjects)
		for _, obj := range objects {
			name := Target{Kind: kind.GroupVersionKind(), Name: obj.Name}.String()
			if len(obj.Finalizers) > 0 {
				name += fmt.Sprintf(" (finalizer %s)", strings.Join(obj.Finalizers, ", "))
			}
			names = append(names, name)
		}
		if list.Continue != "" {
			names = append(names, "more "+kind.Plural)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "it still holds " + strings.Join(names, ", ")
}
