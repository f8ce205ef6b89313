package chart

import (
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path"
	"strings"

	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/manifest"
)

// ErrOffline says that a chart or a dependency would have to be fetched, and [Loader.Offline] is set.
var ErrOffline = errors.New("it would have to be fetched, and nothing is fetched offline")

// Source says where a chart is.
type Source struct {
	// Chart is one of
	//
	//   - the path of a folder or a .tgz archive;
	//   - oci://HOST/PATH, with or without a :TAG or an @DIGEST;
	//   - the http or https URL of an archive;
	//   - a name in Repository;
	//   - REPOSITORY/NAME, for a repository that "helm repo add" has named.
	Chart string
	// Repository is the http, https or oci URL of a repository.
	Repository string
	// Version is a version, or a range such as "^1.2", of which the highest is taken. The default is
	// the highest that is no pre-release. A folder or an archive must have a version that fits.
	Version string
	// FS, if set, is where a path is looked up, and suits a chart that is not trusted: no file outside it is read.
	FS fs.FS
}

// String returns the chart and its repository, without credentials.
func (s Source) String() string {
	if s.Repository != "" {
		return strings.TrimSuffix(shownURL(s.Repository), "/") + "/" + s.Chart
	}
	return shownURL(s.Chart)
}

func isURL(text string) bool { return strings.Contains(text, "://") }

func shownURL(text string) string {
	if !isURL(text) {
		return text
	}
	address, err := url.Parse(text)
	if err != nil {
		scheme, _, _ := strings.Cut(text, "://")
		return scheme + "://…"
	}
	return download.Name(address)
}

// Loader loads charts. Its zero value is ready to use, and goroutines may share one.
type Loader struct {
	// Offline makes whatever needs the network fail with [ErrOffline].
	Offline bool
	// Access says how to reach the chart's repository or registry.
	Access Access
	// Isolated keeps the logins and repositories in Helm's and Docker's files from being used, as suits another's chart.
	Isolated bool
	// CacheDir holds downloads, by digest. The default is "charts" in $THOLE_CACHE_DIR, or else in
	// "thole" in [os.UserCacheDir]. Where it cannot be written, nothing is kept. Past 256 MiB, those that were used longest ago are deleted.
	CacheDir string
	// Mirror, if set, is asked about the chart and each dependency that is in a repository. It returns where to load it from, which may be the same.
	Mirror func(Source) (Source, error)
}

// Load reads or fetches a chart. A dependency that is not in its charts folder is fetched too, in
// the version of Chart.lock if there is one, and else in the highest that Chart.yaml allows. No file of the chart is written.
func (l Loader) Load(ctx context.Context, source Source) (*Chart, error) {
	if source.Chart == "" {
		return nil, errors.New("the name of the chart is empty")
	}
	run := &loading{Loader: l, asked: source, indexes: map[string]*index{}}
	if err := run.expandName(); err != nil {
		return nil, err
	}
	top, err := run.load(ctx, run.asked, 0)
	if err != nil {
		return nil, errorAt(manifest.Source{File: run.asked.String()}, err)
	}
	return &Chart{top: top, warnings: run.warnings}, nil
}

// loading is one call of Load.
type loading struct {
	Loader
	asked    Source
	limits   limits
	warnings []Warning
	indexes  map[string]*index
}

// expandName takes what was asked for as REPOSITORY/NAME, if Helm knows the repository and there is no such path.
func (l *loading) expandName() error {
	repository, name, _ := strings.Cut(l.asked.Chart, "/")
	if l.asked.FS != nil || l.asked.Repository != "" || name == "" || isURL(l.asked.Chart) {
		return nil
	}
	if _, err := os.Stat(l.asked.Chart); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	address, err := l.repositoryNamed(repository)
	if address != "" {
		l.asked.Chart, l.asked.Repository = name, address
	}
	return err
}

// load returns a chart with its dependencies.
func (l *loading) load(ctx context.Context, source Source, depth int) (*node, error) {
	if depth > maxNesting {
		return nil, errTooDeep
	}
	if l.Mirror != nil && source.Repository != "" {
		var err error
		if source, err = l.Mirror(source); err != nil {
			return nil, err
		}
	}
	n, folder, err := l.open(ctx, source)
	if err != nil {
		return nil, err
	}
	return n, l.complete(ctx, n, folder, depth)
}

// open returns a chart as it is stored, and its folder if it has one.
func (l *loading) open(ctx context.Context, source Source) (*node, *location, error) {
	if source.Repository != "" || isURL(source.Chart) {
		n, err := l.openRemote(ctx, source)
		return n, nil, err
	}
	at := location{source.FS, source.Chart}
	if source.FS != nil {
		at.path = path.Clean(at.path)
	}
	info, err := at.stat()
	if err != nil {
		return nil, nil, at.fail(err)
	}
	n, err := l.openLocal(ctx, at, info.IsDir())
	if err == nil && source.Version != "" {
		err = checkVersion(n.metadata.Version, source.Version)
	}
	if !info.IsDir() {
		return n, nil, err
	}
	return n, &at, err
}

func (l *loading) openLocal(ctx context.Context, at location, isFolder bool) (*node, error) {
	if isFolder {
		files, err := readFolder(ctx, at, &l.limits)
		if err != nil {
			return nil, err
		}
		return assemble(at.path, files, &l.limits, 0)
	}
	packed, err := at.read(new(limits))
	if err != nil {
		return nil, err
	}
	return l.openArchive(at.path, packed)
}

func (l *loading) openArchive(shown string, packed []byte) (*node, error) {
	files, err := unpack(packed, &l.limits)
	if err != nil {
		return nil, errorAt(manifest.Source{File: shown}, err)
	}
	return assemble(shown, files, &l.limits, 0)
}
