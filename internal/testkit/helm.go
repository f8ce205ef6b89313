package testkit

import (
	"bytes"
	"os"
	"os/exec"
	"testing"
)

// Helm runs the real helm, with none of the user's settings or clusters, and returns its standard output. The test ends if it fails.
func Helm(t testing.TB, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), Peer(t, "helm"), args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + os.DevNull}, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("helm %q: %v\n%s", args, err, &stderr)
	}
	return out
}
