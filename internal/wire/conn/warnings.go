package conn

import (
	"context"
	"net/http"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// Warning is a remark by the server or the client; thole.Warning documents it.
type Warning struct {
	Text                  string
	Kind, Namespace, Name string
}

// Warn passes a remark of the client's own to the caller.
func (c *Conn) Warn(text string) { c.warn(Warning{Text: text}) }

// WarnAbout passes a remark about the object of a request to the caller.
func (c *Conn) WarnAbout(r Request, text string) {
	c.warn(Warning{Text: text, Kind: r.Kind.Kind, Namespace: r.Namespace, Name: r.Name})
}

func (c *Conn) warn(w Warning) {
	if c.settings.Warn != nil {
		c.settings.Warn(w)
		return
	}
	c.Logger().Warn(w.Text, "kind", w.Kind, "namespace", w.Namespace, "name", w.Name)
}

// warningCode is the one that Kubernetes uses; others come from caches on the way.
const warningCode = 299

func (c *Conn) passWarnings(r Request, header http.Header) {
	warnings, _ := utilnet.ParseWarningHeaders(header["Warning"])
	for _, w := range warnings {
		switch {
		case w.Code != warningCode || w.Text == "":
		case r.Warn != nil:
			r.Warn(w.Text)
		default:
			c.WarnAbout(r, w.Text)
		}
	}
}

type warningHandler struct{ conn *Conn }

func (h warningHandler) HandleWarningHeaderWithContext(_ context.Context, code int, _, text string) {
	if code == warningCode && text != "" {
		h.conn.Warn(text)
	}
}
