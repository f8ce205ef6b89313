package kustomize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// maxRemotes bounds the remote files and bases of one build.
const maxRemotes = 100

// Remotes fetch what a [Folder] with an FS names by URL. They are called between builds, by the goroutine that renders.
type Remotes struct {
	// File returns what an HTTP or HTTPS address serves.
	File func(ctx context.Context, address string) ([]byte, error)
	// Repository returns the files of a git repository at a branch, tag or commit, or if ref is empty, at its default branch.
	Repository func(ctx context.Context, address, ref string) (fs.FS, error)
}

// need is a remote file or base that a build has stopped for.
type need struct {
	Address string
	Base    bool
	Source  manifest.Source
}

// fetch gives the next try of the job what the last one has lacked. The budget counts the files.
func (r *Remotes) fetch(ctx context.Context, n need, j *job, into mounts, budget *document.Budget) (err error) {
	if len(j.Files)+len(j.Bases) >= maxRemotes {
		return fmt.Errorf("%w: more than %d remote files and bases", manifest.ErrLimit, maxRemotes)
	}
	if !n.Base {
		j.Files[n.Address], err = r.File(ctx, n.Address)
		return cmp.Or(err, budget.SpendBytes(len(j.Files[n.Address])))
	}
	base := parseBase(n.Address)
	if !fs.ValidPath(base.dir) {
		return fmt.Errorf("the folder of the base in %s leaves that repository", withoutCredentials(base.repository))
	}
	files, err := r.Repository(ctx, base.repository, base.ref)
	if err != nil {
		return err
	}
	if _, err := fs.Stat(files, base.dir); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s has no folder %s", withoutCredentials(base.repository), base.dir)
	}
	name := base.String()
	for into.bases[name] != nil {
		name += "'"
	}
	into.bases[name], j.Bases[n.Address] = files, mount(path.Join(name, base.dir))
	return nil
}

// leavesBase reports whether a resolved path leads from a remote base back into the repository that uses it.
func (j *job) leavesBase(from, to string) bool { return j.isFetched(from) && !j.isFetched(to) }

// isFetched reports whether a resolved path is in the repository of a remote base.
func (j *job) isFetched(name string) bool {
	top := func(name string) string {
		top, _, _ := strings.Cut(unmount(name), "/")
		return top
	}
	for _, dir := range j.Bases {
		if top(dir) == top(name) {
			return true
		}
	}
	return false
}

// remoteBase is a folder of a git repository.
type remoteBase struct{ repository, dir, ref string }

var (
	// hostPart ends where the repository's path begins: in a URL, after "user@host", or after GitHub's bare name.
	hostPart = regexp.MustCompile(`(?i)^((https?|ssh)://[^/]*/|file://|[^/:]*[/:])`)
	// repositoryPart has, in the order of trying, the ways in which a path says where its repository ends. Without any, that is after two names.
	repositoryPart = []*regexp.Regexp{
		regexp.MustCompile(`^(.*?_git/[^/]*)(.*)`), regexp.MustCompile(`^(.*?)//(.*)`), regexp.MustCompile(`^(.*?\.git)(/.*|$)`), regexp.MustCompile(`^([^/]+/[^/]+|.*)(.*)`),
	}
	repositoryHost = regexp.MustCompile(`(?i)^https?://(github\.com|gitlab\.com|bitbucket\.org)/`)
	servesFile     = regexp.MustCompile(`(?i)\.(ya?ml|json)$|/raw$|^([^/]*/){5}(-/)?(raw|releases)/`)
)

// parseBase reads an address as kustomize does.
func parseBase(address string) (base remoteBase) {
	address, query, _ := strings.Cut(strings.TrimPrefix(address, "git::"), "?")
	settings, _ := url.ParseQuery(query) // Kustomize passes over what it cannot read.
	host := hostPart.FindString(address)
	rest := address[len(host):]
	if strings.EqualFold(strings.TrimRight(host, "/:"), "github.com") {
		host = "https://github.com/"
	}
	for _, pattern := range repositoryPart {
		if parts := pattern.FindStringSubmatch(rest); parts != nil {
			return remoteBase{host + parts[1], path.Clean(strings.TrimLeft(parts[2], "/")), cmp.Or(settings.Get("ref"), settings.Get("version"))}
		}
	}
	return base
}

// String is the name under which the repository appears among a build's files, and so in messages.
func (b remoteBase) String() string {
	_, name, _ := strings.Cut(strings.TrimSuffix(b.repository, ".git"), hostPart.FindString(b.repository))
	return "<" + strings.NewReplacer("/", ":", `\`, ":").Replace(strings.TrimSuffix(name+"@"+b.ref, "@")) + ">"
}

// namesBase tells a repository from a file by the address alone. Kustomize tries both.
func namesBase(address string) bool {
	location, _, _ := strings.Cut(address, "?")
	if !remoteFile.MatchString(address) {
		return true
	} else if servesFile.MatchString(location) {
		return false
	}
	rest := location[len(hostPart.FindString(location)):]
	marks := func(pattern *regexp.Regexp) bool { return pattern.MatchString(rest) }
	return parseBase(address).ref != "" || repositoryHost.MatchString(location) || slices.ContainsFunc(repositoryPart[:3], marks)
}

// mounts is a file system with the repositories of remote bases as further folders of its root. Those are not listed.
type mounts struct {
	own   fs.FS
	bases map[string]fs.FS
}

func (m mounts) locate(name string) (fs.FS, string) {
	if top, rest, _ := strings.Cut(name, "/"); m.bases[top] != nil {
		return m.bases[top], cmp.Or(rest, ".")
	}
	return m.own, name
}

func (m mounts) Open(name string) (fs.File, error) {
	fsys, name := m.locate(name)
	return fsys.Open(name)
}

func (m mounts) Stat(name string) (fs.FileInfo, error)      { return fs.Stat(m.locate(name)) }
func (m mounts) Lstat(name string) (fs.FileInfo, error)     { return fs.Lstat(m.locate(name)) }
func (m mounts) ReadLink(name string) (string, error)       { return fs.ReadLink(m.locate(name)) }
func (m mounts) ReadDir(name string) ([]fs.DirEntry, error) { return fs.ReadDir(m.locate(name)) }
