//go:build !unix

package child

import "os/exec"

// killDescendantsToo does nothing on a system without process groups.
func killDescendantsToo(*exec.Cmd) {}
