package gitfetch_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/wire/gitfetch"
)

func TestALocalRepositoryIsReadInTheMiddleOfAPush(t *testing.T) {
	t.Parallel()
	repository := gittest.New(t)
	id := repository.Push(map[string]string{"a": "1"})
	testkit.Check(t, os.WriteFile(filepath.Join(repository.Bare, "refs", "heads", "main.lock"), nil, 0o600))
	commit, err := gitfetch.Remote{URL: "file://" + repository.Bare}.Fetch(t.Context(), "", "")
	testkit.Check(t, err)
	testkit.Equal(t, "the commit", commit.ID, id)
	testkit.Equal(t, "the default branch", commit.DefaultBranch, "main")
}
