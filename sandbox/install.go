package sandbox

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// kubernetesVersion must be the version of k8s.io/kubernetes in module.mod.
const kubernetesVersion = "v1.37.2"

var (
	//go:embed controlplane/main.go
	controlPlaneMain string
	//go:embed controlplane/module.mod
	controlPlaneMod string
	//go:embed controlplane/module.sum
	controlPlaneSum string
)

// Install builds the control plane from pinned Go modules, unless it is in the
// cache already, and returns the folder that holds its programs. That folder
// also serves as KUBEBUILDER_ASSETS.
//
// The build needs the go command and takes about ten minutes on two cores.
// Progress, which may be nil, gets a line of text every few seconds. Calls
// from several processes build once, and an interrupted build resumes from
// Go's build cache.
func Install(ctx context.Context, progress func(line string)) (string, error) {
	dir, err := installDir()
	if err != nil {
		return "", err
	}
	if isInstalled(dir) {
		return dir, nil
	}
	report := reporter(progress)
	unlock, err := lock(ctx, dir+".lock", func() { report.say("waiting for another process that is building the control plane") })
	if err != nil {
		return "", err
	}
	defer unlock()
	if isInstalled(dir) {
		return dir, nil
	}
	if _, err := exec.LookPath("go"); err != nil {
		return "", fmt.Errorf("building the control plane needs Go; install it, or name prebuilt programs in THOLE_ASSETS: %w", err)
	}

	report.say("building Kubernetes %s from source, once: about 10 minutes on two cores, less on more", kubernetesVersion)
	work := dir + ".partial"
	if err := errors.Join(os.RemoveAll(work), os.RemoveAll(dir), os.Mkdir(work, 0o700)); err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if err := build(ctx, work, report); err != nil {
		return "", fmt.Errorf("build the control plane: %w", err)
	}
	for _, name := range allPrograms() {
		if err := os.Symlink("controlplane", filepath.Join(work, name)); err != nil {
			return "", err
		}
	}
	if err := os.Rename(work, dir); err != nil {
		return "", err
	}
	report.say("built the control plane")
	return dir, nil
}

// installDir is named after everything that goes into the build, so that
// different versions of this package share a cache without clashing.
func installDir() (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(controlPlaneMain + controlPlaneMod + controlPlaneSum + strings.Join(buildFlags(), " ")))
	name := fmt.Sprintf("%s-%s-%s-%x", kubernetesVersion, runtime.GOOS, runtime.GOARCH, sum[:6])
	return filepath.Join(cache, "controlplane", name), nil
}

func buildFlags() []string {
	// Unstamped, the server reports a version that kubectl cannot parse.
	const stamp = " -X k8s.io/component-base/version."
	number := strings.Split(strings.TrimPrefix(kubernetesVersion, "v"), ".")
	return []string{
		"-buildvcs=false", "-trimpath", "-gcflags=all=-dwarf=false",
		"-ldflags=-s -w" + stamp + "gitVersion=" + kubernetesVersion + stamp + "gitMajor=" + number[0] + stamp + "gitMinor=" + number[1],
	}
}

func build(ctx context.Context, dir string, report reporter) error {
	for name, text := range map[string]string{"main.go": controlPlaneMain, "go.mod": controlPlaneMod, "go.sum": controlPlaneSum} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	packages, err := runGo(ctx, dir, []string{"list", "-buildvcs=false", "-deps", "main.go"}, func(lines int) {
		report.say("downloading modules: %d so far", lines)
	})
	if err != nil {
		return err
	}
	total := bytes.Count(packages, []byte("\n"))
	args := append(append([]string{"build", "-v", "-o", "controlplane"}, buildFlags()...), "main.go")
	_, err = runGo(ctx, dir, args, func(lines int) {
		report.say("compiling: %d of at most %d packages", lines, total)
	})
	return err
}

// runGo runs the go command and returns its output. The command logs a line
// per step; every few seconds, progress is told how many there have been.
func runGo(ctx context.Context, dir string, args []string, progress func(lines int)) ([]byte, error) {
	const every, linesKept = 10 * time.Second, 15
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	// The caller's settings for its own builds, such as -race or another target, are not for this one.
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOFLAGS=-mod=readonly", "GOWORK=off", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
	var out bytes.Buffer
	cmd.Stdout = &out
	log, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	var lines []string
	reported := time.Now()
	for scanner := bufio.NewScanner(log); scanner.Scan(); {
		lines = append(lines, scanner.Text())
		if time.Since(reported) >= every {
			progress(len(lines))
			reported = time.Now()
		}
	}
	if err := cmd.Wait(); err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, fmt.Errorf("go %s: %w\n%s", args[0], err, strings.Join(lines[max(0, len(lines)-linesKept):], "\n"))
	}
	return out.Bytes(), nil
}

// A reporter is a caller's progress function, which may be nil.
type reporter func(line string)

func (r reporter) say(format string, args ...any) {
	if r != nil {
		r(fmt.Sprintf(format, args...))
	}
}
