package gitops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/gitfetch"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
)

// Errors of [Git.Fetch] to test for with [errors.Is].
var (
	// ErrAccessDenied says that the git server did not accept the deploy key or the token.
	ErrAccessDenied = gitfetch.ErrRefused
	// ErrHostKey says that the git server is not among the known hosts, or shows another key.
	ErrHostKey = gitfetch.ErrHostKey
)

// Source is where a set's objects come from.
type Source interface {
	// Fetch returns the current revision. If its ID is have, its objects may be left out.
	// With an error, the ID says which revision could not be read, if that is known.
	Fetch(ctx context.Context, have string) (Revision, error)
	// String names the source in logs and in the status. It must hold no credentials.
	String() string
}

// Revision is one state of a source.
type Revision struct {
	// ID is never empty, and changes whenever the objects do.
	ID      string
	Objects []manifest.Object

	// release is set by [Chart].
	release *chartRelease
}

// Git is a [Source] in a git repository. The commit is never checked out: no file
// outside it can be read, no program is run, and its kustomizations fetch nothing.
type Git struct {
	// URL is https://, ssh://, user@host:path or file://.
	URL string
	// Ref is a branch, a tag or a commit; by default, the repository's default branch.
	Ref string
	// Path is a kustomization's folder, a folder of manifests or a file; by default, the top.
	Path string
	// Loader, if set, reads the files. It may bring a Decrypter and Variables.
	Loader *manifest.Loader

	// Token is called before each fetch over HTTPS. The user is the URL's, or else x-access-token.
	Token func(context.Context) (string, error)
	// HTTPClient may bring a private certificate authority or a proxy.
	HTTPClient *http.Client

	// Key is read before each fetch over SSH, and made if there is none.
	Key *DeployKey
	// KnownHosts names the files of host keys; by default, ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts.
	KnownHosts []string
}

// String returns the URL without credentials, and the ref and path.
func (g Git) String() string {
	text := gitfetch.Remote{URL: g.URL}.String()
	if g.Ref != "" {
		text += " ref " + g.Ref
	}
	if g.Path != "" {
		text += " path " + g.Path
	}
	return text
}

func (g Git) remote() gitfetch.Remote {
	remote := gitfetch.Remote{URL: g.URL, Token: g.Token, HTTPClient: g.HTTPClient, KnownHosts: g.KnownHosts}
	if g.Key != nil {
		remote.Key = g.Key.signer
	}
	return remote
}

// Fetch downloads the commit, without its history, unless it is have. A revision's ID is its commit's.
func (g Git) Fetch(ctx context.Context, have string) (Revision, error) {
	commit, err := g.remote().Fetch(ctx, g.Ref, have)
	if err != nil {
		return Revision{}, err
	}
	revision := Revision{ID: commit.ID}
	if commit.Files != nil {
		revision.Objects, err = read(ctx, g.Loader, commit.Files, g.Path)
	}
	return revision, errors.Join(err, commit.Close())
}

// Folder is a [Source] on disk. Nothing outside Dir is read, no program is run, and its kustomizations fetch nothing.
type Folder struct {
	// Dir may be a link that is pointed at a new folder for each revision.
	Dir string
	// Path, within Dir, is a kustomization's folder, a folder of manifests or a file; by default, Dir itself.
	Path string
	// Loader, if set, reads the files. It may bring a Decrypter and Variables.
	Loader *manifest.Loader
}

// String returns the path on disk.
func (f Folder) String() string { return filepath.Join(f.Dir, f.Path) }

// Fetch reads the folder. A revision's ID is a digest of its objects. A new one
// counts only when it has stood still for a moment, since files are not written at once.
func (f Folder) Fetch(ctx context.Context, have string) (Revision, error) {
	const pause, attempts = 200 * time.Millisecond, 25
	for range attempts {
		revision, err := f.read(ctx)
		if err != nil || revision.ID == have {
			return revision, err
		}
		have = revision.ID
		if err := conn.Sleep(ctx, pause); err != nil {
			return Revision{}, err
		}
	}
	return Revision{}, fmt.Errorf("%s keeps changing", f)
}

func (f Folder) read(ctx context.Context) (Revision, error) {
	root, err := os.OpenRoot(f.Dir)
	if err != nil {
		return Revision{}, err
	}
	defer root.Close()
	objects, err := read(ctx, f.Loader, root.FS(), f.Path)
	if err != nil {
		return Revision{}, fmt.Errorf("in %s: %w", f.Dir, err)
	}
	digest := sha256.New()
	for _, object := range objects {
		if err := json.NewEncoder(digest).Encode(object.Object); err != nil {
			return Revision{}, err
		}
	}
	// A file that is emptied, or that gets a comment, changes what may be pruned.
	for _, name := range manifest.EmptyInputs(objects) {
		fmt.Fprintln(digest, name)
	}
	return Revision{ID: hex.EncodeToString(digest.Sum(nil)[:20]), Objects: objects}, nil
}

func read(ctx context.Context, loader *manifest.Loader, files fs.FS, at string) ([]manifest.Object, error) {
	loader = cmp.Or(loader, new(manifest.Loader))
	at = cmp.Or(strings.TrimPrefix(path.Clean(filepath.ToSlash(at)), "/"), ".")
	if !fs.ValidPath(at) {
		return nil, fmt.Errorf("%s: %w", at, manifest.ErrOutside)
	}
	objects, err := loader.Load(ctx, manifest.FSPath{FS: files, Path: at})
	fault, ok := errors.AsType[*manifest.Error](err)
	if !ok || !errors.Is(fault, manifest.ErrKustomization) || fault.Source.Line != 0 {
		return objects, err
	}
	if dir := path.Dir(fault.Source.File); dir == at || fault.Source.File == at {
		return loader.Load(ctx, kustomize.Folder{Path: dir, FS: files, Decrypter: loader.Decrypter})
	}
	return nil, fmt.Errorf("%w: set the path to its folder, or list that in a kustomization at %s", err, at)
}
