package apps

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// entry reads the entry path. If that declares an application for itself, as a bootstrapped repository does,
// it is then built as that application says.
func (x *expanding) entry(ctx context.Context) ([]manifest.Object, error) {
	at := string(x.app.spec)
	if !fs.ValidPath(at) {
		return nil, manifest.ErrOutside
	}
	keys := x.ownKeys()
	keys.mayMakeUp = true // The keys may be named by a declaration that has yet to be read.
	objects, err := x.plainEntry(ctx, at, keys)
	if err != nil {
		return nil, err
	}
	x.own, x.lenient = map[ID]*declaration{}, installsLenientFlux(objects)
	for _, o := range objects {
		if kind, declared := declaredKindOf(o.GroupVersionKind()); declared && !kind.isApplication {
			for _, d := range x.declarationsIn(o) {
				x.own[d.ID] = d
			}
		}
	}
	i := slices.IndexFunc(objects, func(o manifest.Object) bool { return x.declaresEntry(o, at) })
	switch {
	case i < 0 && keys.madeUp.Load() && !x.preview():
		return x.plainEntry(ctx, at, x.ownKeys())
	case i < 0:
		return objects, x.settle(keys, nil)
	}
	x.standIns = keys.madeUp.Load()
	for _, d := range x.dataIn(objects) {
		x.own[d.ID] = d
	}
	if x.app, err = x.child(x.Application, objects[i]); err != nil {
		return nil, err
	}
	x.Empty, x.charts, x.standIns, x.Suspended = nil, nil, false, x.app.Suspend || x.app.Manual
	own := x.app
	x.addOption(func(o *apply.Options) {
		o.Prune, o.Wait, o.Timeout = o.Prune && own.Prune, o.Wait || own.Wait, cmp.Or(own.Timeout, o.Timeout)
		if own.Force {
			o.RecreateIf = func(*unstructured.Unstructured) apply.Recreate { return apply.RecreateOnChange }
		}
	})
	// The entry is applied with the caller's rights. That is no more than was asked for only where it creates the account itself, as Flux's bootstrap does.
	createsAccount := slices.ContainsFunc(objects, func(o manifest.Object) bool {
		return objectID(o) == apply.ID{Kind: builtin.ServiceAccount.Kind, Namespace: own.Account.Namespace, Name: own.Account.Name}
	})
	const where = " in the declaration of the entry path itself"
	if err := cmp.Or(spec.Refuse("spec.serviceAccountName"+where, own.Account.Name != "" && !createsAccount),
		spec.Refuse("spec.healthChecks"+where, len(own.HealthChecks)+len(own.WaitFor) > 0), spec.Refuse("spec.dependsOn"+where, len(own.DependsOn) > 0)); err != nil {
		return nil, placed(own.Source, err)
	}
	return x.objects(ctx)
}

func (x *expanding) plainEntry(ctx context.Context, at string, keys *keyRing) ([]manifest.Object, error) {
	fsys := files.Ignore(x.checkout, "")
	about, err := fs.Stat(fsys, at)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the repository has no such file or folder: %w", fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	loader := manifest.Loader{Decrypter: keys}
	if !about.IsDir() {
		return x.loadAll(ctx, loader, at, []any{manifest.FSPath{FS: fsys, Path: at}})
	}
	if at, err = folderIn(fsys, "the entry", at); err != nil {
		return nil, err
	}
	if file, err := kustomizationIn(fsys, at); err != nil {
		return nil, err
	} else if file != "" {
		return x.loadAll(ctx, loader, at, []any{build{fsys: fsys, dir: at, file: file, anyFile: true, keys: keys, charts: x.helmCharts(), remotes: x.remoteBases("")}})
	}
	if _, err := fs.Stat(fsys, path.Join(at, "Chart.yaml")); err == nil {
		return x.entryChart(ctx, fsys, at)
	}
	manifests, bases, err := scan(fsys, at, ".yaml", ".yml", ".json")
	if err != nil {
		return nil, err
	}
	var inputs []any
	for _, name := range manifests {
		if relative, _ := files.Within(at, name); !strings.Contains("/"+relative, "/.") && !isOtherJSON(fsys, name) {
			inputs = append(inputs, manifest.FSPath{FS: fsys, Path: name})
		}
	}
	for _, dir := range bases {
		file, err := kustomizationIn(fsys, dir)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, build{fsys: fsys, dir: dir, file: file, anyFile: true, keys: keys, charts: x.helmCharts(), remotes: x.remoteBases("")})
	}
	return x.loadAll(ctx, loader, at, inputs)
}

// isOtherJSON reports whether a file is JSON that names no apiVersion. Flux reads no JSON, so its folders may hold any.
func isOtherJSON(fsys fs.FS, name string) bool {
	if path.Ext(name) != ".json" {
		return false
	}
	text, err := files.Read(fsys, name)
	return err == nil && !bytes.Contains(text, []byte("apiVersion"))
}

// loadAll notes a path that gives no objects as empty.
func (x *expanding) loadAll(ctx context.Context, loader manifest.Loader, at string, inputs []any) ([]manifest.Object, error) {
	objects, err := loader.Load(ctx, inputs...)
	if err == nil && len(objects) == 0 {
		x.Empty = append(x.Empty, at)
	}
	return objects, err
}

// declaresEntry reports whether the object is an application of the repository itself, with the entry's path.
func (x *expanding) declaresEntry(o manifest.Object, at string) bool {
	if !isDeclaration(o) {
		return false
	}
	text := func(keys ...string) string { return nested.Text(o.Object, keys...) }
	var dir string
	var remote Remote
	switch o.GetKind() {
	case KindKustomization:
		dir = text("spec", "path")
	case KindApplication:
		dir, remote = text("spec", "source", "path"), argoRemote(text("spec", "source", "repoURL"), text("spec", "source", "targetRevision"))
	default:
		return false
	}
	if dir, _ = files.Join(".", dir); dir != at {
		return false
	}
	if o.GetKind() == KindKustomization {
		source := referenced(spec.Reference{Kind: text("spec", "sourceRef", "kind"), Namespace: text("spec", "sourceRef", "namespace"), Name: text("spec", "sourceRef", "name")}, x.idOf(o).Namespace)
		var git spec.GitRepository
		d := x.own[source]
		if source.Name == bootstrap && source.Kind != kindArtifact && (d == nil || source.Namespace == bootstrap) {
			return true
		} else if d == nil || d.Kind != kindGit || decodeDeclared(d, &git) != nil {
			return false
		}
		remote = gitRemote(&git)
	}
	return x.isItself(remote)
}
