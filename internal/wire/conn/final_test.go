package conn_test

import (
	"context"
	"fmt"
	"io"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/conn"
)

func TestWhichErrorsAreFinal(t *testing.T) {
	status := func(code int) error {
		return apierrors.NewGenericServerResponse(code, "PUT", schema.GroupResource{}, "", "", 0, false)
	}
	for want, errs := range map[[3]bool][]error{
		{true, true, true}:   {status(403), conn.ErrNotAllowed},
		{false, true, true}:  {status(400), status(404), status(405), status(406), status(422)},
		{false, false, true}: {status(401), conn.ErrUnauthorized, conn.ErrTLS},
		{}:                   {status(409), status(410), status(429), status(500), status(503), conn.ErrUnreachable, io.ErrUnexpectedEOF, context.Canceled},
	} {
		for _, err := range errs {
			err = fmt.Errorf("wrapped: %w", err)
			if got := [3]bool{conn.Denied(err), conn.Refused(err), conn.Final(err)}; got != want {
				t.Errorf("%v: denied, refused and final are %v, want %v", err, got, want)
			}
		}
	}
}
