package kustomize

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"
)

// preparePlugins takes the configurations of built-in plugins: as text, in a file, or as the output of a kustomization.
func (r *reader) preparePlugins(k *kustomization, e entry, depth int) error {
	prepare := func(name string, raw []byte) ([]byte, error) {
		configs, text, err := r.objectsIn(name, raw)
		for _, config := range configs {
			err = cmp.Or(err, r.preparePlugin(k, e, config))
		}
		return text, err
	}
	if isInline(e.path) {
		return checkInline(k, e, prepare)
	}
	dir, file, err := r.resolve(k, e)
	switch {
	case isRemote(e.path) && (err != nil || file == ""):
		return r.prepareRemote(k, e, prepare)
	case err != nil || file != "":
		return r.prepareFile(k, e, prepare)
	}
	folder, err := r.loadBase(k, e, dir, depth)
	if err != nil {
		return err
	}
	folder.noteUses(namespaces{})
	return r.preparePluginsIn(k, e, folder)
}

// preparePluginsIn takes the configurations that a kustomization lists. The files that they name are found from k.
func (r *reader) preparePluginsIn(k *kustomization, e entry, folder *kustomization) (err error) {
	// A patch may give a plugin other paths than those that can be checked here.
	if !folder.separable() {
		if r.job.isFetched(k.dir.String()) && r.refusal == nil { // With one, it may only be waiting for a fetch.
			return k.errorAt(e, errors.New("in a remote base, a folder of plugins may only list them and set their names and labels"))
		}
		return nil
	}
	for _, m := range folder.members {
		if m.base != nil {
			err = r.preparePluginsIn(k, e, m.base)
		} else {
			err = r.preparePlugin(k, e, m.object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// preparePlugin prepares the files of a generator, and keeps any plugin of a remote base to that repository.
func (r *reader) preparePlugin(k *kustomization, e entry, config *resource) (err error) {
	var sources types.KvPairSources
	if kind := config.GetKind(); (kind == "SecretGenerator" || kind == "ConfigMapGenerator") && yaml.Unmarshal([]byte(config.text), &sources) == nil {
		return r.prepareGenerator(k, sources, e.at, kind == "SecretGenerator")
	}
	if !r.job.isFetched(k.dir.String()) {
		return nil
	}
	eachString(config.Object, "", func(key, path string) {
		if !slices.Contains([]string{"path", "paths", "targetfilepath"}, strings.ToLower(key)) {
			return
		}
		if _, _, fault := r.resolve(k, entry{path: path}); errors.Is(fault, errOutsideBase) {
			err = k.errorAt(e, fault)
		}
	})
	return err
}
