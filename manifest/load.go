package manifest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// Subfolders says what to do with the folders inside a folder.
type Subfolders int

const (
	// ReadSubfolders reads them, to any depth.
	ReadSubfolders Subfolders = iota
	// SkipSubfolders leaves them out.
	SkipSubfolders
	// RefuseSubfolders fails with [ErrSubfolders] if they hold manifests.
	RefuseSubfolders
)

// Loader reads objects. Its zero value is ready to use.
type Loader struct {
	Subfolders Subfolders
	// Selector, if set, keeps only the objects whose labels it matches. The others must still be valid.
	Selector labels.Selector
	// Stdin is what the path "-" reads. The default is os.Stdin.
	Stdin io.Reader
	// HTTPClient fetches URLs. The default gives up after a minute, and follows no redirect from https to http.
	HTTPClient *http.Client
	// Skipped, if set, is told of files that give no objects though they look like manifests:
	// empty ones and, in a folder, hidden files and folders and such files as a chart's values.yaml.
	Skipped func(path, reason string)
	// Decrypter decrypts the objects that SOPS has encrypted. Without one they are refused, with [ErrEncrypted].
	Decrypter Decrypter
	// Variables, if set, turns on Flux's substitution of ${NAME} in keys and values, which follows decryption.
	// An object keeps its text if it has the label or annotation kustomize.toolkit.fluxcd.io/substitute: disabled.
	Variables Variables
}

// Stream is an input that gives a reader a name for sources and errors.
type Stream struct {
	Name   string
	Reader io.Reader
}

// FSPath is an input that names one file or folder of a file system.
type FSPath struct {
	FS   fs.FS
	Path string
}

// Load reads inputs with the zero [Loader].
func Load(inputs ...any) ([]Object, error) {
	return Loader{}.Load(context.Background(), inputs...)
}

// Load returns the objects of all inputs, in order, with lists expanded. An input is
//
//   - a string: the path of a file or folder, an http or https URL, or "-";
//   - an [fs.FS] or an [FSPath];
//   - YAML or JSON text, as []byte, an [io.Reader] or a [Stream];
//   - a Go value, which is copied: an [Object], an unstructured object or map, an apply configuration,
//     or a struct, whose zero values are left out and which needs apiVersion and kind unless it is a
//     built-in type; or a list type of any of these;
//   - a [Renderer], such as a kustomization;
//   - a slice of inputs.
//
// A folder gives its .yaml, .yml and .json files, in the order of their names. What a server
// wrote into an object (its uid, resourceVersion, managedFields, status and so on) is left out.
//
// An input with nothing in it is no fault, but the objects remember it: see [EmptyInputs].
// If any input is at fault there are no objects, and the error holds an [*Error] for each of the
// first few faults. If ctx ends while a reader blocks, Load returns and leaves that Read pending.
func (l Loader) Load(ctx context.Context, inputs ...any) ([]Object, error) {
	run := &loading{Loader: l}
	for _, input := range inputs {
		if err := run.add(ctx, input); err != nil {
			return nil, err
		}
	}
	if err := run.parse(ctx); err != nil {
		return nil, err
	}
	return run.collect(ctx)
}

// loading is one call of Load. Inputs are read in turn, and then parsed on all cores.
type loading struct {
	Loader
	budget    document.Budget
	files     []*file
	empty     []string
	stdinRead bool
	values    int
}

// file is an input's text, or a Go value.
type file struct {
	name string
	// mayBeOther is set for a file in a folder whose name says that it is another tool's.
	mayBeOther bool
	pieces     []piece
}

// piece is the unit of parallel work, and its result.
type piece struct {
	part document.Part
	// origin is set for rendered text, whose own lines mean nothing to the user.
	origin *Source
	// secrets, if set, finds the decrypted values that the text was rendered from.
	secrets    *decrypted.Search
	objects    []Object
	errs       []error
	objectLike bool
	encrypted  bool
}

func (l *loading) add(ctx context.Context, input any) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	switch input := input.(type) {
	case string:
		return l.addPath(ctx, input)
	case Renderer:
		return l.addRendered(ctx, input)
	case FSPath:
		return l.addTree(ctx, fsTree{input.FS}, input.Path)
	case fs.FS:
		return l.addTree(ctx, fsTree{input}, ".")
	case []byte:
		return l.addReader(ctx, "<bytes>", bytes.NewReader(input))
	case Stream:
		return l.addReader(ctx, input.Name, input.Reader)
	case *os.File:
		return l.addReader(ctx, input.Name(), input)
	case io.Reader:
		return l.addReader(ctx, "<reader>", input)
	}
	return l.addValue(ctx, input)
}

func (l *loading) addPath(ctx context.Context, path string) error {
	switch lower := strings.ToLower(path); {
	case path == "":
		return &Error{Err: errors.New("the path of an input is empty")}
	case strings.Contains(path, "\n"):
		return &Error{Err: errors.New("a string input is a path or a URL, but this one has several lines; pass text as []byte")}
	case strings.HasPrefix(lower, "http://"), strings.HasPrefix(lower, "https://"):
		return l.addURL(ctx, path)
	case path != "-":
		return l.addTree(ctx, diskTree{}, path)
	case l.stdinRead:
		return errorAt(Source{File: "<stdin>"}, "named twice, but can be read only once")
	}
	l.stdinRead = true
	if l.Stdin == nil {
		return l.addReader(ctx, "<stdin>", os.Stdin)
	}
	return l.addReader(ctx, "<stdin>", l.Stdin)
}

