package gitfetch

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/format/config"
	"github.com/go-git/go-git/v5/plumbing/object"
)

// Checkout is a working tree on this machine.
type Checkout struct {
	// Top is its folder.
	Top string
	// URLs are those of its remotes.
	URLs []string
	// Head is its commit, and Branch its branch. DefaultBranch is that of the remote origin. Each is empty if there is none.
	Head, Branch, DefaultBranch string

	common string
	refs   refs
}

// FindCheckout returns the working tree that an absolute path is in, or nil.
func FindCheckout(dir string) (*Checkout, error) {
	for {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
			break
		} else if dir == filepath.Dir(dir) {
			return nil, nil
		}
		dir = filepath.Dir(dir)
	}
	own, common, err := gitFolders(dir)
	if err != nil {
		return nil, err
	}
	file, settings := filepath.Join(common, "config"), config.New()
	text, err := os.ReadFile(file)
	if err := cmp.Or(err, checkFormat(file), config.NewDecoder(bytes.NewReader(text)).Decode(settings)); err != nil {
		return nil, err
	}
	c := &Checkout{Top: dir, common: common, Branch: pointsAt(filepath.Join(own, "HEAD"), "refs/heads/"),
		DefaultBranch: pointsAt(filepath.Join(common, "refs", "remotes", "origin", "HEAD"), "refs/remotes/origin/")}
	for _, remote := range settings.Section("remote").Subsections {
		c.URLs = append(c.URLs, remote.OptionAll("url")...)
	}
	if c.refs, err = localRefs(own, common); err == nil && !c.refs["HEAD"].IsZero() {
		c.Head = c.refs["HEAD"].String()
	}
	return c, err
}

// pointsAt returns the name beneath prefix that a symbolic reference has, or "".
func pointsAt(file, prefix string) string {
	text, _ := os.ReadFile(file)
	if name, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "ref: "+prefix); ok {
		return name
	}
	return ""
}

var ancestry = regexp.MustCompile(`([~^])(\d{0,6})$`)

// Commit reads a revision: a ref as for [Remote.Fetch] or a remote's branch, followed by any of ~N and ^N. It needs no closing.
func (c *Checkout) Commit(revision string) (*Commit, error) {
	objects := &localObjects{cache: cache.NewObjectLRU(cacheSize)}
	if err := objects.add(filepath.Join(c.common, "objects")); err != nil {
		return nil, err
	}
	return c.commit(objects, revision)
}

func (c *Checkout) commit(objects *localObjects, revision string) (*Commit, error) {
	step := ancestry.FindStringSubmatch(revision)
	if step == nil {
		id, err := c.refs.resolve(revision)
		if hash, ok := c.refs["refs/remotes/"+revision]; ok && err != nil {
			id, err = hash.String(), nil
		}
		if err != nil {
			return nil, err
		}
		return readCommit(objects, id)
	}
	from, err := c.commit(objects, strings.TrimSuffix(revision, step[0]))
	if err != nil {
		return nil, err
	}
	n, _ := strconv.Atoi(cmp.Or(step[2], "1")) // It has only digits.
	hash, generations, parent := plumbing.NewHash(from.ID), n, 1
	if step[1] == "^" {
		generations, parent = min(n, 1), n
	}
	for range generations {
		commit, err := object.GetCommit(objects, hash)
		if err != nil || len(commit.ParentHashes) < parent {
			return nil, fmt.Errorf("the repository has no commit %s", revision)
		}
		hash = commit.ParentHashes[parent-1]
	}
	return readCommit(objects, hash.String())
}
