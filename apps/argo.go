package apps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/manifest"
)

// argoFinalizer makes Argo CD delete an application's objects with it.
const argoFinalizer = "resources-finalizer.argocd.argoproj.io"

func (a *Application) readApplication(finalizers []string) error {
	var s spec.Application
	err := decode(a.spec, &s)
	policy := s.SyncPolicy
	has := func(options ...string) bool {
		return slices.ContainsFunc(options, func(option string) bool { return slices.Contains(policy.SyncOptions, option) })
	}
	if a.Manual = policy.Automated == nil || policy.Automated.Enabled != nil && !*policy.Automated.Enabled; !a.Manual {
		a.Prune, a.SelfHeal = policy.Automated.Prune && !has("Prune=false", "Prune=confirm"), policy.Automated.SelfHeal
	}
	a.DeleteOnRemoval = !has("Delete=false", "Delete=confirm") &&
		slices.ContainsFunc(finalizers, func(name string) bool { return strings.HasPrefix(name, argoFinalizer) })
	a.Force, a.TargetNamespace = has("Force=true"), s.Destination.Namespace
	if a.CreateNamespace = has("CreateNamespace=true") && a.TargetNamespace != ""; a.CreateNamespace {
		a.NamespaceLabels, a.NamespaceAnnotations = policy.ManagedNamespaceMetadata.Labels, policy.ManagedNamespaceMetadata.Annotations
	}
	return err
}

// argoSource is one source of an Argo CD application, as it is rendered.
type argoSource struct {
	*expanding
	spec.ArgoSource
	// at is its path in the declaration.
	at  string
	of  *spec.Application
	got Artifact
	dir string
	// failed is set by a variable that has no value here.
	failed error
}

func (x *expanding) argoApplication(ctx context.Context) ([]manifest.Object, error) {
	var s spec.Application
	if err := cmp.Or(decode(x.app.spec, &s), x.addArgoIgnores(s.IgnoreDifferences)); err != nil {
		return nil, err
	}
	p, err := x.findProject(ctx, s.Project)
	if err != nil {
		return nil, err
	}
	x.project, err = p, p.checkTarget(x.app)
	sources, paths := s.AllSources()
	for _, source := range sources {
		for _, p := range append(slices.Clip(x.app.limits), p) {
			err = cmp.Or(err, p.checkSource(source.RepoURL))
		}
	}
	if err != nil {
		return nil, err
	}
	var objects []manifest.Object
	var notAtHand error
	var plain [][]byte // what the sources that are no charts give
	for i, source := range sources {
		if source.Ref != "" && source.Path == "" && source.Chart == "" {
			continue
		}
		one := &argoSource{expanding: x, ArgoSource: *source, at: paths[i], of: &s}
		charts := len(x.charts)
		more, err := one.read(ctx)
		for i := 0; i < len(more) && len(x.charts) == charts && len(sources) > 1; i++ {
			text, _ := json.Marshal(more[i].Object) // It was read from JSON.
			plain = append(plain, text)
		}
		// The sources after one that is not at hand may have faults, and files that a commit changes.
		if err = cmp.Or(one.failed, err); errors.Is(err, ErrNotExpanded) && !errors.Is(err, errPending) {
			notAtHand = cmp.Or(notAtHand, err)
		} else if err != nil {
			return nil, err
		}
		objects = append(objects, more...)
	}
	if notAtHand != nil {
		return nil, notAtHand
	}
	if len(x.charts) > 0 && plain != nil {
		x.charts = append(x.charts, digest(plain...))
	}
	if err := cmp.Or(x.setNamespace(ctx, objects, s.Destination.Namespace), x.checkObjects(ctx, p, objects)); err != nil {
		return nil, err
	}
	if x.Empty = nil; len(objects) == 0 && (s.SyncPolicy.Automated == nil || !s.SyncPolicy.Automated.AllowEmpty) {
		x.Empty = []string{cmp.Or(sources[0].Path, sources[0].Chart, ".")}
	}
	x.keepRevisions(s.RevisionHistoryLimit, 1) // Hooks and charts need the newest.
	return lastOfEach(objects), nil
}

// lastOfEach keeps the last of the objects with one identity, as Argo CD does. That is how one source overrides another.
func lastOfEach(objects []manifest.Object) []manifest.Object {
	last := map[apply.ID]manifest.Object{}
	for _, o := range objects {
		last[objectID(o)] = o
	}
	return slices.DeleteFunc(objects, func(o manifest.Object) bool {
		return o.GetName() != "" && last[objectID(o)].Unstructured != o.Unstructured && o.GetAnnotations()[helmHook] == ""
	})
}

func objectID(o manifest.Object) apply.ID {
	id := apply.ID{Group: o.GroupVersionKind().Group, Kind: o.GetKind(), Name: o.GetName()}
	if builtin.V1(id.GroupKind()).Namespaced {
		id.Namespace = o.GetNamespace()
	}
	return id
}

