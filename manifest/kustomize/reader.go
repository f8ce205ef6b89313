package kustomize

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// reader is kustomize's file system and network, in the child. It reads each file before kustomize does,
// holds it to the loader's rules and limits, and hands on a text that kustomize cannot misread.
type reader struct {
	// FileSystem is empty. It answers the calls that a build does not need.
	filesys.FileSystem
	job    job
	ask    func(message) reply
	client *http.Client
	// budget counts what is parsed or downloaded, and output what is built.
	budget, output document.Budget

	resolved       map[string]reply          // by any path
	files          map[string][]byte         // by resolved path, as they were read
	prepared       map[string][]byte         // by resolved path, as kustomize gets them
	asData         map[string]bool           // files that a generator takes byte for byte
	downloads      map[string]preparation    // by URL
	kustomizations map[string]*kustomization // by resolved folder
	charts         map[string]*chartFile     // by resolved path

	top    string // the first kustomization's file
	byKind map[string][]*resource
	empty  []string
	needs  []need
	// masked is set once a text has needed [document.Mask], and sawSecret once one has mentioned a Secret.
	masked, sawSecret bool
	// ownSchema is set once a kustomization has the field openapi.
	ownSchema bool

	// Kustomize hides the errors of its file system behind its own guesses, so they are kept here.
	// A refusal ends the build. A failed download does not, since the URL may be a git repository's.
	refusal, failedDownload error
}

// preparation checks a file, and returns what kustomize is to read in its place.
type preparation func(name string, raw []byte) ([]byte, error)

func newReader(j job, ask func(message) reply) *reader {
	return &reader{
		FileSystem: filesys.MakeFsInMemory(), job: j, ask: ask,
		resolved: map[string]reply{}, files: map[string][]byte{}, prepared: map[string][]byte{}, asData: map[string]bool{},
		downloads: map[string]preparation{}, kustomizations: map[string]*kustomization{}, byKind: map[string][]*resource{},
		charts: map[string]*chartFile{},
	}
}

// name returns a path as the user knows it.
func (r *reader) name(path string) string {
	if r.job.Confined {
		return unmount(path)
	}
	if relative, err := filepath.Rel(r.job.Dir, path); err == nil {
		return filepath.Join(r.job.Shown, relative)
	}
	return path
}

func (r *reader) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	answer, known := r.resolved[path]
	if !known {
		answer = r.ask(message{Resolve: path})
		r.resolved[path] = answer
	}
	if answer.Fault != nil {
		return "", "", answer.Fault
	}
	return filesys.ConfirmedDir(answer.Dir), answer.Base, nil
}

func (r *reader) IsDir(path string) bool {
	_, base, err := r.CleanedAbs(path)
	return err == nil && base == ""
}

// ReadFile is the only way in which kustomize reads a file.
func (r *reader) ReadFile(path string) ([]byte, error) {
	// Where it may read any file, kustomize no longer asks first whether there is such a file, nor resolves its path.
	if r.job.AnyFile {
		dir, base, err := r.CleanedAbs(path)
		if err != nil {
			return nil, err
		} else if base == "" {
			return nil, errors.New("a folder")
		}
		path = dir.Join(base)
	}
	// The kustomization of a remote base can be loaded only now that git has fetched it.
	_, known := r.files[path]
	if !known && r.refusal == nil && slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) {
		var base *kustomization
		if base, r.refusal = r.load(filepath.Dir(path), 0); r.refusal == nil {
			base.noteUses(r.aboveRemote())
		}
	}
	if r.refusal != nil {
		return nil, r.refusal
	}
	if chart := r.charts[path]; chart != nil {
		data, err := r.readChart(chart)
		r.refusal = err
		return data, err
	}
	if data, ok := r.prepared[path]; ok && !r.asData[path] {
		return data, nil
	}
	data, err := r.read(path)
	r.refusal = err
	return data, err
}

func (r *reader) read(path string) ([]byte, error) {
	if data, ok := r.files[path]; ok {
		return data, nil
	}
	answer := r.ask(message{Read: path})
	if answer.Fault != nil {
		return nil, errorIn(r.name(path), answer.Fault)
	}
	r.files[path] = answer.Data
	r.sawSecret = r.sawSecret || mentionsSecret(answer.Data)
	return answer.Data, nil
}

// prepare reads the file at a resolved path, and stores what kustomize is to get for it.
func (r *reader) prepare(path string, with preparation) error {
	raw, err := r.read(path)
	if err != nil {
		return err
	}
	if r.prepared[path], err = with(r.name(path), raw); err != nil {
		return errorIn(r.name(path), err)
	}
	return nil
}

// prepareDownload notes how to prepare a remote file, if kustomize comes to fetch it.
func (r *reader) prepareDownload(address string, with preparation) {
	r.downloads[asRequested(address)] = with
}

// asRequested returns the spelling that an address has in a request.
func asRequested(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		return parsed.String()
	}
	return address
}

// RoundTrip is the only way in which kustomize fetches a file.
func (r *reader) RoundTrip(request *http.Request) (*http.Response, error) {
	name := download.Name(request.URL)
	fetched, has := r.job.Files[request.URL.String()]
	if r.refusal == nil && r.job.Confined && !has {
		r.refusal = errorIn(r.top, refuseRemote(name))
	}
	if r.refusal != nil {
		return nil, r.refusal
	}
	body, err := io.NopCloser(bytes.NewReader(fetched)), error(nil)
	if !has {
		body, err = download.Open(r.client, request)
	}
	if err != nil && !os.IsTimeout(err) {
		r.failedDownload = errorIn(name, err)
		return nil, r.failedDownload
	}
	var data []byte
	if err == nil {
		defer body.Close()
		data, err = r.budget.Read(body)
		r.sawSecret = r.sawSecret || mentionsSecret(data)
	}
	if with := r.downloads[request.URL.String()]; err == nil && with != nil {
		data, err = with(name, data)
	}
	if err != nil {
		r.refusal = errorIn(name, err)
		return nil, r.refusal
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(data))}, nil
}

// errorIn places err in a file, unless it has a place.
func errorIn(name string, err error) *manifest.Error {
	if placed, ok := errors.AsType[*manifest.Error](err); ok {
		return placed
	}
	if inText, ok := errors.AsType[*document.Error](err); ok {
		return &manifest.Error{Source: manifest.Source{File: name, Line: inText.Line}, Err: inText.Err}
	}
	return &manifest.Error{Source: manifest.Source{File: name}, Err: err}
}
