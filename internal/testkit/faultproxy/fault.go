package faultproxy

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Fault is something that goes wrong with a request. See [Proxy.Inject].
type Fault struct {
	// before runs before the server is asked, and after once its reply has
	// begun. An error ends the exchange: see exchange.finish.
	before, after func(*exchange) error
}

// Delay holds a request for d before the server sees it.
func Delay(d time.Duration) Fault {
	return Fault{before: func(x *exchange) error { return x.sleep(d) }}
}

// DelayReply lets a request take effect, and holds its reply for d.
func DelayReply(d time.Duration) Fault {
	return Fault{after: func(x *exchange) error { return x.sleep(d) }}
}

// DelayEvents makes each event of a watch, or piece of another reply, arrive d
// late. The delays do not add up.
func DelayEvents(d time.Duration) Fault {
	return Fault{before: func(x *exchange) error { x.lag += d; return nil }}
}

// Stall never answers, and the server never sees the request.
func Stall() Fault { return Fault{before: (*exchange).hang} }

// StallReply lets a request take effect and never answers.
func StallReply() Fault { return Fault{after: (*exchange).hang} }

// StallAfter passes n bytes of the reply's body, and then falls silent.
func StallAfter(n int64) Fault { return limit(n, (*exchange).hang) }

// Cut breaks a request off before the server sees it. Over HTTP/2 only its own
// stream is reset.
func Cut() Fault { return Fault{before: cut} }

// CutAfter passes n bytes of the reply's body, and then breaks it off.
func CutAfter(n int64) Fault { return limit(n, cut) }

// LoseReply lets a request take effect, and breaks it off instead of answering.
func LoseReply() Fault { return Fault{after: cut} }

// Reset resets the TCP connection of a request before the server sees it, which
// also breaks the other requests on that connection.
func Reset() Fault { return Fault{before: reset} }

// Refuse answers with a status code in the server's place. A retryAfter other
// than zero is sent as Retry-After, rounded up to whole seconds.
func Refuse(code int, retryAfter time.Duration) Fault {
	seconds := int((retryAfter + time.Second - 1) / time.Second)
	err := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", seconds, false)
	err.ErrStatus.Message = fmt.Sprintf("the fault proxy says %d %s", code, http.StatusText(code))
	return RefuseWith(err)
}

// RefuseWith answers with an API error in the server's place.
func RefuseWith(err *apierrors.StatusError) Fault {
	return Fault{before: func(*exchange) error { return err }}
}

// Expire answers as a server does that no longer has a resource version: a
// watch with the error event 410 Gone, and any other request with that status.
func Expire() Fault {
	return Fault{
		before: func(x *exchange) error {
			if Watches(*x.record) {
				return nil // The server's reply tells which encoding the event needs.
			}
			return &apierrors.StatusError{ErrStatus: expiredStatus()}
		},
		after: func(x *exchange) error { x.cancel(errExpired); return nil },
	}
}

// Before calls f before the server sees a request. The request waits for it.
func Before(f func(Request)) Fault { return Fault{before: calling(f)} }

// After calls f when the server has answered. The reply waits for it.
func After(f func(Request)) Fault { return Fault{after: calling(f)} }

func calling(f func(Request)) func(*exchange) error {
	return func(x *exchange) error { f(*x.record); return nil }
}

func limit(n int64, then func(*exchange) error) Fault {
	return Fault{before: func(x *exchange) error { x.budget, x.whenSpent = n, then; return nil }}
}

func cut(*exchange) error { return errCut }

func reset(x *exchange) error {
	x.conn.reset()
	return errCut
}

func expiredStatus() metav1.Status {
	return withTypeMeta(apierrors.NewResourceExpired("too old resource version, says the fault proxy").ErrStatus)
}

func withTypeMeta(status metav1.Status) metav1.Status {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	status.Code = cmp.Or(status.Code, http.StatusInternalServerError)
	return status
}
