package apply

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// Spans hold no error's text, which may quote an object.

func (r *run) span(ctx context.Context, name string) (context.Context, trace.Span) {
	return r.api.conn.Tracer().Start(ctx, name) //nolint:spancheck // The caller ends it.
}

func (r *run) endRunSpan(span trace.Span, result *Result, err error) {
	defer span.End()
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(attribute.Bool("thole.dry_run", r.dry()))
	if r.set != nil {
		span.SetAttributes(attribute.String("thole.set", r.set.String()))
	}
	if result != nil {
		counts := map[Action]int{}
		for i := range result.Changes {
			counts[result.Changes[i].Action]++
		}
		for action, n := range counts {
			span.SetAttributes(attribute.Int("thole.objects."+string(action), n))
		}
	}
	if err != nil {
		span.SetStatus(codes.Error, "")
	}
}

func (r *run) objectSpan(ctx context.Context, name string, id ID) (context.Context, trace.Span) {
	ctx, span := r.span(ctx, name)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("k8s.kind", id.GroupKind().String()),
			attribute.String("k8s.namespace.name", id.Namespace), attribute.String("k8s.object.name", id.Name))
	}
	return ctx, span
}

func endObjectSpan(span trace.Span, outcome *Change) {
	span.SetAttributes(attribute.String("thole.action", string(outcome.Action)))
	if outcome.Err != nil {
		status, _ := refusalOf(outcome.Err)
		span.SetStatus(codes.Error, string(status.Reason))
	}
	span.End()
}
