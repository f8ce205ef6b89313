// Package registrytest runs a real OCI registry, Debian's docker-registry, on loopback and without TLS.
package registrytest

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/thole-dev/thole/internal/testkit"
)

// Registry is a running registry.
type Registry struct {
	// Host is such as 127.0.0.1:34567.
	Host string
	// Username and Password are empty if it needs no login.
	Username, Password string

	log string
}

// Start runs a registry that is open to all, until the test ends. It skips the test if the program is not installed, and under -short.
func Start(t testing.TB) *Registry {
	t.Helper()
	return StartWithLogin(t, "", "")
}

var listening = regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)`)

// StartWithLogin is like [Start], but the registry refuses every request that lacks this login.
func StartWithLogin(t testing.TB, username, password string) *Registry {
	t.Helper()
	testkit.Slow(t)
	program, err := exec.LookPath("docker-registry")
	if err != nil {
		t.Skip("docker-registry is not installed")
	}
	dir := t.TempDir()
	r := &Registry{Username: username, Password: password, log: filepath.Join(dir, "log")}
	config := fmt.Sprintf("version: 0.1\nhttp: {addr: '127.0.0.1:0'}\nstorage: {filesystem: {rootdirectory: %q}}\n", filepath.Join(dir, "data"))
	if username != "" {
		hash := testkit.Must(bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost))
		testkit.Check(t, os.WriteFile(filepath.Join(dir, "users"), fmt.Appendf(nil, "%s:%s\n", username, hash), 0o600))
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", filepath.Join(dir, "users"))
	}
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	log := testkit.Must(os.Create(r.log))
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), program, "serve", filepath.Join(dir, "config.yaml"))
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, log, log
	testkit.Check(t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // It is killed as the test ends.
		close(ended)
	}()
	t.Cleanup(func() { <-ended })
	testkit.Eventually(t, "the registry listens", func() bool {
		select {
		case <-ended:
			t.Fatalf("the registry has ended:\n%s", r.Log())
		default:
		}
		if match := listening.FindStringSubmatch(r.Log()); match != nil {
			r.Host = match[1]
		}
		return r.Host != ""
	})
	return r
}

// Log returns all that the registry has printed, which has a line for each request.
func (r *Registry) Log() string { return string(testkit.Must(os.ReadFile(r.log))) }

// DockerConfig returns the login as Docker's config.json holds it, and Helm's too.
func (r *Registry) DockerConfig() []byte {
	return fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, r.Host, base64.StdEncoding.EncodeToString([]byte(r.Username+":"+r.Password)))
}

// PushChart packs a chart's folder with "helm package", and stores it with "helm push" at oci://HOST/PATH/NAME:VERSION.
// The flags go to "helm package", such as "--version", "1.2.3".
func (r *Registry) PushChart(t testing.TB, folder, path string, flags ...string) {
	t.Helper()
	dir := t.TempDir()
	testkit.Helm(t, append([]string{"package", folder, "--destination", dir}, flags...)...)
	push := []string{"push", testkit.Must(filepath.Glob(filepath.Join(dir, "*.tgz")))[0], "oci://" + r.Host + "/" + path, "--plain-http"}
	if r.Username != "" {
		push = append(push, "--username", r.Username, "--password", r.Password)
	}
	testkit.Helm(t, push...)
}
