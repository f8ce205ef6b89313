package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/thole-dev/thole/bench/internal/fleet"
)

const entryPath = "clusters/main"

// kustomization takes a name and a namespace.
const kustomization = `---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: %[1]s
  namespace: %[2]s
spec:
  interval: 10m
  path: ./apps/%[1]s
  prune: true
  targetNamespace: %[2]s
  sourceRef:
    kind: GitRepository
    name: flux-system
    namespace: flux-system
`

// overlay takes a name and a revision.
const overlay = `apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- app.yaml
images:
- name: registry.invalid/%s
  newTag: "1.%d"
`

func application(i int) (name, namespace string) {
	return fmt.Sprint("app-", i), fmt.Sprint("fleet-", i/fleet.PerNamespace)
}

func image(name string, revision int) string {
	return fmt.Sprintf("registry.invalid/%s:1.%d", name, revision)
}

// repository is the folder of a git repository, with a Kustomization and an overlay for each application.
type repository string

// create commits the applications, and returns the objects that they stand for.
func (r repository) create(ctx context.Context, apps int) (objects string, err error) {
	var entry, all strings.Builder
	for i := range apps {
		name, namespace := application(i)
		if i%fleet.PerNamespace == 0 {
			fmt.Fprintf(&entry, fleet.Namespace, namespace)
			fmt.Fprintf(&all, fleet.Namespace, namespace)
		}
		fmt.Fprintf(&entry, kustomization, name, namespace)
		fmt.Fprintf(&all, fleet.Application, name, namespace, image(name, 0))
		if err := errors.Join(
			r.write("apps/"+name+"/app.yaml", fmt.Sprintf(fleet.Application, name, namespace, "registry.invalid/"+name+":0")),
			r.write("apps/"+name+"/kustomization.yaml", fmt.Sprintf(overlay, name, 0)),
		); err != nil {
			return "", err
		}
	}
	return all.String(), errors.Join(r.write(entryPath+"/apps.yaml", entry.String()), r.git(ctx, "init"), r.commit(ctx), r.git(ctx, "gc"))
}

// change commits a new image for one application.
func (r repository) change(ctx context.Context, name string, revision int) error {
	return errors.Join(r.write("apps/"+name+"/kustomization.yaml", fmt.Sprintf(overlay, name, revision)), r.commit(ctx))
}

func (r repository) write(name, text string) error {
	name = filepath.Join(string(r), name)
	return errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600))
}

func (r repository) commit(ctx context.Context) error {
	return errors.Join(r.git(ctx, "add", "."), r.git(ctx, "commit", "-m", "Change"))
}

func (r repository) git(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "git", append([]string{"-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"}, args...)...)
	cmd.Dir, cmd.Env = string(r), []string{"HOME=" + string(r), "PATH=" + os.Getenv("PATH")}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("git %s: %w\n%s", args[0], err, out)
	}
	return nil
}
