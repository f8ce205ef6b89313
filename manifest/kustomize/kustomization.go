package kustomize

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

const (
	// maxKustomizations bounds the kustomizations of one build. A base counts each time that it is used, as it is built each time.
	maxKustomizations = 25_000
	maxBaseDepth      = 64
)

// kustomization is one whose files have all been read and checked.
type kustomization struct {
	types.Kustomization
	dir     filesys.ConfirmedDir
	name    string
	locator *document.Locator

	// members are its resources, in order. They are incomplete if it has remote ones.
	members   []member
	hasRemote bool
	// size counts it and every use of a base beneath it. It is 0 until all of those are loaded.
	size int
	// uses has an element for each time that it is built.
	uses []namespaces
}

// member is an object or a base.
type member struct {
	object *resource
	base   *kustomization
}

// entry is a path in a kustomization.
type entry struct {
	path string
	at   []string // the keys and indexes that lead to it
	// secret is set within a Secret's generator, where a mistake can put a value in the place of a path.
	secret bool
}

func entries(paths []string, at ...string) []entry {
	all := make([]entry, len(paths))
	for i, path := range paths {
		all[i] = entry{path: path, at: append(at[:len(at):len(at)], strconv.Itoa(i))}
	}
	return all
}

// mayBeFolder reports whether the entry is in a list that takes both files and kustomizations.
func (e entry) mayBeFolder() bool {
	return len(e.at) == 2 && slices.Contains([]string{"resources", "bases", "generators", "transformers", "validators"}, e.at[0])
}

// plainPath matches the paths that a message may quote. Any other may be a literal that has slipped out of its generator.
var plainPath = regexp.MustCompile(`^[\pL\pN_./\\@-]+$`)

func (k *kustomization) errorAt(e entry, err error) error {
	what := e.at[0]
	if plainPath.MatchString(e.path) && !e.secret {
		what += ": " + e.path
	}
	return &manifest.Error{Source: k.sourceOf(e), Err: fmt.Errorf("%s: %w", what, err)}
}

func (k *kustomization) sourceOf(e entry) manifest.Source {
	return manifest.Source{File: k.name, Line: k.locator.Line(0, e.at)}
}

var errNoKustomization = errors.New("the folder has no kustomization.yaml, kustomization.yml or Kustomization")

// load reads the kustomization in a resolved folder, with all the files and bases that it names.
func (r *reader) load(dir string, depth int) (*kustomization, error) {
	if k := r.kustomizations[dir]; k != nil {
		return k, nil
	}
	k := &kustomization{dir: filesys.ConfirmedDir(dir)}
	var path string
	for _, base := range konfig.RecognizedKustomizationFileNames() {
		switch in, file, err := r.CleanedAbs(k.dir.Join(base)); {
		case errors.Is(err, fs.ErrNotExist), err == nil && file == "":
		case err != nil:
			return nil, errorIn(r.name(k.dir.Join(base)), err)
		case path != "":
			return nil, errorIn(r.name(dir), errors.New("the folder has more than one kustomization file"))
		default:
			path, k.name = in.Join(file), r.name(k.dir.Join(base))
		}
	}
	if path == "" {
		return nil, errorIn(r.name(dir), errNoKustomization)
	}
	r.kustomizations[dir], r.top = k, cmp.Or(r.top, k.name)
	err := r.prepare(path, func(name string, raw []byte) ([]byte, error) { return r.decode(k, name, raw) })
	if err != nil {
		return nil, err
	}
	if err := r.useFetchedBases(k, path); err != nil {
		return nil, err
	}
	size := 1
	for _, field := range []struct {
		name  string
		paths []string
	}{{"resources", k.Resources}, {"bases", k.Bases}, {"components", k.Components}} { //nolint:staticcheck // Kustomize still builds the deprecated fields.
		for _, e := range entries(field.paths, field.name) {
			base, err := r.addMember(k, e, depth)
			if err != nil {
				return nil, err
			}
			if base != nil {
				size += base.size
			}
			if size > maxKustomizations {
				return nil, k.errorAt(e, fmt.Errorf("%w: more than %d kustomizations, counting each use of a base", manifest.ErrLimit, maxKustomizations))
			}
		}
	}
	if err := r.prepareOthers(k, depth); err != nil {
		return nil, err
	}
	k.FixKustomization()
	k.size = size
	return k, r.prepareCharts(k, path)
}

