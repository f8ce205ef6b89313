// Fluxapply applies or compares manifests with fluxcd/pkg/ssa, at the
// concurrency that Flux's kustomize-controller has by default, and with no
// client-side rate limit. Like diff(1), it exits 1 for differences.
//
//	fluxapply apply|diff NAME FILE|FOLDER
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/normalize"
	"github.com/fluxcd/pkg/ssa/utils"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const concurrency = 4

var errDifferent = errors.New("there are differences")

func main() {
	err := errors.New("usage: fluxapply apply|diff NAME FILE|FOLDER")
	if len(os.Args) == 4 && (os.Args[1] == "apply" || os.Args[1] == "diff") {
		err = run(context.Background(), os.Args[1], os.Args[2], os.Args[3])
	}
	if errors.Is(err, errDifferent) {
		os.Exit(1)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
}

func run(ctx context.Context, action, name, path string) error {
	objects, err := read(path)
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	config.QPS = -1
	c, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	poller := polling.NewStatusPoller(c, c.RESTMapper(), polling.Options{})
	manager := ssa.NewResourceManager(c, poller, ssa.Owner{Field: "flux", Group: "bench.invalid"})
	manager.SetConcurrency(concurrency)
	manager.SetOwnerLabels(objects, name, "default")
	if action == "diff" {
		return diff(ctx, manager, objects)
	}
	changes, err := manager.ApplyAllStaged(ctx, objects, ssa.DefaultApplyOptions())
	if err != nil {
		return err
	}
	fmt.Println(changes)
	return nil
}

func read(path string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	err := filepath.WalkDir(path, func(file string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(file) != ".yaml" {
			return err
		}
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		found, err := utils.ReadObjects(bytes.NewReader(text))
		objects = append(objects, found...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return objects, normalize.UnstructuredList(objects)
}

func diff(ctx context.Context, manager *ssa.ResourceManager, objects []*unstructured.Unstructured) error {
	var different atomic.Bool
	var diffs errgroup.Group
	diffs.SetLimit(concurrency)
	for _, o := range objects {
		diffs.Go(func() error {
			change, _, _, err := manager.Diff(ctx, o, ssa.DefaultDiffOptions())
			if err == nil && change.Action != ssa.UnchangedAction {
				different.Store(true)
				fmt.Println(change)
			}
			return err
		})
	}
	if err := diffs.Wait(); err != nil || !different.Load() {
		return err
	}
	return errDifferent
}
