package gitfetch_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/wire/gitfetch"
)

// checkout makes a repository with two commits, runs commands of git separated by
// semicolons, and returns the folder DIR/x that they made, and the second commit.
func checkout(t *testing.T, commands string) (r *gittest.Repository, dir, id string) {
	t.Helper()
	r, parent := gittest.New(t), t.TempDir()
	r.Push(map[string]string{"deploy/a": "old", "other/b": "b"})
	id = r.Push(map[string]string{"deploy/a": "new"})
	r.Git("-C", r.Bare, "config", "uploadpack.allowFilter", "true")
	names := strings.NewReplacer("DIR", parent, "BARE", r.Bare)
	for command := range strings.SplitSeq(commands, ";") {
		args := strings.Fields(command)
		for i := range args {
			args[i] = names.Replace(args[i])
		}
		r.Git(args...)
	}
	return r, filepath.Join(parent, "x"), id
}

func readLocal(t *testing.T, dir, ref, name string) (string, error) {
	t.Helper()
	commit, err := gitfetch.Remote{URL: "file://" + dir}.Fetch(t.Context(), ref, "")
	if err != nil {
		return "", err
	}
	text, err := fs.ReadFile(commit.Files, name)
	return string(text), errors.Join(err, commit.Close())
}

func TestCheckoutsOfEveryShapeAreRead(t *testing.T) {
	for name, commands := range map[string]string{
		"worktreeConfig":        "clone BARE DIR/x; -C DIR/x config extensions.worktreeConfig true",
		"format 1":              "clone BARE DIR/x; -C DIR/x config core.repositoryFormatVersion 1; -C DIR/x config extensions.worktreeConfig true; -C DIR/x config extensions.preciousObjects true",
		"negative refspec":      "clone BARE DIR/x; -C DIR/x config --add remote.origin.fetch ^refs/heads/wip",
		"shared":                "clone --shared BARE DIR/x",
		"shared and packed":     "-C BARE gc; clone --shared --bare BARE DIR/x",
		"shared twice":          "clone --shared BARE DIR/y; clone --shared DIR/y DIR/x",
		"reference":             "clone --reference BARE file://BARE DIR/x",
		"worktree":              "worktree add --detach DIR/x; checkout --detach HEAD~",
		"worktree of a shared":  "clone --shared BARE DIR/y; -C DIR/y worktree add -b side DIR/x; -C DIR/x sparse-checkout set deploy",
		"separate git folder":   "clone --separate-git-dir DIR/y BARE DIR/x",
		"submodule":             "init DIR; -C DIR -c protocol.file.allow=always submodule add BARE x",
		"shallow and detached":  "init DIR/x; -C DIR/x fetch --depth=1 file://BARE +main:refs/remotes/origin/main; -C DIR/x checkout origin/main",
		"without old blobs":     "clone --filter=blob:none file://BARE DIR/x",
		"without old trees":     "clone --filter=tree:0 file://BARE DIR/x",
		"partial and sparse":    "clone --filter=blob:none --depth=1 --sparse file://BARE DIR/x; -C DIR/x sparse-checkout set deploy",
		"partial, by older git": "clone --filter=blob:none file://BARE DIR/x; -C DIR/x config extensions.partialClone origin",
		"maintained":            "clone BARE DIR/x; -C DIR/x maintenance run --task=loose-objects; -C DIR/x prune-packed",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, dir, id := checkout(t, commands)
			for _, ref := range []string{"", id, id[:8]} {
				commit, err := gitfetch.Remote{URL: "file://" + dir}.Fetch(t.Context(), ref, "")
				if err != nil {
					t.Fatalf("%q: %v", ref, err)
				}
				deploy, err := fs.Sub(commit.Files, "deploy")
				text, readErr := fs.ReadFile(deploy, "a")
				info, statErr := fs.Stat(deploy, "a")
				if err := errors.Join(err, readErr, statErr, fstest.TestFS(deploy, "a")); err != nil || string(text) != "new" || info.Size() != 3 || commit.ID != id {
					t.Errorf("%q: got %q at %s, error %v", ref, text, commit.ID, err)
				}
				commit.Close()
			}
		})
	}
}

func TestAlternatesAreReadAsGitReadsThem(t *testing.T) {
	r, dir, _ := checkout(t, "clone --shared BARE DIR/x")
	if err := os.Rename(filepath.Join(r.Bare, "objects"), filepath.Join(dir, "é pool")); err != nil {
		t.Fatal(err)
	}
	if _, err := readLocal(t, dir, "", "deploy/a"); err == nil || !strings.Contains(err.Error(), "borrows objects") || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	alternates := "# a comment\n\n/absent\n../objects\n\"../../\\303\\251 pool\"\n"
	if err := os.WriteFile(filepath.Join(dir, ".git/objects/info/alternates"), []byte(alternates), 0o600); err != nil {
		t.Fatal(err)
	}
	r.Git("-C", dir, "cat-file", "-e", "HEAD:deploy/a")
	if text, err := readLocal(t, dir, "", "deploy/a"); err != nil || text != "new" {
		t.Errorf("got %q, error %v", text, err)
	}
}

// A file that cannot be read must not pass for one that is absent, whose objects would be pruned.
func TestWhatALocalRepositoryLacksIsNamed(t *testing.T) {
	for commands, cause := range map[string]string{
		"clone --filter=blob:none --sparse file://BARE DIR/x": "partial clone",
		"clone --filter=tree:0 --bare file://BARE DIR/x":      "partial clone",
		"init --object-format=sha256 DIR/x":                   "objectformat = sha256",
		"clone BARE DIR/x; -C DIR/x config core.repositoryFormatVersion 1; config -f DIR/x/.git/config extensions.refStorage reftable": "refStorage = reftable",
	} {
		_, dir, _ := checkout(t, commands)
		if _, err := readLocal(t, dir, "", "other/b"); err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %v, want %q", commands, err, cause)
		}
	}
	if _, err := readLocal(t, t.TempDir(), "", "a"); err == nil || !strings.Contains(err.Error(), "no git repository") {
		t.Errorf("got %v", err)
	}
}
