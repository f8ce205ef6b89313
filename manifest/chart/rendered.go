package chart

import (
	"context"

	"github.com/thole-dev/thole/manifest"
)

// ReadRendered reads what Helm has rendered for a namespace, such as the manifest of a release, and accepts
// what [Chart.Render] accepts. The name stands for the text in errors and as the objects' source.
func ReadRendered(ctx context.Context, name, text, namespace string) ([]manifest.Object, error) {
	r := &rendering{job: job{Namespace: namespace}}
	objects, err := r.read([]*output{{templateFile: templateFile{source: manifest.Source{File: name}}, text: text}})
	if err == nil {
		err = r.collect(objects)
	}
	if err != nil {
		return nil, err
	}
	return manifest.Loader{}.Load(ctx, &r.outcome)
}
