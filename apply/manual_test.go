package apply_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit/exampletest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestExampleRun(t *testing.T) {
	example := exampletest.New(t, ExampleRun)
	t.Parallel()
	example.Finishes(sandboxtest.Kubeconfig(t), `\Aconfigmap/settings in \S+ created \njob.batch/migrate in \S+ created \n\z`)
}

func TestExampleNewPlan(t *testing.T) {
	example := exampletest.New(t, ExampleNewPlan)
	t.Parallel()
	files := fstest.MapFS{"settings.yaml": {Data: []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: red}}")}}
	if err := os.CopyFS(filepath.Join(example.Dir, "deploy"), files); err != nil {
		t.Fatal(err)
	}
	example.Finishes(sandboxtest.Kubeconfig(t), `\n\+ +colour: red\n`)
	if _, err := thole.For[corev1.ConfigMap](sandboxtest.Client(t)).Get(t.Context(), "settings"); err != nil {
		t.Errorf("the plan was not run: %v", err)
	}
}

func TestExampleReadPlan(t *testing.T) {
	example := exampletest.New(t, ExampleReadPlan)
	t.Parallel()
	example.Finishes(sandboxtest.Kubeconfig(t), `\A1 deployed\n\z`)
}
