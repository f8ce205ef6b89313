package apps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
)

// bootstrap is the name, and the usual namespace, of the source that Flux makes for the repository itself.
const bootstrap = "flux-system"

func referenced(r spec.Reference, namespace string) ID {
	return ID{r.Kind, cmp.Or(r.Namespace, namespace), r.Name}
}

// fluxSystem returns the repository's address and ref as Flux's own source has them.
func (x *expanding) fluxSystem() (Remote, bool) {
	var git spec.GitRepository
	d := x.declaredAlready(ID{kindGit, bootstrap, bootstrap})
	if d == nil || decodeDeclared(d, &git) != nil {
		return Remote{}, false
	}
	return gitRemote(&git), true
}

// sourceFiles returns the files of a GitRepository, an OCIRepository or an ExternalArtifact. The trail has the sources that are made of it.
func (x *expanding) sourceFiles(ctx context.Context, id ID, trail ...ID) (fs.FS, error) {
	if slices.Contains(trail, id) {
		return nil, fmt.Errorf("a cycle: %s is made of itself", id)
	}
	if id.Name == bootstrap && id.Kind != kindArtifact && x.declaredAlready(id) == nil {
		return files.Ignore(x.checkout, ""), nil
	}
	d, err := x.declaration(ctx, id)
	if err != nil {
		return nil, err
	}
	switch trail = append(slices.Clip(trail), id); id.Kind {
	case kindGit:
		return x.gitFiles(ctx, d, trail)
	case kindOCI:
		return x.ociFiles(ctx, d)
	}
	return x.generatedFiles(ctx, d, trail)
}

// gitRemote takes the first of the refs in the order in which Flux prefers them.
func gitRemote(git *spec.GitRepository) Remote {
	switch ref := git.Ref; {
	case ref.Commit != "" || ref.Name != "":
		return Remote{URL: git.URL, Ref: cmp.Or(ref.Commit, ref.Name)}
	case ref.Semver != "":
		return Remote{URL: git.URL, Semver: ref.Semver}
	case ref.Tag != "":
		return Remote{URL: git.URL, Ref: "refs/tags/" + ref.Tag}
	case ref.Branch != "":
		return Remote{URL: git.URL, Ref: "refs/heads/" + ref.Branch}
	}
	return Remote{URL: git.URL}
}

func (x *expanding) gitFiles(ctx context.Context, d *declaration, trail []ID) (fs.FS, error) {
	var git spec.GitRepository
	fault := decodeDeclared(d, &git)
	remote := gitRemote(&git)
	fetched := remote
	if fetched.Ref == "" && fetched.Semver == "" {
		fetched.Ref = "refs/heads/master"
	}
	artifact, err := x.fluxArtifact(ctx, d, remote, fetched, fault, func(r *Remote) error {
		return cmp.Or(d.fault(git.CheckFetch(git.Network)), x.addCredentials(ctx, d, r, git.SecretRef))
	})
	if err != nil {
		return nil, err
	}
	x.Suspended = x.Suspended || git.Suspend
	fsys := artifact.Files
	if len(git.SparseCheckout) > 0 {
		fsys = files.Filter(fsys, func(name string) (bool, error) {
			return !slices.ContainsFunc(git.SparseCheckout, func(dir string) bool {
				_, within := files.Within(path.Clean(dir), name)
				return within
			}), nil
		})
	}
	if len(git.Include) > 0 {
		union := files.Union{{FS: fsys, From: ".", At: "."}}
		for _, include := range git.Include {
			from, fromErr := files.Join(".", include.FromPath)
			at, atErr := files.Join(".", cmp.Or(include.ToPath, include.Repository.Name))
			other, err := x.sourceFiles(ctx, ID{kindGit, d.Namespace, include.Repository.Name}, trail...)
			if err = cmp.Or(fromErr, atErr, err); err == nil {
				_, err = fs.Stat(other, from)
			}
			if err != nil {
				return nil, d.fault(err)
			}
			union = append(union, files.Mount{FS: other, From: from, At: at})
		}
		fsys = union
	}
	return files.Ignore(fsys, git.Ignore), nil
}

