package kustomize

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"
)

// Kustomize has no switch for remote inputs: it fetches a URL wherever it takes a path, and runs git
// for a base. So each kustomization and plugin configuration is searched for them before kustomize
// sees it, with kustomize's own parsers, which cannot then disagree about what it says.

// remote matches all that kustomize takes for a URL or a git repository.
var remote = regexp.MustCompile(`(?i)^(git::|(https?|ssh|file):|github\.com[/:]|[a-z][a-z0-9-]*@)`)

func isRemote(path string) bool { return remote.MatchString(path) }

var (
	// baseFields may name a git repository.
	baseFields = []string{"resources", "bases", "components", "generators", "transformers", "validators"}
	// fileFields may name a URL, in a kustomization or in the configuration of a built-in plugin.
	fileFields = []string{"crds", "configurations", "patchesStrategicMerge", "path", "paths", "files", "envs", "env", "targetFilePath"}
	// remoteFile allows for a generator's "key=path".
	remoteFile = regexp.MustCompile(`(?i)^([^=\n]*=)?(https?:.*)`)
)

func (r *reader) checkConfined(dir string, k *types.Kustomization) error {
	data, err := json.Marshal(k)
	if err != nil {
		return err
	}
	var fields any
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	if err := checkLocal("", fields); err != nil {
		return err
	}
	for _, entry := range slices.Concat(k.Generators, k.Transformers, k.Validators) {
		if err := r.checkPlugins(dir, entry); err != nil {
			return err
		}
	}
	return nil
}

// checkPlugins takes an entry that is a plugin's configuration or the path of some.
func (r *reader) checkPlugins(dir, entry string) error {
	factory := resmap.NewFactory(provider.NewDefaultDepProvider().GetResourceFactory())
	configs, err := factory.NewResMapFromBytes([]byte(entry))
	if err != nil {
		path := entry
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, entry)
		}
		// A folder's own kustomization could write a URL into the configuration.
		if r.IsDir(path) {
			return fmt.Errorf("%s is a folder; here a generator, transformer or validator must be a file", entry)
		}
		data, err := r.ReadFile(path)
		if err != nil {
			return err
		}
		if configs, err = factory.NewResMapFromBytes(data); err != nil {
			return fmt.Errorf("%s: %w", entry, err)
		}
	}
	for _, config := range configs.Resources() {
		text, err := config.AsYAML()
		if err != nil {
			return err
		}
		var fields any
		if err := yaml.Unmarshal(text, &fields); err != nil {
			return err
		}
		if err := checkLocal("", fields); err != nil {
			return err
		}
	}
	return nil
}

func checkLocal(field string, value any) error {
	// Kustomize matches field names whatever their case.
	in := func(names []string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, field) })
	}
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			if err := checkLocal(key, item); err != nil {
				return err
			}
		}
	case []any:
		for _, item := range value {
			if err := checkLocal(field, item); err != nil {
				return err
			}
		}
	case string:
		if in(baseFields) && isRemote(value) || in(fileFields) && remoteFile.MatchString(value) {
			return fmt.Errorf("%s names %s, but nothing remote is fetched here; keep a copy beside the kustomization", field, withoutCredentials(value))
		}
	}
	return nil
}
