// Package gitfetch reads one commit of a git repository as a file system. It checks
// nothing out and runs no program, so the commit's paths and links can reach nothing else.
package gitfetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
	"github.com/go-git/go-git/v5/plumbing/transport"
	"github.com/go-git/go-git/v5/storage/filesystem"
	"golang.org/x/crypto/ssh"
)

const (
	// maxPack bounds a download.
	maxPack = 1 << 30
	// Objects are cached up to cacheSize in all, and one above largeObject is never read whole.
	cacheSize, largeObject = 16 << 20, 8 << 20
)

// Remote is a repository and the way into it.
type Remote struct {
	URL string

	// For HTTPS. Token may be nil.
	Token      func(context.Context) (string, error)
	HTTPClient *http.Client

	// For SSH.
	Key        func(context.Context) (ssh.Signer, error)
	KnownHosts []string
}

// Commit is a fetched commit. It must be closed.
type Commit struct {
	ID string
	// DefaultBranch is the repository's, if it says. It comes only with Files.
	DefaultBranch string
	// Files is nil if the commit is the one that the caller already had. It is safe for concurrent use.
	Files fs.FS

	close func() error
}

// Close frees what holds the commit's files.
func (c *Commit) Close() error {
	if c.close == nil {
		return nil
	}
	return c.close()
}

// session is one conversation with a server's upload-pack.
type session interface {
	AdvertisedReferencesContext(context.Context) (*packp.AdvRefs, error)
	UploadPack(context.Context, *packp.UploadPackRequest) (*packp.UploadPackResponse, error)
	Close() error
}

var (
	urlUser = regexp.MustCompile(`(?i)^(https?://)[^/]*@`)
	urlPass = regexp.MustCompile(`^([a-zA-Z+]+://[^/:@]*):[^/]*@`)
)

// String returns the URL without credentials. Over HTTP the user may itself be a token.
func (r Remote) String() string {
	address, _, _ := strings.Cut(r.URL, "?")
	return urlPass.ReplaceAllString(urlUser.ReplaceAllString(address, "$1"), "$1@")
}

// Fetch returns the commit that ref names: a branch, a tag, a full reference, a commit's ID or
// its beginning, or, if empty, the default branch. It downloads nothing if that commit is have.
func (r Remote) Fetch(ctx context.Context, ref, have string) (*Commit, error) {
	endpoint, err := transport.NewEndpoint(r.URL)
	if err != nil || r.URL == "" {
		// The parser's message would quote any password.
		return nil, errors.New("the repository's URL is not valid")
	}
	var commit *Commit
	switch endpoint.Protocol {
	case "file":
		commit, err = openLocal(endpoint, ref, have)
	case "https", "http":
		commit, err = r.fetchHTTP(ctx, endpoint, ref, have)
	case "ssh":
		commit, err = r.fetchSSH(ctx, endpoint, ref, have)
	default:
		err = fmt.Errorf("%s:// is not supported; use https://, ssh:// or file://", endpoint.Protocol)
	}
	if err == nil {
		return commit, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return nil, fmt.Errorf("fetch %s: %w", r, err)
}

func fetch(ctx context.Context, s session, ref, have string) (*Commit, error) {
	defer s.Close()
	advertised, err := s.AdvertisedReferencesContext(ctx)
	if err != nil {
		return nil, err
	}
	id, err := advertisedRefs(advertised).resolve(ref)
	if err != nil {
		return nil, err
	}
	if have != "" && strings.HasPrefix(have, id) {
		return &Commit{ID: have}, nil
	}
	request, err := newRequest(advertised, id)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "thole-git-")
	if err != nil {
		return nil, err
	}
	store := filesystem.NewStorageWithOptions(osfs.New(dir), cache.NewObjectLRU(cacheSize),
		filesystem.Options{KeepDescriptors: true, LargeObjectThreshold: largeObject})
	discard := func() error { return errors.Join(store.Close(), os.RemoveAll(dir)) }
	var commit *Commit
	if err = download(ctx, s, request, store); err == nil {
		commit, err = readCommit(store, id)
	}
	if err != nil {
		return nil, errors.Join(err, discard())
	}
	for _, link := range advertised.Capabilities.Get(capability.SymRef) {
		if branch, ok := strings.CutPrefix(link, "HEAD:refs/heads/"); ok {
			commit.DefaultBranch = branch
		}
	}
	commit.close = discard
	return commit, nil
}

// newRequest asks for one commit without its history where the server allows, and else for all there is.
func newRequest(advertised *packp.AdvRefs, id string) (*packp.UploadPackRequest, error) {
	offered := advertised.Capabilities
	request := packp.NewUploadPackRequestFromCapabilities(offered)
	request.Capabilities.Delete(capability.ThinPack) // go-git cannot read one.
	if offered.Supports(capability.NoProgress) {
		if err := request.Capabilities.Set(capability.NoProgress); err != nil {
			return nil, err
		}
	}
	want := plumbing.NewHash(id)
	direct := len(id) == fullID && (offered.Supports(capability.AllowReachableSHA1InWant) || advertised.Head != nil && *advertised.Head == want)
	for name, hash := range advertised.References {
		if len(id) == fullID && (hash == want || advertised.Peeled[name] == want) {
			want, direct = hash, true
			break
		}
		if strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/") {
			request.Wants = append(request.Wants, hash)
		}
	}
	if !direct {
		plumbing.HashesSort(request.Wants)
		request.Wants = slices.Compact(request.Wants)
		return request, nil
	}
	request.Wants = []plumbing.Hash{want}
	if !offered.Supports(capability.Shallow) {
		return request, nil
	}
	request.Depth = packp.DepthCommits(1)
	return request, request.Capabilities.Set(capability.Shallow)
}

func download(ctx context.Context, s session, request *packp.UploadPackRequest, store *filesystem.Storage) error {
	response, err := s.UploadPack(ctx, request)
	if err != nil {
		return err
	}
	defer response.Close()
	pack := &io.LimitedReader{R: response, N: maxPack}
	if request.Capabilities.Supports(capability.Sideband64k) {
		pack.R = sideband.NewDemuxer(sideband.Sideband64k, response)
	} else if request.Capabilities.Supports(capability.Sideband) {
		pack.R = sideband.NewDemuxer(sideband.Sideband, response)
	}
	err = packfile.UpdateObjectStorage(store, pack)
	if pack.N == 0 {
		return fmt.Errorf("the download is larger than %d GiB", maxPack>>30)
	}
	return err
}
