package gitfetch_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/crypto/ssh"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/wire/gitfetch"
)

const token = "tok-hunter2"

func overHTTPS(repository *gittest.Repository, sent string) gitfetch.Remote {
	url, server := repository.ServeHTTPS(token)
	return gitfetch.Remote{URL: url, HTTPClient: server.Client(), Token: func(context.Context) (string, error) { return sent + "\n", nil }}
}

func overSSH(t *testing.T, repository *gittest.Repository) (gitfetch.Remote, *gittest.SSH) {
	_, private, _ := ed25519.GenerateKey(nil)
	key, err := ssh.NewSignerFromKey(private)
	if err != nil {
		t.Fatal(err)
	}
	server := repository.ServeSSH()
	server.Authorize(string(ssh.MarshalAuthorizedKey(key.PublicKey())))
	return gitfetch.Remote{
		URL: server.URL(server.Address), KnownHosts: []string{server.KnownHosts},
		Key: func(context.Context) (ssh.Signer, error) { return key, nil },
	}, server
}

func TestRefsOverEachTransport(t *testing.T) {
	testkit.Slow(t)
	scratch := t.TempDir()
	for name, open := range map[string]func(*testing.T, *gittest.Repository) gitfetch.Remote{
		"bare": func(_ *testing.T, r *gittest.Repository) gitfetch.Remote {
			return gitfetch.Remote{URL: "file://" + r.Bare}
		},
		"clone": func(_ *testing.T, r *gittest.Repository) gitfetch.Remote { return gitfetch.Remote{URL: r.Clone} },
		"https": func(_ *testing.T, r *gittest.Repository) gitfetch.Remote { return overHTTPS(r, token) },
		"azure": func(t *testing.T, r *gittest.Repository) gitfetch.Remote { return likeAzure(t, overHTTPS(r, token)) },
		"ssh":   func(t *testing.T, r *gittest.Repository) gitfetch.Remote { remote, _ := overSSH(t, r); return remote },
	} {
		t.Run(name, func(t *testing.T) {
			r := gittest.New(t)
			remote := open(t, r)
			t.Setenv("TMPDIR", scratch)
			if _, err := remote.Fetch(t.Context(), "", ""); err == nil {
				t.Error("an empty repository gave a commit")
			}
			ids := map[string]string{"old": r.Push(map[string]string{"a": "old"})}
			ids["tagged"] = r.Push(map[string]string{"a": "tagged"})
			r.Git("tag", "light")
			r.Git("tag", "both")
			r.Git("tag", "--annotate", "--message=v1", "v1")
			ids["main"] = r.Push(map[string]string{"a": "main"})
			r.Git("checkout", "--quiet", "-b", "both")
			r.Git("commit", "--quiet", "--allow-empty", "--message=other")
			r.Git("push", "--quiet", "origin", "refs/heads/both")
			r.Git("checkout", "--quiet", "main")

			for ref, want := range map[string]string{
				"": "main", "main": "main", "refs/tags/both": "tagged", "light": "tagged", "v1": "tagged",
				ids["tagged"]: "tagged", ids["old"]: "old", ids["old"][:8]: "old",
			} {
				commit, err := remote.Fetch(t.Context(), ref, "")
				if err != nil {
					t.Fatalf("%q: %v", ref, err)
				}
				text, err := fs.ReadFile(commit.Files, "a")
				if err := errors.Join(err, commit.Close()); err != nil || string(text) != want || commit.ID != ids[want] {
					t.Errorf("%q: got %q at %s, error %v; want %q", ref, text, commit.ID, err, want)
				}
				if again, err := remote.Fetch(t.Context(), ref, commit.ID); err != nil || again.Files != nil || again.ID != commit.ID {
					t.Errorf("%q: fetched again: %v, error %v", ref, again, err)
				}
			}
			for ref, cause := range map[string]string{"absent": "no branch or tag", "both": "both a branch and a tag", strings.Repeat("1", 40): "no commit", "1234567": "no branch, tag or commit"} {
				if _, err := remote.Fetch(t.Context(), ref, ""); err == nil || !strings.Contains(err.Error(), cause) {
					t.Errorf("%q: got %v, want %q", ref, err, cause)
				}
			}
			if left, _ := os.ReadDir(scratch); len(left) > 0 {
				t.Errorf("%d temporary folders were left", len(left))
			}
		})
	}
}

