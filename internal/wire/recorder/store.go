// Package recorder writes Events, with no rights but to create and to patch them.
package recorder

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
)

const (
	maxMessage = 1024
	// raceTries bounds a write that keeps losing to other processes with the same event.
	raceTries = 16
)

// Event has the fields of thole.Event, which documents them.
type Event struct {
	Object  corev1.ObjectReference
	Warning bool
	Reason  string
	Message string
}

// Store writes an event at once, with no rate limit. A repeat raises the count of the stored Event.
func Store(ctx context.Context, c *conn.Conn, event Event) error {
	_, err := store(ctx, c, build(c, event), nil)
	return err
}

func build(c *conn.Conn, event Event) *corev1.Event {
	source, now := c.FieldManager(), metav1.Now()
	e := &corev1.Event{
		InvolvedObject: event.Object, Type: corev1.EventTypeNormal, Reason: event.Reason, Message: cut(event.Message),
		Source: corev1.EventSource{Component: source}, ReportingController: source,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if event.Warning {
		e.Type = corev1.EventTypeWarning
	}
	e.Namespace, e.Name = cmp.Or(event.Object.Namespace, metav1.NamespaceDefault), nameOf(e, e.Message)
	return e
}

func cut(message string) string {
	return strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")
}

// nameOf is the same in every process, so that a repeat finds the Event that is there.
func nameOf(e *corev1.Event, topic string) string {
	ref := e.InvolvedObject
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{ref.Kind, ref.Name, string(ref.UID), ref.FieldPath, e.Source.Component, e.Type, e.Reason, topic}))
	if name := fmt.Sprintf("%s.%x", ref.Name, sum[:8]); len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	return fmt.Sprintf("%x", sum[:8])
}

func request(verb conn.Verb, e *corev1.Event) conn.Request {
	return conn.Request{Verb: verb, Kind: builtin.V1(builtin.Event), Namespace: e.Namespace, Name: e.Name}
}

// tally is the part of a stored Event that a repeat changes. It is both a reply and a merge patch.
type tally struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Count         int32       `json:"count,omitempty"`
	Message       string      `json:"message,omitempty"`
	LastTimestamp metav1.Time `json:"lastTimestamp,omitzero"`
}

// store adds e's count to the Event of its name. Last is that Event as it was last seen, or nil.
func store(ctx context.Context, c *conn.Conn, e *corev1.Event, last *tally) (stored *tally, err error) {
	for range raceTries {
		if last == nil {
			if stored, err = send(ctx, c, request(conn.Create, e), e); !apierrors.IsAlreadyExists(err) {
				return stored, err
			}
			// An empty patch tells the count without the right to get.
			last, err = send(ctx, c, request(conn.Patch, e), tally{})
		}
		if last != nil {
			stored, err = send(ctx, c, request(conn.Patch, e), tally{last.Metadata, last.Count + e.Count, e.Message, e.LastTimestamp})
		}
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			break
		}
		last = nil // Another process has counted too, or the Event has expired.
	}
	return stored, err
}

func send(ctx context.Context, c *conn.Conn, req conn.Request, body any) (_ *tally, err error) {
	if req.Verb == conn.Patch {
		req.ContentType = string(types.MergePatchType)
	}
	if req.Body, err = json.Marshal(body); err != nil {
		return nil, req.Failed(err)
	}
	reply, err := c.Do(ctx, req)
	if err != nil {
		return nil, err
	}
	return codec.Decode[tally](reply.ContentType, reply.Body, req.Kind.GroupVersionKind())
}
