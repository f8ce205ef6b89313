package cli

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/thole-dev/thole/sandbox"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

const repository = "../.."

// manual returns the text of the README and of each page under docs.
func manual(t *testing.T) map[string]string {
	t.Helper()
	names, err := fs.Glob(os.DirFS(repository), "docs/*.md")
	if err != nil || len(names) == 0 {
		t.Fatalf("no pages: %v", err)
	}
	pages := map[string]string{}
	for _, name := range append(names, "README.md") {
		text, err := os.ReadFile(filepath.Join(repository, name))
		if err != nil {
			t.Fatal(err)
		}
		pages[name] = string(text)
	}
	return pages
}

func codeBlocks(page, language string) []string {
	var blocks []string
	for _, match := range regexp.MustCompile("(?ms)^ *```"+language+"\n(.*?)^ *```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// Each page's commands run in order, in a copy of the examples. Targets of the
// Makefile are only looked up: this test is itself one of them.
func TestTheManualsCommandsRun(t *testing.T) {
	t.Parallel()
	kubeconfig := sandboxtest.Cluster(t, sandboxtest.Private()).Kubeconfig()
	checkout, err := filepath.Abs(repository)
	if err != nil {
		t.Fatal(err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	pages := manual(t)
	for _, name := range slices.Sorted(maps.Keys(pages)) {
		script := strings.Join(codeBlocks(pages[name], "sh"), "")
		if script == "" {
			continue
		}
		t.Run(filepath.Base(name), func(t *testing.T) {
			dir, state := t.TempDir(), t.TempDir()
			t.Cleanup(func() { _ = sandbox.Down(context.Background(), state) })
			for _, folder := range []string{"examples", "deploy"} {
				if err := os.CopyFS(filepath.Join(dir, folder), os.DirFS(filepath.Join(checkout, folder))); err != nil {
					t.Fatal(err)
				}
			}
			run := newProcess(t, kubeconfig, "", "sh", "-exc", `make() { command make -n -C "$CHECKOUT" "$@"; }`+"\n"+script)
			run.Dir = dir
			run.Env = append(run.Env, "CHECKOUT="+checkout, "THOLE_SANDBOX_DIR="+state, "THOLE_CACHE_DIR="+cmp.Or(os.Getenv("THOLE_CACHE_DIR"), filepath.Join(cache, "thole")))
			run.succeed(t)
		})
	}
}

func TestTheManualsGoIsTakenFromTestedCode(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var tested strings.Builder
	err := filepath.WalkDir(repository, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") && (!strings.HasSuffix(path, ".go") || !strings.Contains(path, "examples")) {
			return err
		}
		code, err := os.ReadFile(path)
		tested.WriteString(squeeze(string(code)))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, page := range manual(t) {
		for _, block := range codeBlocks(page, "go") {
			if !strings.Contains(tested.String(), squeeze(block)) {
				t.Errorf("%s: no test or example holds this:\n%s", name, block)
			}
		}
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for name, page := range pages {
		prose := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`").ReplaceAllString(page, "")
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)[#)]`).FindAllStringSubmatch(prose, -1) {
			if _, err := os.Stat(filepath.Join(repository, filepath.Dir(name), link[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		if name != "README.md" && !strings.Contains(pages["README.md"], "("+name+")") {
			t.Errorf("the README does not link to %s", name)
		}
	}
}
