// Package refusal reads what the API server says when it refuses a request.
package refusal

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/internal/wire/conn"
)

// Bare drops the request from an error that will be reported under its object's name.
func Bare(err error) error {
	if wrapped, ok := err.(*conn.Error); ok { //nolint:errorlint // Only the outermost layer may go.
		return wrapped.Err
	}
	return err
}

// Of returns the server's answer. Its code is 0 if the error is not one.
func Of(err error) metav1.Status {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return metav1.Status{}
	}
	return refusal.Status()
}

// Causes returns the server's complaints about single fields.
func Causes(err error) []metav1.StatusCause {
	if details := Of(err).Details; details != nil {
		return details.Causes
	}
	return nil
}

// Says reports whether the server's message has any of the phrases.
func Says(err error, phrases ...string) bool {
	message := Of(err).Message
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// WebhookDown reports whether the server could not reach an admission or conversion webhook.
func WebhookDown(err error) bool {
	return Of(err).Code >= 500 && Says(err, "failed calling webhook", "conversion webhook for")
}

// Fatal tells an error that would meet every request from one that concerns an object or a kind.
func Fatal(err error) bool {
	return err != nil && !errors.Is(err, conn.ErrNotAllowed) && (Of(err).Code == 0 || errors.Is(err, conn.ErrUnauthorized))
}

var quotaRefusal = regexp.MustCompile(`exceeded quota: \S+, requested: (\S+), used: (\S+), limited: (\S+)`)

// Quota reads a refusal by a quota, which names only the resources that ran out. For other errors it returns nil.
func Quota(err error) (requested, used, limited map[string]resource.Quantity) {
	m := quotaRefusal.FindStringSubmatch(Of(err).Message)
	if m == nil {
		return nil, nil, nil
	}
	parse := func(text string) map[string]resource.Quantity {
		figures := map[string]resource.Quantity{}
		for pair := range strings.SplitSeq(text, ",") {
			name, amount, _ := strings.Cut(pair, "=")
			figures[name], _ = resource.ParseQuantity(amount) // The server printed it.
		}
		return figures
	}
	return parse(m[1]), parse(m[2]), parse(m[3])
}
