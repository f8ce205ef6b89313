package podio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
)

const (
	maxIdleTunnels = 8
	idleTunnelTime = time.Minute
	// maxTunnelUses bounds what a runtime keeps of a tunnel's closed streams.
	maxTunnelUses = 1000
)

// ForwardOptions adjusts a [Forwarder]. The zero value works.
type ForwardOptions struct {
	// Patience is how long a new connection waits for a pod that runs and can
	// be reached. The default is one minute.
	Patience time.Duration
	// OnPod is called with the name of the pod that new connections go to: at
	// first and on each change. The name is empty while there is none.
	OnPod func(name string)
	// OnError is called when one connection of a [Listener] fails, perhaps from
	// several goroutines at once. The others go on.
	OnError func(error)
}

// A Forwarder connects to the ports of a target through the API server. It
// stays with one pod until that is deleted or another is fitter, and then sends
// new connections to the other. Open connections stay where they are.
//
// Its methods are safe for concurrent use.
type Forwarder struct {
	set     *podSet
	opts    ForwardOptions
	life    context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	pod     *corev1.Pod
	changed chan struct{} // closed and replaced when pod is
	idle    []*tunnel
}

// Forward returns a Forwarder for the target, whose pods need not exist yet.
// The object that the target names is read once, now. The Forwarder works until
// ctx ends or it is closed, and must be closed either way.
func Forward(ctx context.Context, c *thole.Client, target Target, opts ForwardOptions) (*Forwarder, error) {
	set, err := resolve(ctx, c, target)
	if err != nil {
		return nil, err
	}
	opts.Patience = cmp.Or(opts.Patience, time.Minute)
	f := &Forwarder{set: set, opts: opts, changed: make(chan struct{})}
	f.life, f.end = context.WithCancelCause(ctx)
	synced := make(chan struct{})
	f.workers.Go(func() { f.track(synced) })
	select {
	case <-synced:
		return f, nil
	case <-f.life.Done():
		_ = f.Close()
		return nil, context.Cause(f.life)
	}
}

// Close ends all listeners and connections, and waits for them.
func (f *Forwarder) Close() error {
	f.mu.Lock()
	f.end(net.ErrClosed)
	f.mu.Unlock()
	f.workers.Wait()
	return nil
}

// Wait blocks until the Forwarder stops working, and returns why: the cause of
// its context, [net.ErrClosed], or the failure to keep track of the pods.
func (f *Forwarder) Wait() error {
	<-f.life.Done()
	return context.Cause(f.life)
}

// spawn runs the functions as workers, unless the Forwarder has ended.
func (f *Forwarder) spawn(work ...func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Err() != nil {
		return context.Cause(f.life)
	}
	for _, w := range work {
		f.workers.Go(w)
	}
	return nil
}

func (f *Forwarder) track(synced chan struct{}) {
	pods := map[types.UID]*corev1.Pod{}
	var chosen *corev1.Pod
	loaded := false
	for event, err := range f.set.watch(f.life) {
		switch {
		case err != nil:
			f.end(err)
			return
		case event.Type == live.Removed:
			delete(pods, event.Object.UID)
		case event.Type != live.Synced:
			pods[event.Object.UID] = event.Object
		}
		if !loaded && event.Type != live.Synced {
			continue
		}
		if next := keepOrMove(chosen, pods); !loaded || uidOf(next) != uidOf(chosen) {
			chosen = next
			f.moveTo(next)
		}
		if !loaded {
			loaded = true
			close(synced)
		}
	}
}

// keepOrMove returns the pod for new connections, or nil. A terminating pod is
// none: its program may already have stopped listening.
func keepOrMove(current *corev1.Pod, pods map[types.UID]*corev1.Pod) *corev1.Pod {
	best := fittest(slices.Collect(maps.Values(pods)))
	if best == nil || fitnessOf(best) < running {
		return nil
	}
	if now := pods[uidOf(current)]; now != nil && fitnessOf(now) == fitnessOf(best) {
		return now
	}
	return best
}

func uidOf(pod *corev1.Pod) types.UID {
	if pod == nil {
		return ""
	}
	return pod.UID
}

func (f *Forwarder) moveTo(pod *corev1.Pod) {
	f.mu.Lock()
	idle := f.idle
	f.pod, f.idle = pod, nil
	close(f.changed)
	f.changed = make(chan struct{})
	f.mu.Unlock()
	for _, t := range idle {
		t.expiry.Stop()
		t.retire()
	}
	if f.opts.OnPod != nil {
		name := ""
		if pod != nil {
			name = pod.Name
		}
		f.opts.OnPod(name)
	}
}

