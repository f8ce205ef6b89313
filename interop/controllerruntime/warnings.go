package controllerruntime

import (
	"context"
	"net/http"
	"net/url"

	"github.com/go-logr/logr"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole/internal/wire/conn"
)

const warningCode, warningAgent = 299, "-"

// warningsTo gives the server's warnings to the handler that client-go would choose.
func warningsTo(config *rest.Config, server *url.URL) func(conn.Warning) {
	return func(w conn.Warning) {
		ctx := logr.NewContext(context.Background(), logger)
		switch {
		case config.WarningHandlerWithContext != nil:
			config.WarningHandlerWithContext.HandleWarningHeaderWithContext(ctx, warningCode, warningAgent, w.Text)
		case config.WarningHandler != nil:
			config.WarningHandler.HandleWarningHeader(warningCode, warningAgent, w.Text)
		default:
			// Client-go hides its default handler, and calls it only for a reply that it reads itself.
			request := rest.NewRequestWithClient(server, "", rest.ClientContentConfig{}, &http.Client{Transport: warningReply(w.Text)})
			if body, err := request.Verb(http.MethodGet).Stream(ctx); err == nil {
				body.Close()
			}
		}
	}
}

// warningReply answers any request with this warning, and sends nothing.
type warningReply string

func (text warningReply) RoundTrip(request *http.Request) (*http.Response, error) {
	header, err := utilnet.NewWarningHeader(warningCode, warningAgent, string(text))
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Warning": {header}}, Body: http.NoBody, Request: request}, nil
}
