package kustomize

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/thole-dev/thole/manifest/internal/document"
)

// prepareOthers prepares all that a kustomization names besides its resources: patches, generators, plugins and their settings.
//
//nolint:staticcheck // Kustomize still builds the deprecated fields.
func (r *reader) prepareOthers(k *kustomization, depth int) error {
	var first error
	check := func(err error) { first = cmp.Or(first, err) }
	for _, e := range slices.Concat(entries(k.Configurations, "configurations"), entries(k.Crds, "crds")) {
		check(r.prepareFile(k, e, r.prepareSettings))
	}
	r.ownSchema = r.ownSchema || len(k.OpenAPI) > 0
	if path, ok := k.OpenAPI["path"]; ok {
		check(r.prepareFile(k, entry{path: path, at: []string{"openapi", "path"}}, nil))
	}
	for i, replacement := range k.Replacements {
		if replacement.Path != "" {
			check(r.prepareFile(k, entry{path: replacement.Path, at: at("replacements", i)}, r.prepareSettings))
		}
	}
	for i, patch := range k.Patches {
		check(r.preparePatchEntry(k, patch, at("patches", i)))
	}
	for i, patch := range k.PatchesJson6902 {
		check(r.preparePatchEntry(k, patch, at("patchesJson6902", i)))
	}
	for i, patch := range k.PatchesStrategicMerge {
		check(r.prepareFileOrText(k, entry{path: string(patch), at: at("patchesStrategicMerge", i)}, r.preparePatch))
	}
	for i, generator := range k.ConfigMapGenerator {
		check(r.prepareGenerator(k, generator.KvPairSources, at("configMapGenerator", i), false))
	}
	for i, generator := range k.SecretGenerator {
		check(r.prepareGenerator(k, generator.KvPairSources, at("secretGenerator", i), true))
	}
	for _, e := range slices.Concat(entries(k.Generators, "generators"), entries(k.Transformers, "transformers"), entries(k.Validators, "validators")) {
		check(r.preparePlugins(k, e, depth))
	}
	return first
}

func at(field string, index int) []string { return []string{field, strconv.Itoa(index)} }

func (r *reader) preparePatchEntry(k *kustomization, patch types.Patch, at []string) error {
	if patch.Path != "" {
		return r.prepareFile(k, entry{path: patch.Path, at: at}, r.preparePatch)
	}
	return checkInline(k, entry{path: patch.Patch, at: at}, r.preparePatch)
}

// isInline tells YAML that stands in a kustomization from a path.
func isInline(text string) bool {
	return strings.Contains(text, "\n") || strings.HasPrefix(strings.TrimSpace(text), "{")
}

func (r *reader) prepareFileOrText(k *kustomization, e entry, with preparation) error {
	if isInline(e.path) {
		return checkInline(k, e, with)
	}
	return r.prepareFile(k, e, with)
}

func checkInline(k *kustomization, e entry, with preparation) error {
	_, err := with("", []byte(e.path))
	if err == nil {
		return nil
	}
	fault := errorIn("", err)
	if fault.Source.File != "" {
		return fault
	}
	return k.errorAt(entry{at: e.at}, fmt.Errorf("line %d of its text: %w", max(fault.Source.Line, 1), fault.Err))
}

func (r *reader) prepareGenerator(k *kustomization, sources types.KvPairSources, at []string, secret bool) error {
	for _, e := range entries(sources.LiteralSources, append(at, "literals")...) {
		if key, _, found := strings.Cut(e.path, "="); !found || secret && !document.IsDataKey(key) {
			return k.errorAt(entry{at: e.at}, errors.New("a literal must be KEY=VALUE, and the key "+document.DataKeyRule))
		}
	}
	for _, e := range entries(sources.FileSources, append(at, "files")...) {
		key, path, found := strings.Cut(e.path, "=")
		if e.secret = secret; found {
			e.path = path
		}
		if secret && found && !document.IsDataKey(key) {
			return k.errorAt(e, errors.New("the key of a file "+document.DataKeyRule))
		}
		if err := r.prepareFile(k, e, nil); err != nil {
			return err
		}
		if secret {
			if err := r.decryptData(k, e, key); err != nil {
				return err
			}
		}
	}
	envs := entries(sources.EnvSources, append(at, "envs")...)
	if sources.EnvSource != "" {
		envs = append(envs, entry{path: sources.EnvSource, at: append(at, "env")})
	}
	for _, e := range envs {
		e.secret = secret && !strings.HasSuffix(e.path, ".env")
		if err := r.prepareFile(k, e, func(name string, raw []byte) ([]byte, error) { return r.prepareEnv(name, raw, secret) }); err != nil {
			return err
		}
	}
	return nil
}

// prepareEnv checks a file of KEY=VALUE lines. Kustomize would quote a line that is not UTF-8, take a stray
// line of a Secret's value for a key, which is then shown, and stop reading in silence at a long line.
func (r *reader) prepareEnv(name string, raw []byte, secret bool) ([]byte, error) {
	raw, err := r.decrypt(name, raw)
	if err != nil {
		return nil, err
	}
	text, err := document.Decode(raw)
	if err != nil {
		return nil, err
	}
	// Within a line of a file that kustomize can read, a carriage return belongs to the value.
	if utf8.Valid(raw) && slices.Contains(raw, '\n') {
		text = strings.TrimPrefix(string(raw), "\ufeff")
	}
	r.noteIfEmpty(name, text)
	for i, line := range strings.Split(text, "\n") {
		setting := strings.TrimSpace(line)
		key, _, found := strings.Cut(setting, "=")
		switch {
		case len(line) >= bufio.MaxScanTokenSize:
			err = errors.New("kustomize cannot read a line of 64 KiB or more; put the value into a file of its own")
		case setting == "" || setting[0] == '#':
		case secret && (!found || !document.IsDataKey(key)):
			err = errors.New("each line must be KEY=VALUE, and the key " + document.DataKeyRule + "; a value of several lines needs a file of its own")
		}
		if err != nil {
			return nil, &document.Error{Line: i + 1, Err: err}
		}
	}
	return []byte(text), nil
}
