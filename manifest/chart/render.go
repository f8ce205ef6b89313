package chart

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/child"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/manifest"
)

// Options say what to render a chart for.
type Options struct {
	// Release is .Release.Name, by default "release-name". Namespace is .Release.Namespace, by default "default".
	// As with Helm, an object gets a namespace only where its template gives it one.
	Release, Namespace string
	// Revision is .Release.Revision, by default 1. Upgrade makes .Release.IsUpgrade true, and .Release.IsInstall false.
	Revision int
	Upgrade  bool
	// Values override those of the chart, and are not changed.
	Values  map[string]any
	Cluster Cluster

	// Decrypter decrypts objects of the chart that are encrypted with SOPS. Without it, they are refused.
	Decrypter manifest.Decrypter
	// Decrypted has those of the values that were encrypted, so that the objects made from them can be shown masked.
	Decrypted []string
	// Empty names the files of values that had nothing in them, as a failed generator leaves one.
	// The objects of an upgrade remember them, so that nothing is pruned by the defaults: see [manifest.EmptyInputs].
	Empty []string

	withoutChance bool

	// SkipCRDs leaves out the crds folders.
	SkipCRDs bool
	// SkipSchema does not check the values against values.schema.json.
	SkipSchema bool
	// FetchSchemas fetches the http and https URLs to which a values.schema.json refers. Otherwise
	// such a reference accepts any value, and gives a warning. No reference is ever read from disk.
	FetchSchemas bool
}

// Result is a rendered chart.
type Result struct {
	// Objects are those of the crds folders, and then those of the templates in Helm's order of kinds, hooks included.
	// An object's source is its template.
	Objects []manifest.Object
	// Notes is what the chart's own NOTES.txt gives, with the values that were decrypted hidden.
	Notes    string
	Warnings []Warning
	Seen     Seen

	inCRDs map[[3]string]bool
}

// InCRDs reports whether a crds folder has the object. Such an object should never be pruned.
func (r *Result) InCRDs(group, kind, name string) bool { return r.inCRDs[[3]string{group, kind, name}] }

func (c *Chart) job(opts Options) (job, error) {
	values, err := EncodeValues(opts.Values)
	return job{
		Top: c.top, Values: values, Release: cmp.Or(opts.Release, "release-name"), Namespace: cmp.Or(opts.Namespace, "default"),
		Revision: max(opts.Revision, 1), Upgrade: opts.Upgrade,
		KubeVersion: opts.Cluster.KubeVersion, APIVersions: opts.Cluster.APIVersions, Live: opts.Cluster.Live,
		SkipCRDs: opts.SkipCRDs, SkipSchema: opts.SkipSchema, FetchSchemas: opts.FetchSchemas, WithoutChance: opts.withoutChance,
	}, err
}

// InputDigest returns a hash of the chart and of the options, but for Revision, Upgrade, Cluster, Decrypter and Empty. See [Seen].
func (c *Chart) InputDigest(opts Options) (string, error) {
	j, err := c.job(opts)
	if err != nil {
		return "", err
	}
	text := fmt.Sprintf("%s %q %q %t %t %t %q %s", c.Digest(), j.Release, j.Namespace, j.SkipCRDs, j.SkipSchema, j.FetchSchemas, slices.Sorted(slices.Values(opts.Decrypted)), j.Values)
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))), nil
}

// Render runs the chart's templates. If ctx ends, they are stopped.
//
// It accepts what Helm accepts. Where [manifest.Load] would refuse the text, for a repeated key or a number
// where text belongs, the result has a warning instead.
func (c *Chart) Render(ctx context.Context, opts Options) (*Result, error) {
	if c.top.metadata.Type == "library" {
		return nil, c.top.errorIn(chartFile, errors.New("a library chart cannot be installed; it is a dependency for other charts"))
	}
	j, err := c.job(opts)
	if err != nil {
		return nil, err
	}
	s := &server{asker: newAsker(opts.Cluster), fetchSchemas: opts.FetchSchemas}
	var done *outcome
	err = child.RunInPool(ctx, workName, func(conn child.Conn) (err error) {
		done, err = s.converse(ctx, conn, j)
		return err
	})
	if err != nil {
		return nil, errorAt(manifest.Source{File: c.top.Shown}, err)
	}
	search := decrypted.NewSearch(opts.Decrypted)
	for i := range done.Faults {
		done.Faults[i].Message = search.Hide(done.Faults[i].Message)
	}
	if len(done.Faults) > 0 {
		return nil, s.errorOf(done.Faults)
	}
	result := &Result{Notes: search.Hide(done.Notes), Warnings: slices.Concat(c.warnings, done.Warnings), Seen: done.Seen, inCRDs: map[[3]string]bool{}}
	result.Seen.Lookups = s.asked
	result.Seen.Digest = s.digest(result.Seen)
	if opts.Upgrade {
		done.empty = opts.Empty
	}
	if result.Objects, err = (manifest.Loader{Decrypter: opts.Decrypter}).Load(ctx, done); err != nil {
		return nil, err
	}
	manifest.NoteDecrypted(result.Objects, opts.Decrypted)
	for i, o := range result.Objects {
		if kind := o.GroupVersionKind(); done.Objects[i].InCRDs {
			result.inCRDs[[3]string{kind.Group, kind.Kind, o.GetName()}] = true
		}
	}
	return result, nil
}

// Render makes the outcome an input of [manifest.Load], which gives one object for each of its own.
func (o *outcome) Render(context.Context) (manifest.Rendering, error) {
	documents := make([]manifest.Rendered, len(o.Objects))
	for i, object := range o.Objects {
		documents[i] = object.Rendered
	}
	return manifest.Rendering{Documents: documents, Empty: o.empty}, nil
}

// server answers the child. It runs in the caller's process.
type server struct {
	*asker
	fetchSchemas bool
	limits       limits
	// failure is the error of the last answer. If the job then fails, that is why.
	failure error
}

func (s *server) converse(ctx context.Context, conn child.Conn, j job) (*outcome, error) {
	for err := conn.Encode(j); ; {
		var m message
		if err == nil {
			err = conn.Decode(&m)
		}
		if err != nil || m.Outcome != nil {
			return m.Outcome, err
		}
		var r reply
		if r.JSON, s.failure = s.answer(ctx, m); s.failure != nil {
			r = reply{Failure: s.failure.Error(), Unserved: errors.Is(s.failure, thole.ErrUnknownKind)}
		}
		err = conn.Encode(r)
	}
}

func (s *server) answer(ctx context.Context, m message) ([]byte, error) {
	if m.Lookup != nil {
		found := s.ask(ctx, *m.Lookup)
		if found.err != nil {
			return nil, found.err
		}
		return json.Marshal(found.object)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.Schema, nil)
	if err != nil || !s.fetchSchemas {
		return nil, errors.New("this address cannot be fetched")
	}
	body, err := download.Open(download.Client(nil), request)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return s.limits.read(body, 0)
}

func (s *server) errorOf(faults []fault) error {
	const shown = 10
	var errs []error
	for _, f := range faults[:min(len(faults), shown)] {
		err := &remoteError{message: f.Message}
		if f.Limit {
			err.cause = manifest.ErrLimit
		} else if !errors.Is(s.failure, thole.ErrUnknownKind) {
			err.cause = s.failure
		}
		errs = append(errs, &manifest.Error{Source: f.Source, Err: err})
	}
	if len(faults) > shown {
		errs = append(errs, fmt.Errorf("and %d more", len(faults)-shown))
	}
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}
