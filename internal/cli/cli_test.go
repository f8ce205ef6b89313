package cli

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/thole-dev/thole/sandbox"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// TestMain puts this binary on PATH as thole and kubectl-thole.
func TestMain(m *testing.M) {
	// Under the race detector each process would otherwise sleep a second as it exits.
	os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	thole := func() { os.Exit(Main()) }
	testscript.Main(withSandbox{m}, map[string]func(){"thole": thole, "kubectl-thole": thole})
}

type withSandbox struct{ *testing.M }

func (m withSandbox) Run() int { return sandboxtest.Main(m.M, sandboxtest.SkipIfShort()) }

// TestScripts runs testdata/*.txtar in parallel on one sandbox, each in its own namespace.
func TestScripts(t *testing.T) {
	runScripts(t, "testdata", func(t testing.TB, env *testscript.Env) {
		env.Setenv("KUBECONFIG", sandboxtest.Kubeconfig(t))
		env.Setenv("NS", sandboxtest.Namespace(t))
	})
}

// runScripts runs the scripts in dir, after setUp has given each its cluster. They have:
//
//	$SHOP                         the folder examples/shop
//	$CORPUS, [corpus]             THOLE_CORPUS, and whether it is set
//	[peers]                       whether THOLE_PEERS is set, whose kubectl and helm are then on PATH
//	exits CODE PROGRAM ARG...     exec that demands an exit code
//	eventually RE PROGRAM ARG...  exec, repeated until it succeeds and its stdout matches
//	expand FILE...                replaces ${NS} and other variables in files
func runScripts(t *testing.T, dir string, setUp func(testing.TB, *testscript.Env)) {
	t.Helper()
	shop, err := filepath.Abs("../../examples/shop")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:                 dir,
		RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": scriptExits, "eventually": scriptEventually, "expand": scriptExpand,
		},
		Condition: func(name string) (bool, error) {
			variable, ok := map[string]string{"corpus": "THOLE_CORPUS", "peers": "THOLE_PEERS"}[name]
			if !ok {
				return false, errors.New("unknown condition")
			}
			return os.Getenv(variable) != "", nil
		},
		Setup: func(env *testscript.Env) error {
			env.Setenv("SHOP", shop)
			env.Setenv("CORPUS", os.Getenv("THOLE_CORPUS"))
			if peers := os.Getenv("THOLE_PEERS"); peers != "" {
				env.Setenv("PATH", peers+string(os.PathListSeparator)+env.Getenv("PATH"))
			}
			isolateHome(env)
			setUp(env.T().(testing.TB), env)
			return nil
		},
	})
}

// isolateHome gives a script a home and a --sandbox of its own, but the machine's built programs.
func isolateHome(env *testscript.Env) {
	t := env.T().(testing.TB)
	home := t.TempDir()
	env.Setenv("HOME", home)
	for _, name := range []string{"THOLE_ASSETS", "KUBEBUILDER_ASSETS", "THOLE_CACHE_DIR"} {
		env.Setenv(name, os.Getenv(name))
	}
	if cache, err := os.UserCacheDir(); err == nil && os.Getenv("THOLE_CACHE_DIR") == "" {
		env.Setenv("THOLE_CACHE_DIR", filepath.Join(cache, "thole"))
	}
	dir := filepath.Join(home, "it's the sandbox")
	env.Setenv("THOLE_SANDBOX_DIR", dir)
	env.Defer(func() {
		if err := sandbox.Down(context.Background(), dir); err != nil {
			t.Error(err)
		}
	})
}

func scriptExits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE PROGRAM ARG...")
	}
	got := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit code %d, want %s", got, args[0])
	}
}

func scriptEventually(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: eventually RE PROGRAM ARG...")
	}
	want, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(250 * time.Millisecond) {
		err := ts.Exec(args[1], args[2:]...)
		if err == nil && want.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("stdout never matched %#q; last error: %v", args[0], err)
		}
	}
}

var scriptVariable = regexp.MustCompile(`\$\{\w+\}`)

func scriptExpand(ts *testscript.TestScript, _ bool, files []string) {
	for _, file := range files {
		text := scriptVariable.ReplaceAllStringFunc(ts.ReadFile(file), func(v string) string { return os.Expand(v, ts.Getenv) })
		ts.Check(os.WriteFile(ts.MkAbs(file), []byte(text), 0o600))
	}
}
