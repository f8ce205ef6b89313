//go:build !unix || aix || solaris

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
)

func lockFile(*os.File) (bool, error)   { return false, checkSystem() }
func unlockFile(*os.File) error         { return checkSystem() }
func startInGroup(*exec.Cmd, int) error { return checkSystem() }
func kill(int) error                    { return checkSystem() }

func checkSystem() error {
	return fmt.Errorf("the sandbox runs on Linux (WSL too) and macOS, not on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}
