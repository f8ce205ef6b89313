package apps

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
)

// variables are those of a Kustomization's postBuild.
type variables struct {
	values map[string]string
	// secret has the names whose values came from a Secret, or were decrypted.
	secret map[string]bool
	// unknown says why a preview may lack some.
	unknown error
}

// variables returns nil where Flux would substitute nothing.
func (x *expanding) variables(ctx context.Context, post *spec.PostBuild) (*variables, error) {
	if post == nil {
		return nil, nil
	}
	v := &variables{values: map[string]string{}, secret: map[string]bool{}}
	for _, from := range post.SubstituteFrom {
		data, err := x.data(ctx, ID{from.Kind, x.app.Namespace, from.Name}, x.Application.Account)
		switch {
		case errors.Is(err, ErrNotExpanded):
			if v.unknown = err; !from.Optional {
				x.noteIncomplete("its variables are not all known: %v", err)
			}
		case err != nil && (!from.Optional || !isAbsent(err)):
			return nil, fmt.Errorf("spec.postBuild.substituteFrom: %w", err)
		}
		for name, value := range data {
			v.values[name], v.secret[name] = string(value), from.Kind == kindSecret || x.secrets.has(string(value))
		}
	}
	for name, value := range post.Substitute {
		v.values[name], v.secret[name] = value, x.secrets.has(value)
	}
	if len(v.values) == 0 && v.unknown == nil && post.SubstituteStrategy != "Always" {
		return nil, nil
	}
	if _, err := manifest.VariablesOf(v.values); err != nil {
		return nil, fmt.Errorf("spec.postBuild: %w", err)
	}
	return v, nil
}

// rendered is a build that has been run, so that it can be loaded more than once.
type rendered struct{ manifest.Rendering }

func (r rendered) Render(context.Context) (manifest.Rendering, error) { return r.Rendering, nil }

// loadWithVariables builds, decrypts and substitutes.
func (x *expanding) loadWithVariables(ctx context.Context, b build, keys *keyRing, v *variables) ([]manifest.Object, error) {
	built, err := b.Render(ctx)
	if err != nil {
		return nil, err
	}
	// Objects remember the empty files beside them, but there may be no objects.
	if x.Empty = append(x.Empty, built.Empty...); v == nil {
		return manifest.Loader{Decrypter: keys}.Load(ctx, rendered{built})
	}
	var mu sync.Mutex
	var defaulted map[string]bool
	used, keepUnknown := map[string]string{}, false
	load := func(ofSecret func(string) string) ([]manifest.Object, error) {
		return manifest.Loader{Decrypter: keys, Variables: func(name string) (string, bool) {
			value, defined := v.values[name]
			if !defined && keepUnknown && !defaulted[name] {
				return "${" + name + "}", true
			}
			if v.secret[name] {
				mu.Lock()
				defer mu.Unlock()
				used[name], value = strings.ReplaceAll(value, "\n", ""), ofSecret(value)
			}
			return value, defined || v.unknown == nil && (x.lenient || x.env.AllowUndefined)
		}}.Load(ctx, rendered{built})
	}
	objects, err := load(strings.Clone)
	if errors.Is(err, manifest.ErrUndefined) && v.unknown != nil {
		keepUnknown, defaulted = true, alwaysDefaulted(built)
		x.noteIncomplete("its variables are not all known: %v", v.unknown)
		objects, err = load(strings.Clone)
	}
	for value := range maps.Values(used) {
		x.secrets.add(value)
	}
	if err != nil || len(used) == 0 {
		return objects, err
	}
	// A variable may be cut or changed as it is substituted. What depends on a Secret is what changes with it.
	others, err := load(scramble)
	if err != nil || len(others) != len(objects) {
		manifest.NoteDecrypted(objects, x.secrets)
		return objects, context.Cause(ctx)
	}
	for i, o := range objects {
		decrypted.Note(o.Object, changedFields(o.Object, others[i].Object)...)
	}
	return objects, nil
}

var reference = regexp.MustCompile(`\$\{#?(\w+)(:?=|:-)?`)

// alwaysDefaulted is true of the variables that have a default wherever they are used.
func alwaysDefaulted(built manifest.Rendering) map[string]bool {
	defaulted := map[string]bool{}
	for _, document := range built.Documents {
		for _, m := range reference.FindAllStringSubmatch(document.JSON, -1) {
			sofar, seen := defaulted[m[1]]
			defaulted[m[1]] = m[2] != "" && (sofar || !seen)
		}
	}
	return defaulted
}

// scramble replaces each letter and digit by another, so that a number stays a number, and base64 stays base64.
func scramble(value string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == 'z', r == 'Z', r == '9':
			return r - 1
		case 'a' <= r && r < 'z', 'A' <= r && r < 'Z', '0' <= r && r < '9', r > 0x7f:
			return r + 1
		}
		return r
	}, value)
}

// changedFields names, by their keys alone, the fields of an object that have other values in another.
func changedFields(object, other map[string]any) (fields []string) {
	byField := func(object map[string]any) map[string]string {
		values := map[string][]byte{}
		decrypted.Walk(object, nil, func(keys []string, value any) {
			field := decrypted.Field(keys)
			values[field] = fmt.Appendf(values[field], "%#v,", value)
		})
		texts := make(map[string]string, len(values))
		for field, text := range values {
			texts[field] = string(text)
		}
		return texts
	}
	others := byField(other)
	for field, values := range byField(object) {
		if others[field] != values {
			fields = append(fields, field)
		}
	}
	return fields
}
