package cli

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// capped returns the command line of a thole that is killed if it, or a child of it, takes 1.5 GiB of memory or five minutes of processor time.
func capped(args ...string) []string {
	limits := "ulimit -t 300 && ulimit -d 1572864"
	// The race detector maps far more than it uses.
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		limits = "true"
	}
	return append([]string{"sh", "-c", limits + ` && exec thole "$@"`, "sh"}, args...)
}

func repeated(n int, format string) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(strings.NewReplacer("NEXT", fmt.Sprint(i+1), "THIS", fmt.Sprint(i)).Replace(format))
	}
	return text.String()
}

const smallObject = "apiVersion: a.invalid/v1\nkind: W\nmetadata: {name: a}\n"

// endlessBuild needs little memory, and far more time than any test has.
func endlessBuild() map[string]string {
	return map[string]string{
		"kustomization.yaml": "resources: [a.yaml]\npatches:\n" + strings.Repeat("- {path: patch.yaml, target: {kind: W}}\n", 10_000),
		"a.yaml":             repeated(1000, "---\n{apiVersion: a.invalid/v1, kind: W, metadata: {name: aTHIS}}\n"), "patch.yaml": smallObject,
	}
}

// refusal is an input that docs/limits.md says is refused.
type refusal struct {
	name, cause string
	// write fills a folder. If that gives it no kustomization, the input is also tried as the resource of one.
	write func(t *testing.T, dir string)
}

func refusals() []refusal {
	all := func(files map[string]string) func(*testing.T, string) {
		return func(t *testing.T, dir string) { writeFiles(t, dir, files) }
	}
	one := func(text string) func(*testing.T, string) { return all(map[string]string{"a.yaml": text}) }
	bases := func(depth int, kustomization string) func(*testing.T, string) {
		files := map[string]string{"kustomization.yaml": "resources: [./0]", fmt.Sprint(depth, "/kustomization.yaml"): "resources: []"}
		for i := range depth {
			files[fmt.Sprint(i, "/kustomization.yaml")] = strings.ReplaceAll(kustomization, "NEXT", fmt.Sprint("../", i+1))
		}
		return all(files)
	}
	const patched = "resources: [a.yaml]\npatches: [{path: patch.yaml, target: {kind: W}}]"
	return []refusal{
		{"text", "128 MiB", func(t *testing.T, dir string) {
			one("")(t, dir)
			testkit.Check(t, os.Truncate(filepath.Join(dir, "a.yaml"), 4<<30))
		}},
		{"documents", "250000 documents", one(strings.Repeat("a\n---\n", 300_000))},
		{"values", "3000000 values", one(strings.Repeat(smallObject+"a: &a ["+strings.Repeat("x, ", 1000)+"]\nb: ["+strings.Repeat("*a, ", 400)+"]\n---\n", 8))},
		{"separators", "separators", one("[" + strings.Repeat("1,", 1_100_000) + "1]")},
		{"aliases", "aliases expand", one(smallObject + "l0: &l0 [x, x]\n" + repeated(80, "lNEXT: &lNEXT [*lTHIS, *lTHIS]\n"))},
		{"own anchor", "its own anchor", one(smallObject + "spec: &all {more: *all}\n")},
		{"nesting", "200 levels", one("a: " + strings.Repeat("[", 500_000))},
		{"pipe", "not a regular file", func(t *testing.T, dir string) {
			testkit.Check(t, syscall.Mkfifo(filepath.Join(dir, "a.yaml"), 0o600))
		}},
		{"folders", "nested more than 64 deep", all(map[string]string{strings.Repeat("d/", 70) + "b.yaml": smallObject})},
		{"deep bases", "bases are nested more than 64 deep", bases(70, "resources: [NEXT]")},
		{"bases that fan out", "25000 kustomizations", bases(40, "resources: [NEXT, NEXT]")},
		{"copies", "copies more than 16 MiB", all(map[string]string{
			"kustomization.yaml": patched, "a.yaml": smallObject + "spec: {k: " + strings.Repeat("v", 1000) + "}",
			"patch.yaml": repeated(30, "- {op: copy, from: /spec, path: /spec/cTHIS}\n"),
		})},
		{"memory", "input is past a limit: the build needs more", all(map[string]string{
			"a.yaml": smallObject + "spec: {k: " + strings.Repeat("v-", 100_000) + "}",
			"kustomization.yaml": "resources: [a.yaml]\nreplacements:\n" +
				strings.Repeat("- {source: {kind: W, fieldPath: spec.k}, targets: [{select: {kind: W}, fieldPaths: [spec.k], options: {delimiter: +, index: -1}}]}\n", 40),
		})},
	}
}

// forms returns folders that hold the input: as plain manifests, as a kustomization, or one of each.
func (r refusal) forms(t *testing.T) map[string]string {
	dir := t.TempDir()
	r.write(t, dir)
	if _, err := os.Stat(filepath.Join(dir, "kustomization.yaml")); err == nil {
		return map[string]string{"-k": dir}
	}
	if _, err := os.Stat(filepath.Join(dir, "a.yaml")); err != nil {
		return map[string]string{"-f": dir}
	}
	wrapped := t.TempDir()
	r.write(t, wrapped)
	writeFiles(t, wrapped, map[string]string{"kustomization.yaml": "resources: [a.yaml]"})
	return map[string]string{"-f": dir, "-k": wrapped}
}

func TestInputPastALimitIsRefusedAndTheSyncLivesOn(t *testing.T) {
	t.Parallel()
	sync := startSync(t, capped)
	for _, r := range refusals() {
		forms := r.forms(t)
		for _, flag := range slices.Sorted(maps.Keys(forms)) {
			p := newProcess(t, sync.kubeconfig, "", capped("apply", "-R", flag, forms[flag])...)
			if code := p.exitCode(t); code != 1 || !strings.Contains(p.stderr.String(), r.cause) {
				t.Fatalf("%s through %s: exit code %d, want 1 and %q:\n%.1000s", r.name, flag, code, r.cause, &p.stderr)
			}
			t.Logf("%s through %s: %v of processor time", r.name, flag, p.ProcessState.UserTime()+p.ProcessState.SystemTime())
			sync.refuses(forms[flag], r.cause)
			sync.recovers()
		}
	}
}

func TestTheTimeoutCoversReading(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writeFiles(t, dir, endlessBuild())
	silent, writer, err := os.Pipe()
	testkit.Check(t, err)
	defer silent.Close()
	defer writer.Close()
	for _, command := range []string{"apply", "diff", "delete", "wait"} {
		for _, input := range [][]string{{"-f", "-"}, {"-k", dir}} {
			p := newProcess(t, sandboxtest.Kubeconfig(t), "", append([]string{"thole", command, "--timeout", "500ms"}, input...)...)
			p.Stdin = silent
			if p.exitCode(t) < 1 || !strings.Contains(p.stderr.String(), "timed out after 500ms while reading") {
				t.Errorf("%v: %s", p.Args, &p.stderr)
			}
		}
	}
	sync := startSync(t, func(args ...string) []string { return capped(append(args, "--timeout", "5s")...) })
	sync.refuses(dir, "5s")
	sync.recovers()
}
