package apps

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/thole-dev/thole/internal/wire/gitfetch"
)

// Checkout is a repository on disk, with the folders that stand for other sources. It need not be under git. It must be closed.
type Checkout struct {
	dir     string
	root    *os.Root
	sources map[string]*os.Root
	// git is nil without a git repository, and noGit says why.
	git   *gitfetch.Checkout
	noGit error

	mu      sync.Mutex
	commits map[string]Artifact
}

// OpenCheckout opens a repository's root. Sources maps the URLs of other sources to folders.
func OpenCheckout(dir string, sources map[string]string) (*Checkout, error) {
	c := &Checkout{sources: map[string]*os.Root{}, commits: map[string]Artifact{}}
	var err error
	if c.root, err = openReal(dir); err != nil {
		return nil, err
	}
	for address, folder := range sources {
		root, err := openReal(folder)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.sources[address] = root
	}
	c.dir = c.root.Name()
	if c.git, err = gitfetch.FindCheckout(c.dir); c.git == nil || err != nil {
		c.git, c.noGit = nil, cmp.Or(err, fmt.Errorf("%s is not in a git repository", dir))
	}
	return c, nil
}

func openReal(dir string) (*os.Root, error) {
	real, err := filepath.Abs(dir)
	if err == nil {
		real, err = filepath.EvalSymlinks(real)
	}
	if err != nil {
		return nil, err
	}
	return os.OpenRoot(real)
}

// Close frees the folders.
func (c *Checkout) Close() error {
	err := c.root.Close()
	for _, root := range c.sources {
		err = errors.Join(err, root.Close())
	}
	return err
}

// Env returns the working tree, with no cluster and nothing to fetch with. It stands for its own branch and for the default
// branch, as a change that is to be merged does. Where git does not know that, it stands for main and master.
func (c *Checkout) Env() Env {
	env := Env{Files: c.root.FS(), Sources: map[string]fs.FS{}}
	for address, root := range c.sources {
		if env.Sources[address] = root.FS(); root.Name() == c.dir {
			env.Sources[address] = nil
		}
	}
	if c.git == nil {
		return env
	}
	// The paths of a remote's sources begin at the top.
	if env.Revision = c.git.Head; c.git.Top == c.dir {
		env.URLs, env.Commits = c.git.URLs, c.commit
		if env.Branches = []string{c.git.Branch, c.git.DefaultBranch}; c.git.DefaultBranch == "" {
			env.Branches = append(env.Branches, "main", "master")
		}
	}
	return env
}

// commit prefers the remote's state of a branch, since that is what a cluster would see.
func (c *Checkout) commit(ref string) (Artifact, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.commits[ref]; !known {
		c.commits[ref] = Artifact{}
		for _, name := range []string{"refs/remotes/origin/" + strings.TrimPrefix(ref, "refs/heads/"), ref} {
			if commit, err := c.git.Commit(name); err == nil {
				c.commits[ref] = Artifact{Revision: commit.ID, Files: commit.Files}
				break
			}
		}
	}
	return c.commits[ref], c.commits[ref].Files != nil
}

// EnvAt is [Checkout.Env] for a commit, such as HEAD~1 or origin/main. The folders of other sources are taken from it too, if they lie in the same git repository.
func (c *Checkout) EnvAt(revision string) (Env, error) {
	if c.git == nil {
		return Env{}, c.noGit
	}
	commit, err := c.git.Commit(revision)
	if err != nil {
		return Env{}, err
	}
	inCommit := func(dir string) (fs.FS, error) {
		relative, _ := filepath.Rel(c.git.Top, dir) // Both are absolute.
		return fs.Sub(commit.Files, filepath.ToSlash(relative))
	}
	env := c.Env()
	env.Revision = commit.ID
	for address, root := range c.sources {
		if other, _ := gitfetch.FindCheckout(root.Name()); other != nil && other.Top == c.git.Top && env.Sources[address] != nil {
			if env.Sources[address], err = inCommit(root.Name()); err != nil {
				return Env{}, err
			}
		}
	}
	env.Files, err = inCommit(c.dir)
	return env, err
}