func (s *argoSource) read(ctx context.Context) (objects []manifest.Object, err error) {
	if s.Chart != "" {
		return s.helm(ctx)
	}
	if s.got, err = s.argoArtifact(ctx, argoRemote(s.RepoURL, s.TargetRevision), s.of.Project); err != nil {
		return nil, err
	}
	if s.dir, err = folderIn(s.got.Files, s.at+".path", s.Path); err != nil {
		return nil, err
	}
	if s.dir == "." && strings.HasPrefix(s.RepoURL, "oci://") {
		s.dir = chartFolder(s.got.Files)
	}
	if err := s.readOverrides(); err != nil {
		return nil, err
	}
	file, err := kustomizationIn(s.got.Files, s.dir)
	_, noChart := fs.Stat(s.got.Files, path.Join(s.dir, "Chart.yaml"))
	asDirectory := s.Directory != nil
	switch {
	case err != nil:
		return nil, err
	case s.Kustomize != nil && file == "":
		return nil, fmt.Errorf("%s.kustomize is set, but %s has no kustomization", s.at, s.dir)
	case s.Helm != nil, !asDirectory && file == "" && noChart == nil:
		return s.helm(ctx)
	case !asDirectory && file != "":
		return s.kustomize(ctx, file)
	}
	return s.directory(ctx)
}

// readOverrides merges the files in which Argo CD's image updater, among others, keeps a source's settings.
func (s *argoSource) readOverrides() error {
	for _, base := range []string{".argocd-source.yaml", ".argocd-source-" + s.app.Name + ".yaml"} {
		file := path.Join(s.dir, base)
		text, err := files.Read(s.got.Files, file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		patch, err := yaml.YAMLToJSON(text)
		if err == nil && string(patch) == "null" {
			continue
		}
		var merged spec.ArgoSource
		current, _ := json.Marshal(s.ArgoSource) // It was read from JSON.
		if err == nil {
			current, err = jsonpatch.MergePatch(current, patch)
		}
		if err == nil {
			err = cmp.Or(spec.Decode(current, "", &merged), merged.Check(s.at))
		}
		if err != nil {
			return placed(manifest.Source{File: file}, err)
		}
		s.Helm, s.Kustomize, s.Directory = merged.Helm, merged.Kustomize, merged.Directory
	}
	return nil
}

// expand replaces the variables that Argo CD gives a build. Any other is empty, as it is there.
func (s *argoSource) expand(text string) string {
	return os.Expand(text, func(name string) string {
		if length, ok := map[string]int{"ARGOCD_APP_REVISION": 100, "ARGOCD_APP_REVISION_SHORT": 7, "ARGOCD_APP_REVISION_SHORT_8": 8}[name]; ok {
			if s.Reads.Revision = true; s.got.Revision == "" {
				s.failed = notExpandedf("%s uses $%s, and its source is not a commit", s.at, name)
			}
			return s.got.Revision[:min(length, len(s.got.Revision))]
		}
		return map[string]string{
			"$": "$", "ARGOCD_APP_NAME": s.app.Name, "ARGOCD_APP_NAMESPACE": s.of.Destination.Namespace, "ARGOCD_APP_PROJECT_NAME": cmp.Or(s.of.Project, "default"),
			"ARGOCD_APP_SOURCE_REPO_URL": s.RepoURL, "ARGOCD_APP_SOURCE_PATH": s.Path, "ARGOCD_APP_SOURCE_TARGET_REVISION": s.TargetRevision,
		}[name]
	})
}

func (s *argoSource) directory(ctx context.Context) ([]manifest.Object, error) {
	options := cmp.Or(s.Directory, &spec.ArgoDirectory{})
	var inputs []any
	err := fs.WalkDir(s.got.Files, s.dir, func(name string, entry fs.DirEntry, err error) error {
		relative, _ := files.Within(s.dir, name)
		switch extension := path.Ext(name); {
		case err != nil || name == s.dir:
			return err
		case entry.IsDir() && !options.Recurse:
			return fs.SkipDir
		case entry.IsDir(), !slices.Contains([]string{".yaml", ".yml", ".json", ".jsonnet"}, extension),
			options.Exclude != "" && wildcard(options.Exclude, relative), options.Include != "" && !wildcard(options.Include, relative):
			return nil
		case extension == ".jsonnet":
			return placed(manifest.Source{File: name}, &UnsupportedError{Field: "Jsonnet"})
		}
		text, err := files.Read(s.got.Files, name)
		if err == nil && !strings.Contains(string(text), "+argocd:skip-file-rendering") && !isOtherYAML(name, text) {
			inputs = append(inputs, manifest.FSPath{FS: s.got.Files, Path: name})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	keys := s.ownKeys()
	objects, err := manifest.Loader{Decrypter: keys}.Load(ctx, inputs...)
	return objects, s.settle(keys, err)
}

// isOtherYAML reports whether Argo CD would pass over a file as no manifest. Unlike there, one that cannot be parsed and
// mentions a kind is an error: to leave it out would prune its objects.
func isOtherYAML(name string, text []byte) bool {
	var fields map[string]any
	if path.Ext(name) == ".json" || strings.Contains(string(text), "apiVersion:") && strings.Contains(string(text), "kind:") && strings.Contains(string(text), "metadata:") {
		return false
	}
	if err := yaml.Unmarshal(text, &fields); err != nil {
		return !strings.Contains(string(text), "kind") && !strings.Contains(string(text), "apiVersion")
	}
	return len(fields) > 0 && fields["kind"] == nil && fields["metadata"] == nil
}