func ociRemote(oci *spec.OCIRepository, kind RemoteKind) Remote {
	r := Remote{Kind: kind, URL: oci.URL, MediaType: oci.LayerSelector.MediaType, Insecure: oci.Insecure}
	if ref := oci.Ref; ref.Digest == "" && ref.Semver != "" {
		r.Semver, r.Filter = ref.Semver, ref.SemverFilter
	} else {
		r.Ref = cmp.Or(ref.Digest, ref.Tag, "latest")
	}
	return r
}

func (x *expanding) ociArtifact(ctx context.Context, d *declaration, kind RemoteKind) (Artifact, *spec.OCIRepository, error) {
	var oci spec.OCIRepository
	fault := decodeDeclared(d, &oci)
	x.Suspended = x.Suspended || oci.Suspend
	remote := ociRemote(&oci, kind)
	artifact, err := x.fluxArtifact(ctx, d, remote, remote, fault, func(r *Remote) error {
		return cmp.Or(d.fault(oci.CheckFetch(oci.Network)), x.addCredentials(ctx, d, r, oci.SecretRef, oci.CertSecretRef))
	})
	return artifact, &oci, err
}

func (x *expanding) ociFiles(ctx context.Context, d *declaration) (fs.FS, error) {
	artifact, oci, err := x.ociArtifact(ctx, d, RemoteOCI)
	if err != nil {
		return nil, err
	}
	return files.Ignore(artifact.Files, oci.Ignore), nil
}

// fluxArtifact returns a declared source from wherever it is. The fault is that of its declaration, and prepare adds what a fetch needs.
func (x *expanding) fluxArtifact(ctx context.Context, d *declaration, declared, fetched Remote, fault error, prepare func(*Remote) error) (Artifact, error) {
	for _, p := range x.app.limits {
		if err := p.checkSource(declared.URL); err != nil {
			return Artifact{}, err
		}
	}
	if d.Name == bootstrap && d.Namespace == bootstrap && d.Kind != kindHelmRepo {
		return x.itself(), fault
	}
	if artifact, ok := x.atHand(declared); ok || declared.URL == "" {
		return artifact, fault
	}
	if err := x.offline(fetched, fault); err != nil {
		return Artifact{}, err
	}
	fetched.Restricted = d.restricted
	if err := prepare(&fetched); err != nil {
		return Artifact{}, err
	}
	return x.fetch(ctx, fetched)
}

// addCredentials reads Secrets in the source's own namespace. A preview tries without those that it does not have.
func (x *expanding) addCredentials(ctx context.Context, d *declaration, r *Remote, secrets ...spec.LocalReference) error {
	for _, secret := range secrets {
		if secret.Name == "" {
			continue
		}
		data, err := x.data(ctx, ID{kindSecret, d.Namespace, secret.Name}, d.account)
		if err != nil && !errors.Is(err, ErrNotExpanded) {
			return d.fault(err)
		}
		if r.Credentials == nil && len(data) > 0 {
			r.Credentials = map[string][]byte{}
		}
		maps.Copy(r.Credentials, data)
	}
	return nil
}

// generatedFiles returns an artifact of an ArtifactGenerator. Nothing is copied: each operation becomes a view of its source.
func (x *expanding) generatedFiles(ctx context.Context, d *declaration, trail []ID) (fs.FS, error) {
	var generator spec.ArtifactGenerator
	if err := decodeDeclared(d, &generator); err != nil {
		return nil, err
	}
	aliases, opened := map[string]ID{}, map[string]fs.FS{}
	for _, source := range generator.Sources {
		aliases[source.Alias] = referenced(source.Reference, d.Namespace)
	}
	var union files.Union
	for _, operation := range generator.Artifacts[0].Copy {
		alias, _, _ := strings.Cut(operation.From[1:], "/")
		id, known := aliases[alias]
		if !known {
			return nil, d.fault(fmt.Errorf("no source has the alias %q", alias))
		}
		var err error
		if opened[alias] == nil {
			if opened[alias], err = x.sourceFiles(ctx, id, trail...); err != nil {
				return nil, err
			}
		}
		mount, err := mountOf(operation, opened[alias], union)
		if err != nil {
			return nil, d.fault(fmt.Errorf("copy from %s: %w", operation.From, err))
		}
		union = append(union, mount)
	}
	return union, nil
}
