package thole

import (
	"context"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Scale returns the wanted and actual replicas of anything that can be scaled.
func (r Resource[T]) Scale(ctx context.Context, name string) (*autoscalingv1.Scale, error) {
	return Subresource[autoscalingv1.Scale](r, "scale").Get(ctx, name)
}

// SetScale sets the wanted replicas of anything that can be scaled.
func (r Resource[T]) SetScale(ctx context.Context, name string, replicas int32, options ...Option) (*autoscalingv1.Scale, error) {
	patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
	return Subresource[autoscalingv1.Scale](r, "scale").Patch(ctx, name, types.MergePatchType, patch, options...)
}
