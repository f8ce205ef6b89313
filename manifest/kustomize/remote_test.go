package kustomize

import (
	"fmt"
	"strings"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

// addresses has the repository, folder and ref of each, or "" for a file.
var addresses = map[string]string{
	"github.com/org/repo/config/default?ref=v1.2.0":             "https://github.com/org/repo config/default v1.2.0",
	"github.com:org/repo":                                       "https://github.com/org/repo . ",
	"https://github.com/org/repo/config/":                       "https://github.com/org/repo config ",
	"https://github.com/org/releases/config":                    "https://github.com/org/releases config ",
	"https://git.invalid/a/b/c//config?timeout=90&version=v1":   "https://git.invalid/a/b/c config v1",
	"git::https://git.invalid/a/b/c.git/config?ref=release/1.0": "https://git.invalid/a/b/c.git config release/1.0",
	"https://git.invalid/org/project/_git/repo/config":          "https://git.invalid/org/project/_git/repo config ",
	"git@git.invalid:org/repo.git//config":                      "git@git.invalid:org/repo.git config ",
	"ssh://git@git.invalid:2222/org/repo/config?ref=main":       "ssh://git@git.invalid:2222/org/repo config main",
	"file:///srv/git/repo":                                      "file:///srv/git/repo . ",

	"https://github.com/org/repo/releases/download/v1/install":        "",
	"https://github.com/org/repo/raw/main/crds":                       "",
	"https://raw.githubusercontent.com/org/org.github.io/main/a.yaml": "",
	"https://git.invalid/api/v4/projects/1/files/a.yaml/raw?ref=main": "",
	"https://files.invalid/manifests/latest":                          "",
}

func TestAnAddressNamesAFileOrAFolderOfARepository(t *testing.T) {
	for address, want := range addresses {
		got := ""
		if base := parseBase(address); namesBase(address) {
			got = fmt.Sprint(base.repository, " ", base.dir, " ", base.ref)
		}
		testkit.Equal(t, address, got, want)
	}
}

func FuzzARepositoryGetsOneNameAmongTheFiles(f *testing.F) {
	for address := range addresses {
		f.Add(address)
	}
	f.Add("https://user:hunter2@git.invalid/org/repo")
	f.Fuzz(func(t *testing.T, address string) {
		name := parseBase(address).String()
		if strings.Contains(name, "/") || strings.HasPrefix(address, "https://user:hunter2@git.invalid/org/") && strings.Contains(name, "user:hunter2@git") {
			t.Errorf("%q is called %q", address, name)
		}
	})
}
