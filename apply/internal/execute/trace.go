package execute

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/refusal"
)

func (x *Executor) span(ctx context.Context, name string) (context.Context, trace.Span) {
	return x.API.Conn.Tracer().Start(ctx, name) //nolint:spancheck // The caller ends it.
}

// traced runs the work on one object under a span. Spans hold no error's text, which may quote an object.
func (x *Executor) traced(ctx context.Context, name string, t *task, work func(context.Context) plan.Outcome) plan.Outcome {
	ctx, span := x.span(ctx, name)
	defer span.End()
	outcome := work(ctx)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("k8s.kind", t.ID.GroupKind().String()), attribute.String("k8s.namespace.name", t.ID.Namespace),
			attribute.String("k8s.object.name", t.ID.Name), attribute.String("thole.action", string(outcome.Action)))
	}
	if outcome.Err != nil {
		span.SetStatus(codes.Error, string(refusal.Of(outcome.Err).Reason))
	}
	return outcome
}
