package gitfetch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"
	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/format/config"
	"github.com/go-git/go-git/v5/plumbing/storer"
	"github.com/go-git/go-git/v5/plumbing/transport"
	"github.com/go-git/go-git/v5/storage/filesystem"
	"github.com/go-git/go-git/v5/storage/filesystem/dotgit"
)

// openLocal reads a repository on this machine in place. It does without go-git's PlainOpen,
// which refuses every extension, and does not find the objects that a clone borrows.
func openLocal(endpoint *transport.Endpoint, ref, have string) (*Commit, error) {
	if endpoint.Host != "" && endpoint.Host != "localhost" {
		return nil, errors.New("a file URL has three slashes and an absolute path, as in file:///srv/shop.git")
	}
	own, common, err := gitFolders(endpoint.Path)
	if err != nil {
		return nil, err
	}
	if err := checkFormat(filepath.Join(common, "config")); err != nil {
		return nil, err
	}
	all, err := localRefs(own, common)
	if err != nil {
		return nil, err
	}
	id, err := all.resolve(ref)
	if err != nil {
		return nil, err
	}
	if have != "" && strings.HasPrefix(have, id) {
		return &Commit{ID: have}, nil
	}
	objects := &localObjects{cache: cache.NewObjectLRU(cacheSize)}
	if err := objects.add(filepath.Join(common, "objects")); err != nil {
		return nil, err
	}
	commit, err := readCommit(objects, id)
	if err != nil {
		return nil, err
	}
	if commit.ID == have {
		commit.Files = nil
	} else if head, err := os.ReadFile(filepath.Join(own, "HEAD")); err == nil {
		_, commit.DefaultBranch, _ = strings.Cut(strings.TrimSpace(string(head)), "ref: refs/heads/")
	}
	return commit, nil
}

// gitFolders returns the folder with a working tree's HEAD, and the one with the rest of its
// repository. They differ for a linked worktree. Path may also be a bare repository.
func gitFolders(path string) (own, common string, err error) {
	own = path
	dotGit := filepath.Join(path, ".git")
	if info, err := os.Stat(dotGit); err == nil && info.IsDir() {
		own = dotGit
	} else if err == nil {
		if own, err = readPointer(dotGit, "gitdir: "); err != nil {
			return "", "", err
		}
	}
	if _, err := os.Stat(filepath.Join(own, "HEAD")); err != nil {
		return "", "", fmt.Errorf("there is no git repository: %w", err)
	}
	pointer := filepath.Join(own, "commondir")
	if _, err := os.Stat(pointer); errors.Is(err, fs.ErrNotExist) {
		return own, own, nil
	}
	common, err = readPointer(pointer, "")
	return own, common, err
}

// readPointer returns the folder that a file names after prefix.
func readPointer(file, prefix string) (string, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	folder, err := realPath(filepath.Dir(file), strings.TrimPrefix(strings.TrimRight(string(text), "\r\n"), prefix))
	if err != nil {
		return "", fmt.Errorf("%s names a folder that cannot be read: %w", file, err)
	}
	return folder, nil
}

// realPath does not use filepath.Join, which would drop ".." before the links in base are resolved.
func realPath(base, path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = base + string(filepath.Separator) + path
	}
	return filepath.EvalSymlinks(path)
}

// checkFormat refuses the extensions that change, or may change, how references and objects are read.
func checkFormat(file string) error {
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	settings := config.New()
	if err := config.NewDecoder(bytes.NewReader(text)).Decode(settings); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	switch version := settings.Section("core").Option("repositoryformatversion"); version {
	case "", "0":
		return nil // Git reads no extension that matters here.
	case "1":
	default:
		return fmt.Errorf("the repository's format version %s is not supported", version)
	}
	for _, extension := range settings.Section("extensions").Options {
		switch name := strings.ToLower(extension.Key); {
		case slices.Contains([]string{"noop", "noop-v1", "worktreeconfig", "relativeworktrees", "partialclone", "preciousobjects"}, name):
		case name == "objectformat" && extension.Value == "sha1", name == "refstorage" && extension.Value == "files":
		default:
			return fmt.Errorf("the repository has extensions.%s = %s, which is not supported", extension.Key, extension.Value)
		}
	}
	return nil
}

func localRefs(own, common string) (refs, error) {
	store := filesystem.NewStorage(unlocked{dotgit.NewRepositoryFilesystem(osfs.New(own), osfs.New(common))}, nil)
	references, err := store.IterReferences()
	if err != nil {
		return nil, err
	}
	all := refs{}
	return all, references.ForEach(func(reference *plumbing.Reference) error {
		// HEAD may name a branch that has no commit yet.
		if target, err := storer.ResolveReference(store, reference.Name()); err == nil {
			all[reference.Name().String()] = target.Hash()
		}
		return nil
	})
}

// unlocked hides the file that git has beside a reference while it changes that. go-git would read it as a reference too.
type unlocked struct{ billy.Filesystem }

func (u unlocked) ReadDir(path string) ([]fs.FileInfo, error) {
	files, err := u.Filesystem.ReadDir(path)
	return slices.DeleteFunc(files, func(file fs.FileInfo) bool { return strings.HasSuffix(file.Name(), ".lock") }), err
}
