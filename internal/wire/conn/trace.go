package conn

import (
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// traced makes a span of each request, up to its reply's headers. Bodies,
// queries and the server's messages stay out, since they can hold secrets.
type traced struct {
	conn *Conn
	next http.RoundTripper
}

func (t *traced) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *traced) RoundTrip(req *http.Request) (*http.Response, error) {
	name := req.Method + " " + req.URL.Path
	attributes := []attribute.KeyValue{
		attribute.String("http.request.method", req.Method),
		attribute.String("server.address", req.URL.Hostname()),
		attribute.String("url.path", req.URL.Path),
	}
	if r, ok := t.conn.parse(req); ok {
		name = strings.TrimSuffix(string(r.Verb)+" "+r.Kind.GroupResource().String()+"/"+r.Subresource, "/")
		attributes = append(attributes, attribute.String("k8s.namespace.name", r.Namespace), attribute.String("k8s.object.name", r.Name))
	}
	ctx, span := t.conn.tracer.Start(req.Context(), name, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attributes...))
	defer span.End()
	req = req.Clone(ctx)
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(req.Header))
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
		return nil, err
	}
	span.SetAttributes(attribute.Int("http.response.status_code", resp.StatusCode))
	if resp.StatusCode >= http.StatusBadRequest {
		span.SetStatus(codes.Error, http.StatusText(resp.StatusCode))
	}
	return resp, nil
}