func (l *loading) addURL(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return &Error{Err: fmt.Errorf("invalid URL: %w", download.WithoutURL(err))}
	}
	client := cmp.Or(l.HTTPClient, download.Client(nil))
	return l.addText(ctx, &file{name: download.Name(request.URL)}, func() (io.ReadCloser, error) { return download.Open(client, request) })
}

func (l *loading) addReader(ctx context.Context, name string, r io.Reader) error {
	return l.addText(ctx, &file{name: name}, func() (io.ReadCloser, error) { return io.NopCloser(r), nil })
}

// addText opens and reads in the background, since a terminal or a pipe can block for ever.
func (l *loading) addText(ctx context.Context, f *file, open func() (io.ReadCloser, error)) error {
	var raw []byte
	done := make(chan error, 1)
	go func() {
		r, err := open()
		if err == nil {
			raw, err = l.budget.Read(r)
			err = errors.Join(err, r.Close())
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return fileError(f.name, context.Cause(ctx))
	case err := <-done:
		if err != nil {
			return fileError(f.name, err)
		}
	}
	text, err := document.Decode(raw)
	if err != nil {
		return fileError(f.name, err)
	}
	parts, err := document.Split(text, extension(f.name) == ".json", &l.budget)
	if err != nil {
		return fileError(f.name, err)
	}
	if document.Empty(text) && !f.mayBeOther {
		l.noteEmpty(f.name)
	} else if len(parts) == 0 {
		l.skip(f.name, "it holds no document")
	}
	f.pieces = make([]piece, len(parts))
	for i, part := range parts {
		f.pieces[i].part = part
	}
	l.files = append(l.files, f)
	return nil
}

// job is a run of pieces that one goroutine parses.
type job struct {
	files  []string
	pieces []*piece
	parts  []document.Part
	size   int
}

func (l *loading) jobs() (jobs []job) {
	for _, f := range l.files {
		for i := range f.pieces {
			p := &f.pieces[i]
			if p.part.Text == "" {
				continue
			}
			if len(jobs) == 0 || jobs[len(jobs)-1].size+len(p.part.Text) > document.BatchSize {
				jobs = append(jobs, job{})
			}
			j := &jobs[len(jobs)-1]
			j.files, j.pieces, j.parts, j.size = append(j.files, f.name), append(j.pieces, p), append(j.parts, p.part), j.size+len(p.part.Text)
		}
	}
	return jobs
}

func (l *loading) parse(ctx context.Context) error {
	jobs := l.jobs()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(jobs)) {
		workers.Go(func() {
			for n := next.Add(1) - 1; n < int64(len(jobs)) && ctx.Err() == nil; n = next.Add(1) - 1 {
				for i, part := range document.Batch(jobs[n].parts) {
					p := jobs[n].pieces[i]
					if l.parsePiece(ctx, p, part, jobs[n].files[i]); len(p.errs) > 0 && errors.Is(p.errs[0], ErrLimit) {
						stop(p.errs[0])
						break
					}
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (l *loading) parsePiece(ctx context.Context, p *piece, part document.Part, file string) {
	docs, err := part.Parse(&l.budget)
	if err != nil {
		fault := fileError(file, err)
		if p.origin != nil {
			fault.Source = *p.origin
		}
		p.errs, p.objectLike = []error{fault}, true
		return
	}
	locator := document.NewLocator(p.part)
	for i, doc := range docs {
		if doc.Value == nil {
			continue
		}
		p.objectLike = p.objectLike || objectLike(doc.Value)
		at := Object{Source: Source{File: file, Line: doc.Line}, text: &place{locator: locator, document: i}}
		if p.origin != nil {
			at = Object{Source: *p.origin}
		}
		l.expand(ctx, p, at, doc)
	}
}

func (l *loading) collect(ctx context.Context) ([]Object, error) {
	var objects []Object
	var errs []error
	for _, f := range l.files {
		if f.mayBeOther && len(f.pieces) > 0 && !slices.ContainsFunc(f.pieces, func(p piece) bool { return p.objectLike }) {
			l.skip(f.name, "it is not a manifest")
			continue
		}
		for _, p := range f.pieces {
			objects = append(objects, p.objects...)
			errs = append(errs, p.errs...)
		}
		if err := l.verifyEncrypted(ctx, f); err != nil {
			errs = append(errs, err)
		}
	}
	if len(errs) > 0 {
		return nil, joinErrors(errs)
	}
	l.markIncomplete(objects)
	if l.Selector != nil {
		objects = slices.DeleteFunc(objects, func(o Object) bool { return !l.Selector.Matches(labels.Set(o.GetLabels())) })
	}
	return objects, nil
}

func (l *loading) skip(path, reason string) {
	if l.Skipped != nil {
		l.Skipped(path, reason)
	}
}

func (l *loading) nextValueName() string {
	l.values++
	return fmt.Sprintf("<value %d>", l.values)
}
