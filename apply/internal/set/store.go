package set

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// Store reaches one set's record.
type Store struct {
	Conn *conn.Conn
	Ref  Ref
}

// Address is that of the record.
func (s Store) Address() object.Address {
	return object.Address{ID: s.Ref.Record(), Kind: builtin.V1(builtin.ConfigMap)}
}

func (s Store) request(verb conn.Verb) conn.Request { return s.Address().Request(verb) }

// Permit returns the allow-list's verdict on writing the record.
func (s Store) Permit() error { return s.Conn.Permit(s.request(conn.Update)) }

func (s Store) exchange(ctx context.Context, req conn.Request) (*Record, error) {
	resp, err := s.Conn.Do(ctx, req)
	if err != nil {
		return nil, err
	}
	var stored corev1.ConfigMap
	if err := json.Unmarshal(resp.Body, &stored); err != nil {
		return nil, err
	}
	return Decode(s.Ref, &stored)
}

// Read returns the record, or a new one if none is stored.
func (s Store) Read(ctx context.Context) (*Record, error) {
	r, err := s.exchange(ctx, s.request(conn.Get))
	if apierrors.IsNotFound(err) {
		return New(s.Ref), nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the record of set %s: %w", s.Ref, err)
	}
	return r, nil
}

// write stores the record if nobody has since it was read, and reports as raced if somebody has.
func (s Store) write(ctx context.Context, r *Record) (stored *Record, raced bool, err error) {
	req := s.request(conn.Update)
	if !r.Exists() {
		req.Verb, req.Name = conn.Create, ""
	}
	// The repeat of a write that did arrive counts as raced, and the caller then reads what is there.
	req.Repeatable = true
	if req.Body, err = json.Marshal(r.Encode()); err != nil {
		return nil, false, err
	}
	stored, err = s.exchange(ctx, req)
	if err != nil {
		raced = apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || r.Exists() && apierrors.IsNotFound(err)
		return nil, raced, fmt.Errorf("writing the record of set %s: %w", s.Ref, err)
	}
	return stored, false, nil
}

// Modify changes the parts of the record that need no lease. Change reports whether to write.
func (s Store) Modify(ctx context.Context, change func(*Record) bool) error {
	_, err := s.Update(ctx, change)
	return err
}

// Update is Modify, and returns the record as it then is.
func (s Store) Update(ctx context.Context, change func(*Record) bool) (*Record, error) {
	for {
		r, err := s.Read(ctx)
		if err != nil || !change(r) {
			return r, err
		}
		if stored, raced, err := s.write(ctx, r); !raced {
			return stored, err
		}
	}
}

func (s Store) remove(ctx context.Context, r *Record) error {
	req := s.request(conn.Delete)
	req.Repeatable = true
	req.Body, _ = json.Marshal(metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &r.stored.UID}}) // always encodes
	if _, err := s.Conn.Do(ctx, req); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting the record of set %s: %w", s.Ref, err)
	}
	return nil
}