func (f *Forwarder) current() (*corev1.Pod, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pod, f.changed
}

// portOf returns the number in pod of a port of the target.
func (f *Forwarder) portOf(pod *corev1.Pod, port string) (int, error) {
	if f.set.service != nil {
		mapped, err := servicePort(f.set.service, port)
		if err != nil {
			return 0, err
		}
		port = mapped.TargetPort.String()
	}
	return podPort(pod, port)
}

// DialContext connects to a port of the target. It fits http.Transport's field
// of that name: address is HOST:PORT, where HOST is ignored and PORT is a number
// or a port's name.
//
// That nothing listens on the port shows only in the first Read. A connection
// whose tunnel breaks fails with [ErrConnectionLost], never with io.EOF.
func (f *Forwarder) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return nil, fmt.Errorf("forward to %s: Kubernetes forwards only TCP, not %s", f.set.target, network)
	}
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	c, err := f.dial(ctx, port)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (f *Forwarder) dial(ctx context.Context, port string) (c *podConn, err error) {
	err = f.withPod(ctx, port, func(ctx context.Context, pod *corev1.Pod, number int) (err error) {
		for c == nil {
			t := f.takeIdle(pod)
			if t == nil {
				break
			}
			// A tunnel may have died unnoticed, or be clogged. Soon a new one is the quicker way.
			quick, cancel := context.WithTimeout(ctx, time.Second+2*t.handshake)
			c, _ = t.connect(quick, number)
			cancel()
		}
		if c == nil {
			t, err := f.newTunnel(ctx, pod)
			if err != nil {
				return err
			}
			if c, err = t.connect(ctx, number); err != nil {
				return err
			}
		}
		return f.spawn(func() {
			// This also frees the tunnel's reader, if it waits for someone to take a frame.
			defer context.AfterFunc(f.life, func() { _ = c.Close() })()
			c.transmit(f.putIdle)
		})
	})
	if err != nil && c != nil {
		_ = c.Close()
	}
	return c, err
}

var errImpatient = errors.New("gave up waiting")

// withPod calls try on the current pod until it succeeds, cannot, or has taken too long.
func (f *Forwarder) withPod(parent context.Context, port string, try func(context.Context, *corev1.Pod, int) error) error {
	ctx, cancel := context.WithTimeoutCause(parent, f.opts.Patience, errImpatient)
	defer cancel()
	defer context.AfterFunc(f.life, cancel)()
	var last error
	for failures := 0; f.life.Err() == nil && ctx.Err() == nil; failures++ {
		pod, changed := f.current()
		if pod == nil {
			last = f.set.errNoPod("is running")
			pause(ctx, f.opts.Patience, changed)
			continue
		}
		number, err := f.portOf(pod, port)
		if err != nil {
			return err
		}
		attempt, stop := context.WithTimeout(ctx, f.opts.Patience/4) // one that stalls leaves time for others
		err = try(attempt, pod, number)
		if stop(); err == nil {
			return nil
		}
		if last = fmt.Errorf("forward to pod %s: %w", pod.Name, err); hopeless(err) {
			return last
		}
		pause(ctx, retryBackoff.Step(failures), changed)
	}
	return cmp.Or(context.Cause(f.life), context.Cause(parent), last, context.Cause(ctx))
}

func (f *Forwarder) newTunnel(ctx context.Context, pod *corev1.Pod) (*tunnel, error) {
	t, err := openTunnel(ctx, f.set.client, pod)
	if err != nil {
		return nil, err
	}
	err = f.spawn(t.receive, t.keepAlive, func() {
		select {
		case <-t.closed:
		case <-f.life.Done():
			t.close()
		}
	})
	if err != nil {
		t.close()
	}
	return t, err
}

func (f *Forwarder) takeIdle(pod *corev1.Pod) *tunnel {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.idle) > 0 && uidOf(f.pod) == pod.UID {
		t := f.idle[len(f.idle)-1]
		f.idle = f.idle[:len(f.idle)-1]
		if t.expiry.Stop() {
			return t
		}
	}
	return nil
}

func (f *Forwarder) putIdle(t *tunnel) {
	f.mu.Lock()
	keep := uidOf(f.pod) == t.pod.UID && t.uses < maxTunnelUses
	if keep {
		t.expiry = time.AfterFunc(idleTunnelTime, t.retire)
		f.idle = append(f.idle, t)
		if keep = len(f.idle) <= maxIdleTunnels; !keep {
			t, f.idle = f.idle[0], f.idle[1:]
		}
	}
	f.mu.Unlock()
	if !keep {
		t.retire()
	}
}
