// Package election runs a function in only one of several processes, which compete for a Lease.
package election

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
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
	// OnError, if set, hears of the failed requests that are tried again, in place of the client's logger.
	OnError func(error)
	// OnCall, if set, hears of a [Call] by the time that the Lease is next renewed. It must not block.
	OnCall func()
}

func (o Options) fail(err error) error {
	return fmt.Errorf("election on lease %s/%s: %w", o.Namespace, o.Name, err)
}

func (o Options) withDefaults(c *thole.Client) Options {
	o.Namespace = cmp.Or(o.Namespace, c.Namespace())
	// The Lease holds whole seconds, and the leader must not count on more than the others wait.
	o.Duration = cmp.Or(o.Duration, 15*time.Second).Truncate(time.Second)
	return o
}

// Run waits until it holds the Lease and then returns what lead returns. Lead's
// context ends with ctx, or when the Lease is lost, which gives [ErrLost].
// The Lease is renewed until lead has returned, and then released.
// If ctx ends before the election is won, Run returns nil. If the Lease may not
// be read or written, it returns that error rather than wait for ever.
func Run(ctx context.Context, c *thole.Client, o Options, lead func(context.Context) error) error {
	o = o.withDefaults(c)
	if o.Name == "" || o.Duration < time.Second {
		return o.fail(errors.New("a name and a duration of at least a second are needed"))
	}
	if o.Identity == "" {
		host, _ := os.Hostname() // The suffix alone is unique.
		o.Identity = host + "_" + rand.Text()[:10]
	}
	clientset, err := interop.Clientset(c)
	if err != nil {
		return o.fail(err)
	}
	lock := &reportingLock{options: o, refused: make(chan error, 1), Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name},
		Client:     &callListener{LeaseInterface: clientset.CoordinationV1().Leases(o.Namespace), onCall: o.OnCall},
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
		return o.fail(err)
	}

	log := logr.Discard()
	if o.OnError == nil {
		log = logr.FromSlogHandler((*conn.Conn)(c).Logger().Handler())
	}
	// The election outlives ctx, so that nobody else leads while lead winds down.
	electing, stop := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), log))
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
		return o.fail(err)
	case term := <-won:
		lock.leading.Store(true)
		return o.during(ctx, term, lead)
	}
}

// during calls lead with a context that ends with ctx, or when the term as leader does.
func (o Options) during(ctx, term context.Context, lead func(context.Context) error) error {
	if term.Err() != nil {
		return o.fail(ErrLost)
	}
	leading, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(term, func() { cancel(ErrLost) })()
	err := lead(leading)
	if errors.Is(context.Cause(leading), ErrLost) {
		return o.fail(ErrLost)
	}
	return err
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

// reportingLock tells of failed requests. Those that trying again would not cure go to refused.
type reportingLock struct {
	resourcelock.Interface
	options Options
	refused chan error
	leading atomic.Bool // then nobody reads refused
}

func (l *reportingLock) report(err error, final bool) error {
	if final = final || conn.Denied(err) || apierrors.IsInvalid(err); final {
		select {
		case l.refused <- err:
		default:
		}
	}
	expected := apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || errors.Is(err, context.Canceled)
	if err != nil && !expected && l.options.OnError != nil && (!final || l.leading.Load()) {
		l.options.OnError(l.options.fail(err))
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
