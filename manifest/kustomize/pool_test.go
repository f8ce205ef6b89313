package kustomize_test

import (
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest/kustomize"
)

// With a schema that gives the list a key, the patch adds an item. Without one, it replaces the list.
func TestABuildLeavesNothingToTheNextInItsProcess(t *testing.T) {
	t.Parallel()
	const widget = "apiVersion: test.invalid/v1\nkind: Widget\nmetadata: {name: w}\nparts: "
	const schema = `{"definitions": {"Widget": {"type": "object", "x-kubernetes-group-version-kind": [{"group": "test.invalid", "version": "v1", "kind": "Widget"}],
		"properties": {"parts": {"type": "array", "items": {"type": "object"}, "x-kubernetes-patch-merge-key": "name", "x-kubernetes-patch-strategy": "merge"}}}}}`
	ctx, stop := kustomize.KeepProcesses(t.Context())
	defer stop()
	for _, more := range []string{"", "openapi: {path: schema.json}", ""} {
		objects, err := kustomize.BuildFS(ctx, fstest.MapFS{
			"kustomization.yaml": {Data: []byte("resources: [widget.yaml]\npatches: [{path: patch.yaml}]\n" + more)},
			"widget.yaml":        {Data: []byte(widget + "[{name: a}]")},
			"patch.yaml":         {Data: []byte(widget + "[{name: b}]")},
			"schema.json":        {Data: []byte(schema)},
		}, ".")
		testkit.Check(t, err)
		parts, _ := objects[0].Object["parts"].([]any)
		testkit.Equal(t, "merged, with "+more, len(parts) == 2, more != "")
	}
}
