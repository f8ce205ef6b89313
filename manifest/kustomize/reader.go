package kustomize

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// reader sees each file before kustomize does. It holds files to the loader's limits,
// and notes what kustomize does not keep: where objects began, and which text is secret.
type reader struct {
	filesys.FileSystem
	stopped  func() error
	name     func(path string) string // as the user knows it
	confined bool
	budget   document.Budget

	top       string          // the first kustomization
	resources map[string]bool // paths listed as resources
	origins   map[string][]origin
	secrets   []string

	// Kustomize hides the errors of its file system behind its own guesses.
	refusal error
	// syntax is a fault in a manifest, for when kustomize fails too and names no line.
	syntax error
}

type origin struct {
	name   string
	source manifest.Source
}

func newReader(ctx context.Context, files filesys.FileSystem, name func(string) string) *reader {
	return &reader{FileSystem: files, stopped: ctx.Err, name: name, resources: map[string]bool{}, origins: map[string][]origin{}}
}

// ReadFile is the only way in which a build reads a file.
func (r *reader) ReadFile(path string) ([]byte, error) {
	if r.refusal != nil {
		return nil, r.refusal
	}
	data, err := r.read(path)
	if err == nil {
		data, err = r.inspect(path, data)
		r.refusal = err
	} else if errors.Is(err, manifest.ErrLimit) {
		r.refusal = r.errorIn(path, err)
	}
	return data, err
}

func (r *reader) read(path string) ([]byte, error) {
	if err := r.stopped(); err != nil {
		return nil, err
	}
	file, err := r.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, r.budget.BytesLeft()+1))
	return data, errors.Join(err, file.Close(), r.budget.SpendBytes(len(data)))
}

func (r *reader) errorIn(path string, err error) error {
	if inText, ok := errors.AsType[*document.Error](err); ok {
		return &manifest.Error{Source: manifest.Source{File: r.name(path), Line: inText.Line}, Err: inText.Err}
	}
	return &manifest.Error{Source: manifest.Source{File: r.name(path)}, Err: err}
}

func (r *reader) inspect(path string, data []byte) ([]byte, error) {
	isKustomization := slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
	isManifest := isKustomization || r.resources[path]
	text, err := document.Decode(data)
	var docs []document.Document
	if err == nil {
		// Of UTF-16, kustomize would keep the first document and drop the rest.
		if isManifest && (!utf8.Valid(data) || bytes.ContainsAny(data, "\x00\ufeff")) {
			data = []byte(strings.ReplaceAll(text, "\n\ufeff", "\n"))
		}
		docs, err = r.parse(text)
	}
	switch {
	case errors.Is(err, manifest.ErrLimit):
		return nil, r.errorIn(path, err)
	case err != nil && isManifest && r.syntax == nil:
		r.syntax = r.errorIn(path, err)
	}
	for _, doc := range docs {
		for _, item := range doc.Items() {
			r.note(path, item.Value, item.Line)
		}
	}
	var k types.Kustomization
	if isKustomization && k.Unmarshal(data) == nil {
		if err := r.inspectKustomization(path, &k); err != nil {
			return nil, r.errorIn(path, err)
		}
	}
	return data, nil
}

// parse goes on after a fault, since kustomize may accept it and then meet what is past a limit.
func (r *reader) parse(text string) ([]document.Document, error) {
	parts, fault := document.Split(text, false, &r.budget)
	var all []document.Document
	for _, part := range parts {
		docs, err := part.Parse(&r.budget)
		if errors.Is(err, manifest.ErrLimit) {
			return nil, err
		}
		if fault == nil {
			fault = err
		}
		all = append(all, docs...)
	}
	return all, fault
}

