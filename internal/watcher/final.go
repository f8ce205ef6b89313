package watcher

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/internal/conn"
)

// Final says whether err will stay until somebody changes rights, kinds or the
// query. Once a query has worked, refused credentials or certificates are taken
// for a rotation in progress.
func Final(err error, hasWorked bool) bool {
	switch {
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err), errors.Is(err, conn.ErrNotAllowed),
		apierrors.IsBadRequest(err), apierrors.IsInvalid(err), apierrors.IsMethodNotSupported(err), apierrors.IsNotAcceptable(err):
		return true
	case apierrors.IsUnauthorized(err), errors.Is(err, conn.ErrUnauthorized), errors.Is(err, conn.ErrTLS):
		return !hasWorked
	}
	return false
}
