package podio

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/backoff"
	"github.com/thole-dev/thole/internal/wire/conn"
)

var (
	// ErrNoPod says that the target has no pod that could serve the call.
	ErrNoPod = errors.New("no pod")
	// ErrSimulated says that the pod is on a simulated node, such as the sandbox's.
	ErrSimulated = errors.New("the pod is on a simulated node, which runs no containers: logs, exec and port-forward need a real one")
	// ErrConnectionLost says that the connection to a pod ended before its work did.
	ErrConnectionLost = errors.New("connection lost")
)

// An ExitError says that a command ran and exited with a code other than 0.
type ExitError struct {
	Code int
}

func (e *ExitError) Error() string { return fmt.Sprintf("command exited with code %d", e.Code) }

// explain replaces the server's failure to reach a node with ErrSimulated if
// there is nothing to reach.
func explain(ctx context.Context, c *thole.Client, pod *corev1.Pod, err error) error {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || status.Status().Code < 500 || pod.Spec.NodeName == "" {
		return err
	}
	node, nodeErr := thole.ForGVK[metav1.PartialObjectMetadata](c, corev1.SchemeGroupVersion.WithKind("Node")).Get(ctx, pod.Spec.NodeName)
	if nodeErr == nil && node.Annotations["kwok.x-k8s.io/node"] == "fake" {
		return ErrSimulated
	}
	return err
}

// hopeless reports whether trying again would give the same error. A pod that is being
// replaced answers 404, and a container that has not started answers 400: both can end by themselves.
func hopeless(err error) bool {
	return conn.Final(err) && !apierrors.IsNotFound(err) && !apierrors.IsBadRequest(err) || errors.Is(err, ErrSimulated)
}

var retryBackoff = backoff.Policy{First: 50 * time.Millisecond, Max: 5 * time.Second}

// pause waits for d to pass or for wake, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