func TestFilesStayInsideTheCommit(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside")
	if err := os.WriteFile(outside, []byte("private"), 0o600); err != nil {
		t.Fatal(err)
	}
	r := gittest.New(t)
	r.Push(map[string]string{
		"good/a": "a", "good/a.b/c": "c", "good/link": "-> a.b/../a", "here": "-> good",
		"absolute": "-> " + outside, "up": "-> ../" + filepath.Base(filepath.Dir(outside)) + "/outside", "loop": "-> loop",
	})
	r.Git("update-index", "--add", "--cacheinfo", "160000,"+strings.Repeat("1", 40)+",module")
	r.Git("commit", "--quiet", "--message=module")
	commit, err := gitfetch.Remote{URL: r.Clone}.Fetch(t.Context(), "", "")
	if err != nil {
		t.Fatal(err)
	}
	defer commit.Close()
	good, err := fs.Sub(commit.Files, "good")
	if err := errors.Join(err, fstest.TestFS(good, "a", "a.b/c", "link")); err != nil {
		t.Error(err)
	}
	if text, err := fs.ReadFile(commit.Files, "here/link"); err != nil || string(text) != "a" {
		t.Errorf("got %q, error %v", text, err)
	}
	for name, cause := range map[string]string{"absolute": "leads out", "up": "leads out", "loop": "too many links", "module": "submodule", "../x": "invalid"} {
		if _, err := commit.Files.Open(name); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", name, err, cause)
		}
	}
}

func TestHTTPSRefusalsShowNoToken(t *testing.T) {
	r := gittest.New(t)
	r.Push(map[string]string{"a": "a"})
	wrong := overHTTPS(r, "wrong-hunter2")
	withURL := func(url string) gitfetch.Remote { return gitfetch.Remote{URL: url, HTTPClient: wrong.HTTPClient} }
	for cause, remote := range map[string]gitfetch.Remote{
		"token is wrong":     wrong,
		"needs a token":      withURL(wrong.URL),
		"access denied":      withURL(strings.Replace(wrong.URL, "//", "//hunter2@", 1)),
		"no such repository": withURL(strings.Replace(wrong.URL, "//", "//me:"+token+"@", 1) + "-absent"),
		"certificate":        {URL: wrong.URL, Token: wrong.Token},
		"not valid":          withURL("https://me:hunter2@127.0.0.1:port/a"),
	} {
		if _, err := remote.Fetch(t.Context(), "", ""); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestSSHRefusals(t *testing.T) {
	r := gittest.New(t)
	r.Push(map[string]string{"a": "a"})
	remote, server := overSSH(t, r)
	check := func(remote gitfetch.Remote, is error, cause string) {
		t.Helper()
		if _, err := remote.Fetch(t.Context(), "", ""); err == nil || is != nil && !errors.Is(err, is) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	absent := remote
	absent.URL += "-absent"
	check(absent, nil, "does not appear to be a git repository")

	other := r.ServeSSH()
	stranger := remote
	stranger.KnownHosts = []string{other.KnownHosts}
	check(stranger, gitfetch.ErrHostKey, strings.TrimSpace(server.KnownHost(server.Address)))
	if err := os.WriteFile(other.KnownHosts, []byte(other.KnownHost(server.Address)), 0o600); err != nil {
		t.Fatal(err)
	}
	check(stranger, gitfetch.ErrHostKey, "not its key")

	server.Authorize("")
	check(remote, gitfetch.ErrRefused, "does not accept the deploy key SHA256:")
}

func TestASilentServerCanBeGivenUp(t *testing.T) {
	remote, _ := overSSH(t, gittest.New(t))
	for _, scheme := range []string{"ssh", "https"} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		accepted := make(chan net.Conn, 1)
		go func() {
			connection, _ := listener.Accept()
			accepted <- connection
			cancel()
		}()
		remote.URL = scheme + "://" + listener.Addr().String() + "/a.git"
		if _, err := remote.Fetch(ctx, "", ""); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", scheme, err)
		}
		listener.Close()
		if connection := <-accepted; connection != nil {
			connection.Close()
		}
	}
}
