package snapshot_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/thole-dev/thole/gitops/internal/snapshot"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/wire/gitfetch"
)

func TestADigestCoversWhatWasReadAndNothingElse(t *testing.T) {
	t.Parallel()
	repository, read := gittest.New(t), []string{"app/", "app/a.yaml", "base", "base/b.yaml", "base/absent.yaml", "link"}
	var last [3]*snapshot.Snapshot
	var digests [3]snapshot.Digest
	for _, step := range []struct {
		change  map[string]string
		differs bool
	}{
		{map[string]string{"app/a.yaml": "1", "app/unread.txt": "1", "base/b.yaml": "1", "link": "-> app"}, true},
		{map[string]string{"app/unread.txt": "2", "base/other.yaml": "1", "README.md": "1"}, false},
		{map[string]string{"base/b.yaml": "2"}, true},
		{map[string]string{"app/new.yaml": "1"}, true},
		{map[string]string{"base/absent.yaml": "1"}, true},
		{map[string]string{"link": "-> base"}, true},
		{map[string]string{"base/b.yaml": ""}, true},
	} {
		repository.Push(step.change)
		commit := snapshot.OfCommit(testkit.Must(gitfetch.Remote{URL: "file://" + repository.Bare}.Fetch(t.Context(), "", "")), last[0])
		folder := testkit.Must(snapshot.OfFolder(t.Context(), repository.Clone, last[1]))
		for i, s := range []*snapshot.Snapshot{commit, folder, snapshot.Of("artifact", commit.Files())} {
			digest := s.Digest(read, nil)
			if (digest != digests[i]) != step.differs {
				t.Errorf("source %d after %v: want differs to be %v", i, step.change, step.differs)
			}
			last[i].Release()
			last[i], digests[i] = s, digest
		}
	}
	testkit.Equal(t, "an empty artifact differs", snapshot.Of("empty", fstest.MapFS{}).Digest(read, nil) != digests[2], true)
}

func TestAFolderIsToldFromItsLaterSelf(t *testing.T) {
	t.Parallel()
	top, old := t.TempDir(), time.Unix(1, 0)
	// As in a store of packages, the files of every revision have the same time.
	revision := func(name, text string) {
		dir := filepath.Join(top, name)
		file := filepath.Join(dir, "a.yaml")
		_ = os.Remove(filepath.Join(top, "current")) // There is none at first.
		testkit.Check(t, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(file, []byte(text), 0o600), os.Chtimes(file, old, old), os.Symlink(name, filepath.Join(top, "current"))))
	}
	take := func(before *snapshot.Snapshot) *snapshot.Snapshot {
		s := testkit.Must(snapshot.OfFolder(t.Context(), filepath.Join(top, "current"), before))
		t.Cleanup(s.Release)
		return s
	}
	revision("first", "1")
	first := take(nil)
	testkit.Equal(t, "nothing is new", take(first), nil)
	revision("copy", "1")
	testkit.Equal(t, "the ID of a copy", take(first).ID, first.ID)
	revision("second", "2")
	second := take(first)
	testkit.Equal(t, "the ID is the same", second.ID == first.ID, false)

	read := []string{"./", "a.yaml"}
	testkit.Check(t, second.Check(read))
	testkit.Check(t, os.WriteFile(filepath.Join(top, "second", "a.yaml"), nil, 0o600))
	testkit.Equal(t, "a file that is being written", errors.Is(second.Check(read), snapshot.ErrMoved), true)
	testkit.Check(t, os.WriteFile(filepath.Join(top, "first", "b.yaml"), nil, 0o600))
	testkit.Equal(t, "a folder that is being filled", errors.Is(first.Check(read), snapshot.ErrMoved), true)
}
