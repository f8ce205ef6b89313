package gitfetch_test

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"testing"

	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/transport"

	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/wire/gitfetch"
)

// behindFront puts a server in front of real git. It answers 400 to a request for a pack unless accepts says otherwise.
func behindFront(t *testing.T, remote gitfetch.Remote, accepts func(request []byte) bool, modify func(*http.Response) error) gitfetch.Remote {
	t.Helper()
	address, err := url.Parse(remote.URL)
	if err != nil {
		t.Fatal(err)
	}
	git := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: address.Scheme, Host: address.Host})
	git.Transport, git.ModifyResponse = remote.HTTPClient.Transport, modify
	front := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodPost && !accepts(body) {
			http.Error(w, "TF401041: The Git protocol sent is not as expected", http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		git.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	remote.URL, remote.HTTPClient = front.URL+address.Path, front.Client()
	return remote
}

func offersMultiAck(request []byte) bool { return bytes.Contains(request, []byte(" multi_ack")) }

func likeAzure(t *testing.T, remote gitfetch.Remote) gitfetch.Remote {
	return behindFront(t, remote, offersMultiAck, nil)
}

func TestMultiAckIsOfferedJustWhereItIsAdvertised(t *testing.T) {
	r := gittest.New(t)
	withoutMultiAck := func(response *http.Response) error {
		body, err := io.ReadAll(response.Body)
		response.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte("multi_ack"), []byte("other_cap"))))
		return err
	}
	for name, remote := range map[string]gitfetch.Remote{
		"demanded": likeAzure(t, overHTTPS(r, token)),
		"unknown":  behindFront(t, overHTTPS(r, token), func(request []byte) bool { return !offersMultiAck(request) }, withoutMultiAck),
	} {
		have := ""
		for round := range 3 {
			want := fmt.Sprint(name, round)
			id := r.Push(map[string]string{"a": want})
			commit, err := remote.Fetch(t.Context(), "main", have)
			if err != nil {
				t.Fatalf("%s: %v", want, err)
			}
			if text, err := fs.ReadFile(commit.Files, "a"); string(text) != want || commit.ID != id || commit.Close() != nil {
				t.Errorf("%s: got %q at %s, error %v", want, text, commit.ID, err)
			}
			have = id
		}
	}
	if !slices.Contains(transport.UnsupportedCapabilities, capability.MultiACK) {
		t.Error("go-git's global setting was changed")
	}
}
