package gitops

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"strings"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/snapshot"
	"github.com/thole-dev/thole/manifest"
)

// repository is a source that can give its files.
type repository interface {
	Source
	// snapshot returns nil if the source is still as in the snapshot before, which may be nil.
	snapshot(ctx context.Context, before *snapshot.Snapshot) (*snapshot.Snapshot, error)
	// names returns the addresses and the branches by which applications may refer to a snapshot.
	names(*snapshot.Snapshot) (urls, branches []string)
	// otherBranch reports whether the snapshot is known not to be of the default branch.
	otherBranch(*snapshot.Snapshot) bool
	// entry returns the path at which the applications begin, and the loader, which may be nil.
	entry() (string, *manifest.Loader)
}

func idOf(s *snapshot.Snapshot) string { return cmp.Or(s, &snapshot.Snapshot{}).ID }

func (g Git) snapshot(ctx context.Context, before *snapshot.Snapshot) (*snapshot.Snapshot, error) {
	commit, err := g.remote().Fetch(ctx, g.Ref, idOf(before))
	if err != nil || commit.Files == nil {
		return nil, err
	}
	return snapshot.OfCommit(commit, before), nil
}

func (g Git) names(s *snapshot.Snapshot) (urls, branches []string) {
	if g.Ref == "" || g.Ref == "HEAD" {
		return []string{g.URL}, []string{s.DefaultBranch}
	}
	return []string{g.URL}, []string{strings.TrimPrefix(g.Ref, "refs/heads/"), "refs/tags/" + g.Ref}
}

func (g Git) otherBranch(s *snapshot.Snapshot) bool {
	return g.Ref != "" && g.Ref != "HEAD" && s.DefaultBranch != "" && strings.TrimPrefix(g.Ref, "refs/heads/") != s.DefaultBranch
}

func (g Git) entry() (string, *manifest.Loader) { return g.Path, g.Loader }

func (f Folder) snapshot(ctx context.Context, before *snapshot.Snapshot) (*snapshot.Snapshot, error) {
	return snapshot.OfFolder(ctx, f.Dir, before)
}

// names are those of the git repository that the folder is a checkout of, if it is one.
func (f Folder) names(*snapshot.Snapshot) (urls, branches []string) {
	checkout, err := apps.OpenCheckout(f.Dir, nil)
	if err != nil {
		return nil, nil
	}
	defer checkout.Close()
	env := checkout.Env()
	return env.URLs, env.Branches
}

func (Folder) otherBranch(*snapshot.Snapshot) bool { return false }

func (f Folder) entry() (string, *manifest.Loader) { return f.Path, f.Loader }

func (a Artifact) snapshot(ctx context.Context, before *snapshot.Snapshot) (*snapshot.Snapshot, error) {
	if before != nil {
		if current, err := a.Access.Resolve(ctx, a.Source); err != nil || current.Digest == before.ID {
			return nil, err
		}
	}
	artifact, err := a.Access.Pull(ctx, a.Source)
	if err != nil {
		return nil, err
	}
	return snapshot.Of(artifact.Digest, artifact.FS), nil
}

func (Artifact) names(*snapshot.Snapshot) (urls, branches []string) { return nil, nil }

func (Artifact) otherBranch(*snapshot.Snapshot) bool { return false }

func (a Artifact) entry() (string, *manifest.Loader) { return a.Path, a.Loader }

// mapped has the folders that stand for other sources, by URL. Nil stands for the repository itself. A map is never changed.
type mapped map[string]*snapshot.Snapshot

// next returns nil if no folder has changed.
func (m mapped) next(ctx context.Context, folders map[string]string, source Source) (mapped, error) {
	own, _ := source.(Folder)
	next, changed := mapped{}, len(m) != len(folders)
	for url, dir := range folders {
		if next[url] = nil; sameFolder(dir, own.Dir) {
			continue
		}
		now, err := snapshot.OfFolder(ctx, dir, m[url])
		if err != nil {
			next.release()
			return nil, err
		}
		if changed = changed || now != nil; now == nil {
			now = m[url].Retain()
		}
		next[url] = now
	}
	if !changed {
		next.release()
		return nil, nil
	}
	return next, nil
}

func sameFolder(a, b string) bool {
	first, _ := os.Stat(a) // A folder that is not there is like no other.
	second, _ := os.Stat(b)
	return first != nil && second != nil && os.SameFile(first, second)
}

// retain returns the files, which stay until release is called.
func (m mapped) retain() map[string]fs.FS {
	files := map[string]fs.FS{}
	for url, s := range m {
		if files[url] = nil; s != nil {
			files[url] = s.Retain().Files()
		}
	}
	return files
}

func (m mapped) release() {
	for _, s := range m {
		s.Release()
	}
}
