package thole

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Event is something that happened to an object, as kubectl describe shows it.
type Event struct {
	// Object is what it happened to; see [ReferenceTo].
	Object corev1.ObjectReference
	// Warning marks trouble.
	Warning bool
	// Reason is one word for programs, such as "Synced".
	Reason string
	// Message is for people. It is cut at 1,024 bytes.
	Message string
}

const maxEventMessage = 1024

// RecordEvent stores an event in its object's namespace ("default" if it has
// none), from the client's field manager. Repeats of an event raise its count,
// also across processes.
func (c *Client) RecordEvent(ctx context.Context, event Event) error {
	ref, source, now := event.Object, c.link().FieldManager(), metav1.Now()
	stored := &corev1.Event{
		InvolvedObject: ref, Type: corev1.EventTypeNormal, Reason: event.Reason,
		Message: strings.ToValidUTF8(event.Message[:min(len(event.Message), maxEventMessage)], ""),
		Source:  corev1.EventSource{Component: source}, ReportingController: source,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if event.Warning {
		stored.Type = corev1.EventTypeWarning
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{ref.Kind, ref.Name, string(ref.UID), ref.FieldPath, source, stored.Type, stored.Reason, stored.Message}))
	if stored.Name = fmt.Sprintf("%s.%x", ref.Name, sum[:8]); len(validation.IsDNS1123Subdomain(stored.Name)) > 0 {
		stored.Name = fmt.Sprintf("%x", sum[:8])
	}
	events := For[corev1.Event](c).In(cmp.Or(ref.Namespace, metav1.NamespaceDefault))
	_, err := events.Create(ctx, stored)
	if apierrors.IsAlreadyExists(err) {
		_, err = events.Modify(ctx, stored.Name, func(e *corev1.Event) error {
			e.Count++
			e.LastTimestamp = now
			return nil
		})
	}
	return err
}
