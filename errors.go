package thole

import (
	"errors"

	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

// Errors to test for with [errors.Is]. The server's own refusals answer
// apimachinery's IsNotFound, IsConflict and their kin.
var (
	// ErrNoConfig means that there is neither a kubeconfig nor a pod's account.
	ErrNoConfig = errors.New("no cluster is configured")
	// ErrUnreachable means that the connection failed, broke or went silent.
	ErrUnreachable = conn.ErrUnreachable
	// ErrTLS means that the server's certificate is not trusted, or ours is not.
	ErrTLS = conn.ErrTLS
	// ErrUnauthorized means that credentials are missing, wrong or expired.
	ErrUnauthorized = conn.ErrUnauthorized
	// ErrNotAllowed means that [Config.AllowNamespaces] kept a request from being sent.
	ErrNotAllowed = conn.ErrNotAllowed
	// ErrUnknownKind means that the server does not serve a kind.
	ErrUnknownKind = discovery.ErrUnknownKind
	// ErrNoVersion means that a handle names no version, and none that is served is known to fit its struct.
	ErrNoVersion = errors.New("no served version is known to fit")
)

// Error is a failed request, for [errors.As]. Its fields are Verb, Kind,
// Namespace, Name and Subresource, all strings, and the cause Err.
type Error = conn.Error