func (r *reader) decode(k *kustomization, name string, raw []byte) ([]byte, error) {
	docs, text, err := r.parse(name, raw)
	if err := cmp.Or(err, onlyOne(docs)); err != nil {
		return nil, err
	}
	if len(docs) == 0 {
		return nil, errors.New("the kustomization is empty")
	}
	k.locator = document.NewLocator(docs[0].part)
	if err := k.Unmarshal([]byte(text)); err != nil {
		return nil, r.withoutInput(err)
	}
	// Characters that are written as escapes need the mask too, since kustomize writes its settings out and reads them again.
	unescaped, err := toJSON(k.Kustomization)
	if err != nil || !strings.ContainsFunc(unescaped, document.NeedsMask) {
		return []byte(text), err
	}
	if text, err = r.mask(document.Unmask(unescaped)); err != nil {
		return nil, err
	}
	return []byte(text), k.Unmarshal([]byte(text))
}

// addMember adds the objects of a resource file, or a base or component, which it also returns.
func (r *reader) addMember(k *kustomization, e entry, depth int) (*kustomization, error) {
	addObjects := func(name string, raw []byte) ([]byte, error) {
		objects, text, err := r.objectsIn(name, raw)
		for _, o := range objects {
			k.members = append(k.members, member{object: o})
			r.byKind[o.GetKind()] = append(r.byKind[o.GetKind()], o)
		}
		return text, err
	}
	dir, file, err := r.resolve(k, e)
	if isRemote(e.path) && (err != nil || file == "") {
		k.hasRemote = true
		return nil, r.prepareRemote(k, e, addObjects)
	}
	if err != nil || file != "" {
		return nil, r.prepareFile(k, e, addObjects)
	}
	base, err := r.loadBase(k, e, dir, depth)
	if err == nil {
		k.members = append(k.members, member{base: base})
	}
	return base, err
}

// loadBase loads the kustomization in the folder that an entry has resolved to.
func (r *reader) loadBase(k *kustomization, e entry, dir filesys.ConfirmedDir, depth int) (*kustomization, error) {
	if depth == maxBaseDepth {
		return nil, k.errorAt(e, fmt.Errorf("%w: bases are nested more than %d deep", manifest.ErrLimit, maxBaseDepth))
	}
	base, err := r.load(dir.String(), depth+1)
	switch {
	case err != nil:
		return nil, err
	case base.size == 0:
		return nil, k.errorAt(e, errors.New("a cycle: this base includes the kustomization that names it"))
	}
	return base, nil
}

func (k *kustomization) pathOf(e entry) string {
	if filepath.IsAbs(e.path) {
		return e.path
	}
	return k.dir.Join(e.path)
}

var errOutsideBase = errors.New("this is outside the repository of this remote base")

// resolve finds what a kustomization names.
func (r *reader) resolve(k *kustomization, e entry) (filesys.ConfirmedDir, string, error) {
	dir, file, err := r.CleanedAbs(k.pathOf(e))
	if err == nil && r.job.leavesBase(k.dir.String(), dir.String()) {
		return "", "", errOutsideBase
	}
	return dir, file, err
}

// prepareFile prepares a file that the kustomization names. Without a preparation, kustomize gets the file byte for byte.
func (r *reader) prepareFile(k *kustomization, e entry, with preparation) error {
	if remoteFile.MatchString(e.path) {
		return r.prepareRemote(k, e, with)
	}
	dir, file, err := r.resolve(k, e)
	switch {
	case err != nil:
		return k.errorAt(e, err)
	case file == "":
		return k.errorAt(e, errors.New("this is a folder, but must be a file"))
	case !dir.HasPrefix(k.dir) && !r.job.AnyFile:
		return k.errorAt(e, errors.New("the file is outside the kustomization's folder; only a base, with a kustomization of its own, may be"))
	case with == nil:
		r.asData[dir.Join(file)] = true
		_, err := r.read(dir.Join(file))
		return err
	}
	return r.prepare(dir.Join(file), with)
}
