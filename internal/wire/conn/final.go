package conn

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Denied reports whether the user's rights or the namespace allow-list forbid the request.
func Denied(err error) bool {
	return apierrors.IsForbidden(err) || errors.Is(err, ErrNotAllowed)
}

// Refused reports whether the request is [Denied], is for something that does not exist, or is wrong in itself.
func Refused(err error) bool {
	return Denied(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) ||
		apierrors.IsMethodNotSupported(err) || apierrors.IsNotAcceptable(err)
}

// Final reports whether sending the request again is of no use until somebody changes something:
// it is [Refused], or the credentials or the server's certificate are not accepted.
func Final(err error) bool {
	return Refused(err) || apierrors.IsUnauthorized(err) || errors.Is(err, ErrUnauthorized) || errors.Is(err, ErrTLS)
}
