package election

import (
	"context"
	"crypto/rand"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/thole-dev/thole"
)

// callAnnotation gets a new value with each call.
const callAnnotation = "thole.dev/call"

// Call reaches the OnCall of every candidate, the leader among them. It needs no rights beyond a candidate's.
func Call(ctx context.Context, c *thole.Client, o Options) error {
	o = o.withDefaults(c)
	_, err := thole.For[coordinationv1.Lease](c).In(o.Namespace).Modify(ctx, o.Name, func(lease *coordinationv1.Lease) error {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, callAnnotation, rand.Text()[:10])
		return nil
	})
	if err != nil {
		return o.fail(err)
	}
	return nil
}

// callListener is an elector's way to the Lease. A call makes the leader's next renewal conflict, so that it reads the Lease.
type callListener struct {
	coordination.LeaseInterface
	onCall func()
	last   string
}

func (l *callListener) Leases(string) coordination.LeaseInterface { return l }

func (l *callListener) Get(ctx context.Context, name string, opts metav1.GetOptions) (*coordinationv1.Lease, error) {
	lease, err := l.LeaseInterface.Get(ctx, name, opts)
	if err == nil && l.onCall != nil && lease.Annotations[callAnnotation] != l.last {
		l.last = lease.Annotations[callAnnotation]
		l.onCall()
	}
	return lease, err
}