func (r *reader) inspectKustomization(path string, k *types.Kustomization) error {
	k.FixKustomization()
	if r.top == "" {
		r.top = path
	}
	for _, resource := range k.Resources {
		if dir, base, err := r.CleanedAbs(filepath.Join(filepath.Dir(path), resource)); err == nil {
			r.resources[dir.Join(base)] = true
		}
	}
	for _, generator := range k.SecretGenerator {
		for _, literal := range generator.LiteralSources {
			r.secrets = append(r.secrets, literal[strings.Index(literal, "=")+1:])
		}
	}
	if len(k.HelmCharts) > 0 || len(k.HelmChartInflationGenerator) > 0 {
		return errors.New("helmCharts would run Helm, which is not done here; render the chart first")
	}
	inline := slices.Concat(k.Generators, k.Transformers, k.Validators)
	for _, patch := range slices.Concat(k.Patches, k.PatchesJson6902) { //nolint:staticcheck // Kustomize still builds the deprecated fields.
		inline = append(inline, patch.Patch)
	}
	for _, patch := range k.PatchesStrategicMerge { //nolint:staticcheck // As above.
		inline = append(inline, string(patch))
	}
	for _, text := range inline {
		docs, err := r.parse(text)
		if limit, ok := errors.AsType[*document.Error](err); ok && errors.Is(err, manifest.ErrLimit) {
			return limit.Err
		}
		for _, doc := range docs {
			r.note("", doc.Value, 0)
		}
	}
	if r.confined {
		return r.checkConfined(filepath.Dir(path), k)
	}
	return nil
}

func (r *reader) note(path string, value any, line int) {
	fields, _ := value.(map[string]any)
	object := unstructured.Unstructured{Object: fields}
	kind := object.GetKind()
	if r.resources[path] {
		r.origins[kind] = append(r.origins[kind], origin{object.GetName(), manifest.Source{File: r.name(path), Line: line}})
	}
	if kind != "Secret" {
		return
	}
	for _, key := range []string{"data", "stringData"} {
		values, _ := fields[key].(map[string]any)
		for _, value := range values {
			if text, ok := value.(string); ok {
				r.secrets = append(r.secrets, strings.Split(text, "\n")...)
			}
		}
	}
}

// sourceOf finds the resource that an object began as: prefixes and suffixes leave its name inside the new one.
func (r *reader) sourceOf(object *unstructured.Unstructured) manifest.Source {
	var best origin
	certain := false
	name := object.GetName()
	for _, candidate := range r.origins[object.GetKind()] {
		switch {
		case !strings.Contains(name, candidate.name):
		case len(candidate.name) > len(best.name):
			best, certain = candidate, true
		case len(candidate.name) == len(best.name) && candidate.source != best.source:
			certain = false
		}
	}
	if !certain {
		return manifest.Source{File: r.name(r.top)}
	}
	return best.source
}

var (
	urlCredentials = regexp.MustCompile(`://[^/\s@]+@`)
	// Kustomize quotes whole configurations, patches, literals and lines of env files.
	quotedInput = []*regexp.Regexp{
		regexp.MustCompile("(?s)(with config: `).*(\n`: )"),
		regexp.MustCompile(`(?s)(\[patch: ").*("\])`),
		regexp.MustCompile(`(?s)(literal sources \[).*(\]: )`),
		regexp.MustCompile(`(?s)(invalid literal source ).*(, expected)`),
		regexp.MustCompile(`(?s)(invalid utf8 bytes: ).*()`),
	}
)

// explain returns the best account of a build's failure, or nil if it did not fail.
func (r *reader) explain(err error, dir string) error {
	switch {
	case r.refusal != nil:
		return r.refusal
	case err == nil:
		return nil
	case r.stopped() != nil:
		return r.stopped()
	case r.syntax != nil && strings.Contains(strings.ToLower(err.Error()), "yaml:"):
		return r.syntax
	}
	message := urlCredentials.ReplaceAllString(err.Error(), "://")
	for _, quoted := range quotedInput {
		message = quoted.ReplaceAllString(message, "${1}…${2}")
	}
	slices.SortFunc(r.secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range r.secrets {
		// A shorter one would blot out ordinary words.
		if secret = strings.TrimSpace(secret); len(secret) >= 4 {
			message = strings.NewReplacer(secret, "***", base64.StdEncoding.EncodeToString([]byte(secret)), "***").Replace(message)
		}
	}
	if r.confined {
		message = strings.NewReplacer(mountPoint+string(filepath.Separator), "", mountPoint, ".").Replace(message)
	}
	return &manifest.Error{Source: manifest.Source{File: dir}, Err: errors.New(message)}
}
