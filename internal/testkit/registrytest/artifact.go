package registrytest

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

// PushArtifact stores files with "flux push artifact" under a name such as "shop/web:v1", and returns the digest.
func (r *Registry) PushArtifact(t testing.TB, name string, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for file, text := range files {
		testkit.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700))
		testkit.Check(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	cmd := exec.CommandContext(t.Context(), testkit.Peer(t, "flux"), "push", "artifact", "oci://"+r.Host+"/"+name,
		"--path="+dir, "--source=test", "--revision=main@sha1:0", "--output=json")
	if r.Username != "" {
		cmd.Args = append(cmd.Args, "--creds="+r.Username+":"+r.Password)
	}
	cmd.Env = []string{"HOME=" + t.TempDir()}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	var pushed struct{ Digest string }
	if err != nil || json.Unmarshal(out, &pushed) != nil {
		t.Fatalf("flux push artifact: %v: %s", err, &stderr)
	}
	return pushed.Digest
}
