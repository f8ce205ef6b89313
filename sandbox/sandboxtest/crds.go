package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/thole-dev/thole/sandbox"
)

func installCRDs(c *sandbox.Cluster, path string) error {
	var crds []*unstructured.Unstructured
	err := filepath.WalkDir(path, func(file string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(file)) {
			return err
		}
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		for decoder := yaml.NewYAMLOrJSONDecoder(f, 4096); ; {
			var u unstructured.Unstructured
			if err := decoder.Decode(&u.Object); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return fmt.Errorf("%s: %w", file, err)
			}
			if u.GetKind() == "CustomResourceDefinition" {
				crds = append(crds, &u)
			}
		}
	})
	if err != nil {
		return err
	}
	if len(crds) == 0 {
		return errors.New("there is no CustomResourceDefinition")
	}
	ctx, cancel := context.WithTimeout(context.Background(), setUpTimeout)
	defer cancel()
	client, closeIdle, err := dial(c)
	if err != nil {
		return err
	}
	defer closeIdle()
	r := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	for _, crd := range crds {
		if _, err := r.Apply(ctx, crd.GetName(), crd, metav1.ApplyOptions{FieldManager: "sandboxtest", Force: true}); err != nil {
			return err
		}
	}
	for _, crd := range crds {
		err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			live, err := r.Get(ctx, crd.GetName(), metav1.GetOptions{})
			if err != nil {
				return false, err
			}
			conditions, _, _ := unstructured.NestedFieldNoCopy(live.Object, "status", "conditions")
			list, _ := conditions.([]any)
			return slices.ContainsFunc(list, func(c any) bool {
				condition, _ := c.(map[string]any)
				return condition["type"] == "Established" && condition["status"] == "True"
			}), nil
		})
		if err != nil {
			return fmt.Errorf("%s is not established: %w", crd.GetName(), err)
		}
	}
	return nil
}
