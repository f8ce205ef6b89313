package apps

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/internal/wire/gitfetch"
	"github.com/thole-dev/thole/manifest/chart"
)

// RemoteKind says what a [Remote] is.
type RemoteKind int

// The kinds of remotes.
const (
	RemoteGit   RemoteKind = iota // a git repository
	RemoteOCI                     // the files of an artifact in a registry
	RemoteChart                   // a chart in a Helm repository or a registry
	RemoteFile                    // a file that a kustomization names by its URL
)

// Remote is one revision, or the newest in a range, of a source outside the repository.
type Remote struct {
	Kind RemoteKind
	URL  string
	// Chart is the chart's name within a Helm repository.
	Chart string
	// Ref is a branch, a tag, a commit or a digest. Without it Semver, a version or a range, picks among the tags that match Filter.
	Ref, Semver, Filter string
	// MediaType picks an artifact's layer.
	MediaType string
	// Credentials are what Flux keeps in a source's Secrets, under the same keys.
	Credentials map[string][]byte
	// Restricted says that the source is a tenant's: one with a service account, or in a project. It gets neither the user's logins nor the local disk.
	Restricted bool
	// Insecure allows plain HTTP to a registry, and PassCredentials sends the login to any host that a Helm repository names.
	Insecure, PassCredentials bool
}

// String names the remote, without credentials.
func (r Remote) String() string {
	return strings.Join(strings.Fields(gitfetch.Remote{URL: r.URL}.String()+" "+r.Chart+" "+r.Ref+" "+r.Semver), " ")
}

// Key is the same for equal remotes, and gives away no credentials.
func (r Remote) Key() string {
	type fields Remote // It has no String method.
	return digest(fmt.Appendf(nil, "%#v", fields(r)))
}

// Artifact is a remote as it was fetched.
type Artifact struct {
	// Revision is a commit, a digest or an entity tag.
	Revision string
	// Files must be safe for concurrent use. A [RemoteChart] has Chart instead, and a [RemoteFile] Data.
	Files fs.FS
	Chart *chart.Chart
	Data  []byte
}

var scpLike = regexp.MustCompile(`^[^/:]+@[^/:]+:`)

func sameURL(a, b string) bool { return canonical(a) == canonical(b) }

// canonical is the same for the spellings of a repository's address, over HTTPS and over SSH.
func canonical(address string) string {
	if address = strings.TrimSpace(address); scpLike.MatchString(address) {
		address = "ssh://" + strings.Replace(address, ":", "/", 1)
	}
	if parsed, err := url.Parse(address); err == nil && parsed.Scheme != "" {
		address = parsed.Host
		if slices.Contains([]string{"22", "80", "443"}, parsed.Port()) {
			address = parsed.Hostname()
		}
		address += "/" + strings.TrimLeft(parsed.Path, "/")
	}
	return strings.TrimSuffix(strings.TrimRight(strings.ToLower(address), "/"), ".git")
}

// atHand returns a remote's files if they need no fetch: it is the repository itself, or is mapped to a folder.
func (x *expanding) atHand(r Remote) (Artifact, bool) {
	for _, mapped := range slices.Sorted(maps.Keys(x.env.Sources)) {
		if fsys := x.env.Sources[mapped]; fsys == nil && sameURL(mapped, r.URL) {
			return x.itself(), true
		} else if sameURL(mapped, r.URL) {
			return Artifact{Files: files.Filter(fsys, nil)}, true
		}
	}
	if x.isItself(r) {
		return x.itself(), true
	}
	if r.Kind != RemoteGit || r.Semver != "" || x.env.Commits == nil || !x.isItself(Remote{URL: r.URL}) {
		return Artifact{}, false
	}
	return x.env.Commits(r.Ref)
}

func (x *expanding) isItself(r Remote) bool {
	for mapped, fsys := range x.env.Sources {
		if sameURL(mapped, r.URL) {
			return fsys == nil
		}
	}
	if r.Kind != RemoteGit || r.Semver != "" {
		return false
	}
	urls, refs := x.env.URLs, append([]string{"", "HEAD", x.env.Revision}, x.env.Branches...)
	if x.env.OtherBranch {
		refs = refs[2:]
	}
	if own, ok := x.fluxSystem(); ok {
		urls, refs = append(slices.Clip(urls), own.URL), append(refs, strings.TrimPrefix(own.Ref, "refs/heads/"))
	}
	return slices.Contains(refs, strings.TrimPrefix(r.Ref, "refs/heads/")) && slices.ContainsFunc(urls, func(own string) bool { return sameURL(own, r.URL) })
}

func (x *expanding) itself() Artifact {
	return Artifact{Revision: x.env.Revision, Files: files.Filter(x.checkout, nil)}
}

// offline fails if nothing may be fetched. Any fault of the source's declaration is then only mentioned, since the source is not used.
func (x *expanding) offline(r Remote, fault error) error {
	switch {
	case x.env.Fetch != nil:
		return fault
	case fault != nil:
		return notExpandedf("%s would have to be fetched; and %v", r, fault)
	}
	return notExpandedf("%s would have to be fetched", r)
}

func (x *expanding) fetch(ctx context.Context, r Remote) (Artifact, error) {
	x.Reads.Remotes = append(x.Reads.Remotes, r.Key())
	return x.env.Fetch(ctx, r)
}
