package kustomize

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"unicode/utf8"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/provenance"
	kresource "sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"

	"github.com/thole-dev/thole/internal/wire/child"
	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// maxCopied bounds what the copy operations of one JSON patch add to an object.
const maxCopied = 16 << 20

func init() { child.Serve(workName, serve) }

// serve is the child's side of a build. The process is its own, so it may change what is global.
func serve(c child.Conn) error {
	var j job
	if err := c.Decode(&j); err != nil {
		return err
	}
	r := newReader(j, func(m message) (answer reply) {
		if err := errors.Join(c.Encode(m), c.Decode(&answer)); err != nil {
			answer.Fault = newFault(err)
		}
		return answer
	})
	jsonpatch.AccumulatedCopySizeLimit = maxCopied
	// Kustomize has no switch for remote inputs. It fetches files with the default transport, and bases with the git on the PATH.
	transport := http.DefaultTransport
	r.client, http.DefaultTransport = download.Client(transport), r
	defer func() { http.DefaultTransport = transport }()
	var err error
	if j.Confined {
		err = os.Setenv("PATH", "")
	} else if j.TempDir != "" {
		err = errors.Join(os.Setenv("TMPDIR", j.TempDir), os.Setenv("TMP", j.TempDir))
	}
	if err != nil {
		return err
	}
	var done result
	if done.Rendering.Documents, err = r.build(); err != nil {
		explained := r.explain(err)
		done.Source, done.Fault = explained.Source, newFault(explained.Err)
		if j.Confined { // Kustomize tries as a repository any remote file that it cannot use.
			done.Fault.Message = strings.TrimSuffix(done.Fault.Message, ": no 'git' program on path")
		}
		if errors.Is(err, ErrRemote) {
			done.Needs = r.needs
		}
	}
	done.Rendering.Empty = r.empty
	return c.Encode(message{Result: &done})
}

func (r *reader) build() (docs []manifest.Rendered, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("kustomize cannot handle this input: %v", p)
		}
	}()
	if !isRemote(r.job.Dir) {
		top, err := r.load(r.job.Dir, 0)
		if err = cmp.Or(err, r.refusal); err != nil {
			return nil, err
		}
		// Kustomize keeps its schema in a global, which must not pass from one build to another.
		if r.ownSchema {
			openapi.ResetOpenAPI()
			defer openapi.ResetOpenAPI()
		}
		top.noteUses(namespaces{})
		if docs, err := r.buildInBatches(top); !errors.Is(err, errNotInBatches) {
			return docs, err
		}
	}
	built, err := run(r, r.job.Dir)
	if err != nil || r.refusal != nil {
		return nil, errors.Join(err, r.refusal)
	}
	docs = make([]manifest.Rendered, len(built))
	for i, object := range built {
		if docs[i], err = r.render(object, r.sourceOf(object.GetKind(), object.GetName())); err != nil {
			return nil, err
		}
	}
	return docs, nil
}

func run(files filesys.FileSystem, dir string) ([]*kresource.Resource, error) {
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified
	if r, ok := files.(*reader); ok && r.job.AnyFile {
		options.LoadRestrictions = types.LoadRestrictionsNone
	}
	built, err := krusty.MakeKustomizer(options).Run(files, dir)
	if err != nil {
		return nil, err
	}
	return built.Resources(), nil
}

var managedByThisProgram = sync.OnceValue(func() string { return "kustomize-" + provenance.GetProvenance().Semver() })

// render returns a built object as JSON, with the characters back that were masked on the way in.
func (r *reader) render(object *kresource.Resource, source manifest.Source) (manifest.Rendered, error) {
	fields, err := object.Map()
	if err != nil {
		return manifest.Rendered{}, err
	}
	// Kustomize takes this program's version for its own. That need not fit a label, and would change objects with each upgrade.
	if labels := nested.Map(fields, "metadata", "labels"); labels[konfig.ManagedbyLabelKey] == managedByThisProgram() {
		labels[konfig.ManagedbyLabelKey] = "kustomize-v5"
	}
	if r.masked && object.GetKind() == "Secret" {
		unmaskSecret(fields)
	}
	text, err := toJSON(fields)
	if err != nil {
		return manifest.Rendered{}, err
	}
	if r.masked {
		text = document.Unmask(text)
	}
	if err := r.output.SpendBytes(len(text)); err != nil {
		return manifest.Rendered{}, &manifest.Error{Source: source, Err: err}
	}
	return manifest.Rendered{Source: source, JSON: text}, nil
}

func unmaskSecret(fields map[string]any) {
	data, _ := fields["data"].(map[string]any)
	for key, value := range data {
		encoded, _ := value.(string)
		text, err := base64.StdEncoding.DecodeString(encoded)
		if unmasked := document.Unmask(string(text)); err == nil && utf8.Valid(text) && unmasked != string(text) {
			data[key] = base64.StdEncoding.EncodeToString([]byte(unmasked))
		}
	}
}

func toJSON(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return text.String(), err
}

// sourceOf finds the resource that an object began as: prefixes and suffixes leave its name inside the new one.
func (r *reader) sourceOf(kind, name string) manifest.Source {
	best, longest := manifest.Source{File: r.top}, 0
	for _, candidate := range r.byKind[kind] {
		switch original := candidate.GetName(); {
		case !strings.Contains(name, original):
		case len(original) > longest:
			best, longest = candidate.source, len(original)
		case len(original) == longest:
			best = manifest.Source{File: r.top}
		}
	}
	return best
}
