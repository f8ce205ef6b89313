package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

// renderApps prints each application as it is expanded, so that only -o json holds them all.
func (f *renderFlags) renderApps(ctx context.Context, a *app, flags *appFlags) error {
	r, err := flags.open(a, &f.inputs)
	if err != nil {
		return err
	}
	defer r.close()
	all := []*unstructured.Unstructured{}
	for e, err := range apps.Walk(ctx, r.entry(a.config.Namespace), r.complete(r.checkout.Env()), flags.names...) {
		if !r.noteExpansion(e, err) || len(e.Objects) == 0 {
			continue
		}
		id := e.Application.ID
		objects, err := apply.Order(e.Objects, id.Namespace)
		if err != nil {
			r.errs = append(r.errs, fmt.Errorf("%s: %w", id, err))
			continue
		}
		items := f.shown(objects)
		if a.output == "json" {
			all = append(all, items...)
			continue
		}
		documents, err := encodeEach(items)
		if err == nil && f.outDir != "" {
			err = writeRendered(a, filepath.Join(f.outDir, strings.ToLower(id.Namespace+"_"+id.Kind+"_"+filepath.Base(id.Name))), objects, documents)
		} else if err == nil {
			// The comment goes into the first document, so that it makes none of its own.
			_, err = fmt.Fprintf(a.out, "---\n# %s\n%s", screen.Line(id.String()), bytes.TrimPrefix(bytes.Join(documents, nil), []byte("---\n")))
		}
		if err != nil {
			return errors.Join(r.err(), err)
		}
	}
	if a.output == "json" {
		a.document = map[string]any{"apiVersion": "v1", "kind": "List", "items": all, "applications": r.documents}
	}
	a.notef("%s", r.summary())
	return r.err()
}
