package gitfetch

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/storer"
)

const fullID = 40

var commitID = regexp.MustCompile(`^[0-9a-fA-F]{7,40}$`)

// refs maps the full names of references, and HEAD, to commits.
type refs map[string]plumbing.Hash

func advertisedRefs(advertised *packp.AdvRefs) refs {
	all := refs{}
	for name, hash := range advertised.References {
		if commit, annotated := advertised.Peeled[name]; annotated {
			hash = commit
		}
		all[name] = hash
	}
	if advertised.Head != nil {
		all["HEAD"] = *advertised.Head
	}
	return all
}

// resolve returns the ID that ref names, or the beginning of one if ref is just that.
func (r refs) resolve(ref string) (string, error) {
	if ref == "" {
		ref = "HEAD"
	}
	if versions, isRange := strings.CutPrefix(ref, SemverPrefix); isRange {
		return r.highest(versions)
	}
	// A branch named after a commit must not stand in for it.
	if len(ref) == fullID && commitID.MatchString(ref) {
		return strings.ToLower(ref), nil
	}
	exact, isExact := r[ref]
	branch, isBranch := r["refs/heads/"+ref]
	tag, isTag := r["refs/tags/"+ref]
	switch {
	case isExact:
		return exact.String(), nil
	case isBranch && isTag && branch != tag:
		return "", fmt.Errorf("%q is both a branch and a tag; name refs/heads/%[1]s or refs/tags/%[1]s", ref)
	case isBranch:
		return branch.String(), nil
	case isTag:
		return tag.String(), nil
	case commitID.MatchString(ref):
		return strings.ToLower(ref), nil
	case ref == "HEAD":
		return "", errors.New("the repository has no default branch, or no commit on it; name a branch")
	}
	return "", fmt.Errorf("the repository has no branch or tag %q", ref)
}

// SemverPrefix and a range of versions, as in "semver:^1.2", name the highest tag in that range. No reference has a colon.
const SemverPrefix = "semver:"

func (r refs) highest(versions string) (string, error) {
	constraint, err := semver.NewConstraint(versions)
	if err != nil {
		return "", fmt.Errorf("%q is no range of versions: %w", versions, err)
	}
	var best *semver.Version
	for _, name := range slices.Sorted(maps.Keys(r)) {
		tag, isTag := strings.CutPrefix(name, "refs/tags/")
		if version, err := semver.NewVersion(tag); isTag && err == nil && constraint.Check(version) && (best == nil || !version.LessThan(best)) {
			best = version
		}
	}
	if best == nil {
		return "", fmt.Errorf("the repository has no tag in the range %q", versions)
	}
	return r["refs/tags/"+best.Original()].String(), nil
}

// readCommit takes the ID of a commit or a tag, or the beginning of a commit's.
func readCommit(store storer.EncodedObjectStorer, id string) (*Commit, error) {
	hash := plumbing.NewHash(id)
	if len(id) < fullID {
		var err error
		if hash, err = completeID(store, id); err != nil {
			return nil, err
		}
	}
	for {
		switch found, err := object.GetObject(store, hash); found := found.(type) {
		case *object.Tag:
			hash = found.Target
		case *object.Commit:
			return &Commit{ID: hash.String(), Files: &treeFS{contents: &contents{store: store}, root: found.TreeHash}}, nil
		default:
			if err != nil && !errors.Is(err, plumbing.ErrObjectNotFound) {
				return nil, err
			}
			return nil, fmt.Errorf("the repository has no commit %s", id)
		}
	}
}

func completeID(store storer.EncodedObjectStorer, prefix string) (plumbing.Hash, error) {
	commits, err := store.IterEncodedObjects(plumbing.CommitObject)
	if err != nil {
		return plumbing.ZeroHash, err
	}
	var found plumbing.Hash
	err = commits.ForEach(func(commit plumbing.EncodedObject) error {
		if hash := commit.Hash(); strings.HasPrefix(hash.String(), prefix) && hash != found {
			if !found.IsZero() {
				return fmt.Errorf("several commits begin with %s", prefix)
			}
			found = hash
		}
		return nil
	})
	if err == nil && found.IsZero() {
		err = fmt.Errorf("the repository has no branch, tag or commit %q", prefix)
	}
	return found, err
}
