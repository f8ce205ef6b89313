// Package election runs a function in only one of several processes, which compete for a Lease.
package election

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/interop"
)

// ErrLost says that the Lease could not be renewed in time.
var ErrLost = errors.New("leadership lost")

// Options names the Lease and the candidate.
type Options struct {
	// Namespace defaults to the client's.
	Namespace, Name string
	// Identity defaults to the host's name and a random suffix.
	Identity string
	// Duration is how long the others wait for a leader that has died: 15 s by default, at least 1 s.
	Duration time.Duration
}

// Run waits until it holds the Lease and then returns what lead returns. Lead's
// context ends with ctx, or when the Lease is lost, which gives [ErrLost].
// The Lease is renewed until lead has returned, and then released.
// If ctx ends before the election is won, Run returns nil. If the Lease may not
// be read or written, it returns that error rather than wait for ever.
func Run(ctx context.Context, c *thole.Client, o Options, lead func(context.Context) error) error {
	o.Namespace, o.Duration = cmp.Or(o.Namespace, c.Namespace()), cmp.Or(o.Duration, 15*time.Second)
	fail := func(err error) error { return fmt.Errorf("election on lease %s/%s: %w", o.Namespace, o.Name, err) }
	if o.Name == "" || o.Duration < time.Second {
		return fail(errors.New("a name and a duration of at least a second are needed"))
	}
	// The Lease holds whole seconds, and the leader must not count on more than the others wait.
	o.Duration = o.Duration.Truncate(time.Second)
	if o.Identity == "" {
		host, _ := os.Hostname() // The suffix alone is unique.
		o.Identity = host + "_" + rand.Text()[:10]
	}
	clientset, err := interop.Clientset(c)
	if err != nil {
		return fail(err)
	}
	lock := &reportingLock{refused: make(chan error, 1), Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name},
		Client:     clientset.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: o.Identity},
	}}
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, Name: o.Name,
		LeaseDuration: o.Duration, RenewDeadline: o.Duration * 2 / 3, RetryPeriod: o.Duration * 2 / 15,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { won <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return fail(err)
	}

	// The election outlives ctx, so that nobody else leads while lead winds down.
	electing, stop := context.WithCancel(logr.NewContextWithSlogLogger(context.WithoutCancel(ctx), (*conn.Conn)(c).Logger()))
	done := make(chan struct{})
	go func() {
		defer close(done)
		elector.Run(electing)
	}()
	defer func() {
		stop()
		<-done
		if elector.IsLeader() {
			release(context.WithoutCancel(ctx), lock, o.Duration/3)
		}
	}()

	select {
	case <-ctx.Done():
		return nil
	case err := <-lock.refused:
		return fail(err)
	case term := <-won:
		leading, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(term, func() { cancel(ErrLost) })()
		err := lead(leading)
		if errors.Is(context.Cause(leading), ErrLost) {
			return fail(ErrLost)
		}
		return err
	}
}

// release lets the next candidate in at once. If it fails, the Lease expires.
// client-go's own release is not used, since it may delay the news that the Lease is lost.
func release(ctx context.Context, lock resourcelock.Interface, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if record, _, err := lock.Get(ctx); err == nil && record.HolderIdentity == lock.Identity() {
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		_ = lock.Update(ctx, *record)
	}
}

// reportingLock passes on the errors that trying again would not cure.
type reportingLock struct {
	resourcelock.Interface
	refused chan error
}

func (l *reportingLock) report(err error, final bool) error {
	if final || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || errors.Is(err, thole.ErrNotAllowed) {
		select {
		case l.refused <- err:
		default:
		}
	}
	return err
}

func (l *reportingLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	return record, raw, l.report(err, false)
}

func (l *reportingLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.Interface.Create(ctx, record)
	return l.report(err, apierrors.IsNotFound(err))
}

func (l *reportingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.report(l.Interface.Update(ctx, record), false)
}
