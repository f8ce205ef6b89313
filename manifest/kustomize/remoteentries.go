package kustomize

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// useFetchedBases has the kustomization at path name the folders that its remote bases were fetched to.
func (r *reader) useFetchedBases(k *kustomization, path string) (err error) {
	replaced := false
	for _, paths := range [][]string{k.Resources, k.Bases, k.Components, k.Generators, k.Transformers, k.Validators} { //nolint:staticcheck // Kustomize still builds the deprecated fields.
		for i, address := range paths {
			if dir, has := r.job.Bases[address]; has {
				paths[i], _ = filepath.Rel(k.dir.String(), dir) // Both are absolute.
				replaced = true
			}
		}
	}
	if replaced {
		var text string
		text, err = toJSON(k.Kustomization)
		r.prepared[path] = []byte(text)
	}
	return err
}

// prepareRemote takes an entry that is a URL. In a confined build, one that has not been fetched yet is noted as needed.
func (r *reader) prepareRemote(k *kustomization, e entry, with preparation) error {
	if r.job.Confined && isMalformed(e.path) { // No part of it may be quoted, since there is no telling where a password ends.
		return k.errorAt(entry{at: e.at}, errors.New("the URL is not valid; in a password, characters such as / ? # and % must be percent-encoded"))
	}
	n := need{Address: e.path, Base: e.at[0] == "components" || e.mayBeFolder() && namesBase(e.path)}
	if !n.Base {
		n.Address = asRequested(e.path)
	}
	if _, has := r.job.Files[n.Address]; !r.job.Confined || has && !n.Base {
		r.prepareDownload(e.path, with)
		return nil
	}
	refusal := k.errorAt(e, refuseRemote("a URL"))
	if address, _, _ := strings.Cut(e.path, "?"); !e.secret {
		refusal = k.errorAt(entry{at: e.at}, refuseRemote(withoutCredentials(address)))
	}
	known := func(other need) bool { return other.Address == n.Address && other.Base == n.Base }
	if n.Source = k.sourceOf(e); !e.secret && (n.Base || remoteFile.MatchString(e.path)) && !slices.ContainsFunc(r.needs, known) {
		r.needs = append(r.needs, n)
	}
	// It ends the build once the other files are read, which the caller may want to know of.
	r.refusal = cmp.Or(r.refusal, refusal)
	return nil
}

var (
	remoteFile = regexp.MustCompile(`(?i)^https?:`)
	// remote matches all that kustomize takes for a URL or a git repository.
	remote      = regexp.MustCompile(`(?i)^(git::|(https?|ssh|file):|github\.com[/:]|[a-z][a-z0-9-]*@)`)
	credentials = regexp.MustCompile(`://[^/\s]+@`)
)

func isRemote(path string) bool { return remote.MatchString(path) }

func withoutCredentials(text string) string { return credentials.ReplaceAllString(text, "://") }

// ErrRemote marks a remote file or base in a [Folder] with an FS and without Remotes.
var ErrRemote = errors.New("nothing remote is fetched here")

func refuseRemote(address string) error {
	return fmt.Errorf("%s is named, but %w; keep a copy beside the kustomization", address, ErrRemote)
}

// isMalformed reports whether an HTTP address cannot be parsed.
func isMalformed(address string) bool {
	address = strings.TrimPrefix(address, "git::")
	_, err := url.Parse(address)
	return err != nil && remoteFile.MatchString(address)
}
