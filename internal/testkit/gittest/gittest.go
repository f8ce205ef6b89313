// Package gittest gives tests a repository, and serves it on loopback with real git and OpenSSH.
package gittest

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/thole-dev/thole/internal/testkit"
)

// Repository is a bare repository, whose default branch is main, and a clone that pushes to it.
type Repository struct {
	Bare, Clone string
	t           testing.TB
}

// New returns a repository without commits.
func New(t testing.TB) *Repository {
	t.Helper()
	r := &Repository{Bare: filepath.Join(t.TempDir(), "it's.git"), Clone: t.TempDir(), t: t}
	r.Git("init", "--quiet", "--bare", "--initial-branch=main", r.Bare)
	r.Git("init", "--quiet", "--initial-branch=main")
	r.Git("remote", "add", "origin", r.Bare)
	return r
}

// Git runs git in the clone, and returns its output.
func (r *Repository) Git(args ...string) string {
	r.t.Helper()
	settings := []string{"-c", "user.name=test", "-c", "user.email=test@git.invalid", "-c", "gc.auto=0"}
	cmd := exec.CommandContext(r.t.Context(), "git", append(settings, args...)...)
	cmd.Dir = r.Clone
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull}
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("git %s: %v: %s", strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

// Push commits changes to files and returns the commit's ID. An empty text removes a file, and "-> target" makes a link.
func (r *Repository) Push(files map[string]string) string {
	r.t.Helper()
	for name, text := range files {
		path := filepath.Join(r.Clone, name)
		testkit.Check(r.t, errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o700)))
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			testkit.Check(r.t, os.Symlink(target, path))
		} else if text != "" {
			testkit.Check(r.t, os.WriteFile(path, []byte(text), 0o600))
		}
	}
	r.Git("add", "--all")
	r.Git("commit", "--quiet", "--allow-empty", "--message=change")
	r.Git("push", "--quiet", "--force", "--tags", "origin", "HEAD")
	return r.Git("rev-parse", "HEAD")
}

// ServeHTTPS serves the repository to those whose password is token, and returns its URL.
// Others are refused with a page that quotes what they sent.
func (r *Repository) ServeHTTPS(token string) (url string, server *httptest.Server) {
	git, err := exec.LookPath("git")
	testkit.Check(r.t, err)
	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + filepath.Dir(r.Bare), "GIT_HTTP_EXPORT_ALL=1"},
	}
	server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); password != token {
			http.Error(w, "not "+password, http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, request)
	}))
	r.t.Cleanup(server.Close)
	return server.URL + "/" + filepath.Base(r.Bare), server
}

// SSH is an OpenSSH server that admits nobody until [SSH.Authorize].
type SSH struct {
	Address string
	// KnownHosts is a file that lists the server at Address.
	KnownHosts string

	repository *Repository
	dir        string
	hostKey    ssh.PublicKey
}

// ServeSSH starts sshd for each connection, so that no daemon can outlive the test.
func (r *Repository) ServeSSH() *SSH {
	t := r.t
	t.Helper()
	const sshd = "/usr/sbin/sshd"
	if _, err := os.Stat(sshd); err != nil {
		t.Skip("OpenSSH's server is not installed")
	}
	if os.Getuid() == 0 {
		testkit.Check(t, os.MkdirAll("/run/sshd", 0o755)) // Its package leaves this to the init system.
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	s := &SSH{Address: listener.Addr().String(), repository: r, dir: t.TempDir()}
	public, private, err := ed25519.GenerateKey(nil)
	testkit.Check(t, err)
	s.hostKey, err = ssh.NewPublicKey(public)
	testkit.Check(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	testkit.Check(t, err)
	s.KnownHosts = s.write("known_hosts", s.KnownHost(s.Address))
	config := s.write("sshd_config", fmt.Sprintf("HostKey %s\nAuthorizedKeysFile %s\n", s.write("host_key", string(pem.EncodeToMemory(block))), s.write("authorized_keys", ""))+
		"StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nDisableForwarding yes\n"+
		"ForceCommand git-shell -c \"$SSH_ORIGINAL_COMMAND\"\n")

	var running sync.WaitGroup
	running.Go(func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			socket, err := connection.(*net.TCPConn).File()
			connection.Close()
			if err != nil {
				t.Error(err)
				return
			}
			cmd := exec.CommandContext(t.Context(), sshd, "-i", "-f", config, "-E", filepath.Join(s.dir, "log"))
			cmd.Stdin, cmd.Stdout = socket, socket
			if cmd.Start() == nil {
				running.Go(func() { _ = cmd.Wait() }) // The client tells whether it worked.
			}
			socket.Close()
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
		if log, _ := os.ReadFile(filepath.Join(s.dir, "log")); t.Failed() {
			t.Logf("sshd:\n%s", log[max(0, len(log)-1500):])
		}
	})
	return s
}

func (s *SSH) write(name, text string) string {
	path := filepath.Join(s.dir, name)
	testkit.Check(s.repository.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// URL returns that of the repository, for a client that reaches the server at address.
func (s *SSH) URL(address string) string {
	me, err := user.Current()
	testkit.Check(s.repository.t, err)
	return "ssh://" + me.Username + "@" + address + s.repository.Bare
}

// KnownHost returns the server's line of a known_hosts file, for a client that reaches it at address.
func (s *SSH) KnownHost(address string) string {
	return knownhosts.Line([]string{address}, s.hostKey) + "\n"
}

// Authorize admits these lines of authorized_keys, and no others.
func (s *SSH) Authorize(keys string) { s.write("authorized_keys", keys+"\n") }
