package kustomize

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// Kustomize would run the helm program. Instead it is given a kustomization that lists one more resource file
// for each chart, and the chart is rendered when kustomize reads that file.

// chartFile is such a file.
type chartFile struct {
	request chartRequest
	in      *kustomization
	// reads counts how often kustomize has read it, which it does once for each use of the kustomization.
	reads int
}

// namespaces are those that the kustomizations set, from one use of a kustomization up to the top.
type namespaces struct {
	nearest, outermost string
	// unknown is set beneath a remote base that may have been named from several namespaces.
	unknown bool
}

// prepareCharts replaces the helmCharts in the kustomization at path.
func (r *reader) prepareCharts(k *kustomization, path string) error {
	if len(k.HelmCharts) == 0 {
		return nil
	}
	without := k.Kustomization
	without.HelmCharts, without.HelmGlobals, without.Resources = nil, nil, slices.Clone(k.Resources)
	for i, entry := range k.HelmCharts {
		request, err := r.requestFor(k, entry, at("helmCharts", i))
		if err != nil {
			return err
		}
		name := "<helmCharts-" + strconv.Itoa(i) + ">"
		without.Resources = append(without.Resources, name)
		r.resolved[k.dir.Join(name)] = reply{Dir: k.dir.String(), Base: name}
		r.charts[k.dir.Join(name)] = &chartFile{request: request, in: k}
	}
	text, err := toJSON(without)
	r.prepared[path] = []byte(text)
	return err
}

func (r *reader) requestFor(k *kustomization, helm types.HelmChart, at []string) (chartRequest, error) {
	request := chartRequest{Entry: helm, Source: manifest.Source{File: k.name, Line: k.locator.Line(0, at)}}
	request.Entry.ValuesInline = nil
	home := cmp.Or(cmp.Or(k.HelmGlobals, &types.HelmGlobals{}).ChartHome, types.HelmDefaultHome)
	if helm.Repo != "" && helm.Version != "" {
		home = filepath.Join(home, helm.Name+"-"+helm.Version)
	}
	local := entry{path: filepath.Join(home, helm.Name), at: at}
	switch dir, file, err := r.resolve(k, local); {
	case helm.Name == "":
		return request, k.errorAt(entry{at: at}, errors.New("the chart has no name"))
	case strings.Contains(helm.NameTemplate, "{{"):
		return request, k.errorAt(entry{at: at}, errors.New("a nameTemplate is not supported; set releaseName"))
	case errors.Is(err, errOutsideBase):
		return request, k.errorAt(local, err)
	case err == nil && file == "":
		request.Folder, request.Shown = dir.String(), r.name(dir.String())
	case helm.Repo == "":
		return request, k.errorAt(local, fmt.Errorf("the chart has no repo, and is not here: %w", cmp.Or(err, errors.New("not a folder"))))
	}
	inline, err := toJSON(helm.ValuesInline)
	request.Inline = valuesFile{k.name, []byte(document.Unmask(inline))}
	if helm.ValuesFile != "" && err == nil {
		request.Values = new(valuesFile)
		*request.Values, err = r.readValues(k, entry{path: helm.ValuesFile, at: append(at, "valuesFile")})
	}
	for _, e := range entries(helm.AdditionalValuesFiles, append(at, "additionalValuesFiles")...) {
		file, fileErr := r.readValues(k, e)
		request.Additional, err = append(request.Additional, file), cmp.Or(err, fileErr)
	}
	return request, err
}

func (r *reader) readValues(k *kustomization, e entry) (file valuesFile, err error) {
	keep := func(name string, raw []byte) (_ []byte, err error) {
		file.Name = name
		r.noteIfEmpty(name, string(raw))
		file.Data, err = r.decrypt(name, raw)
		return raw, err
	}
	if err := r.prepareFile(k, e, keep); err != nil || !remoteFile.MatchString(e.path) {
		return file, err
	}
	request, err := http.NewRequest(http.MethodGet, e.path, nil)
	if err != nil {
		return file, k.errorAt(entry{at: e.at}, errors.New("invalid URL"))
	}
	response, err := r.RoundTrip(request) // It calls keep.
	if err != nil {
		return file, err
	}
	return file, response.Body.Close()
}

// noteUses records the namespaces of each use of k and its bases, in the order in which kustomize comes to them.
func (k *kustomization) noteUses(above namespaces) {
	here := namespaces{cmp.Or(k.Namespace, above.nearest), cmp.Or(above.outermost, k.Namespace), above.unknown && k.Namespace == ""}
	k.uses = append(k.uses, here)
	for _, m := range k.members {
		if m.base != nil {
			m.base.noteUses(here)
		}
	}
}

// aboveRemote returns the namespaces around a remote base. Kustomize does not tell which kustomization has named it.
func (r *reader) aboveRemote() namespaces {
	var all []namespaces
	for _, k := range r.kustomizations {
		if k.hasRemote {
			all = append(all, k.uses...)
		}
	}
	if all = slices.Compact(all); len(all) == 1 {
		return all[0]
	}
	return namespaces{unknown: len(all) > 1}
}

// readChart returns the objects of a chart, for the next use of its kustomization.
func (r *reader) readChart(f *chartFile) ([]byte, error) {
	around, request := f.in.uses[min(f.reads, len(f.in.uses)-1)], f.request
	f.reads++
	if request.Entry.Namespace == "" && around.unknown {
		return nil, &manifest.Error{Source: request.Source, Err: errors.New("helmCharts: a chart in this remote base needs a namespace of its own")}
	}
	request.Entry.Namespace = cmp.Or(request.Entry.Namespace, around.nearest)
	answer := r.ask(message{Chart: &request})
	if answer.Fault != nil {
		return nil, &manifest.Error{Source: request.Source, Err: answer.Fault}
	}
	var texts []string
	for _, doc := range answer.Documents {
		r.sawSecret = r.sawSecret || mentionsSecret([]byte(doc.JSON))
		objects, _, err := r.objectsIn("", []byte(doc.JSON))
		if err != nil {
			return nil, &manifest.Error{Source: doc.Source, Err: errorIn("", err).Err}
		}
		o := objects[0]
		o.source = doc.Source
		r.byKind[o.GetKind()] = append(r.byKind[o.GetKind()], o)
		// Kustomize leaves the namespaces in a chart's objects as they are. One that has none would then
		// miss the release's namespace, so it is left to get that from the kustomization.
		group, version := resid.ParseGroupVersion(o.GetAPIVersion())
		if o.GetNamespace() != "" || resid.NewGvk(group, version, o.GetKind()).IsClusterScoped() || request.Entry.Namespace != around.outermost {
			annotations := map[string]string{konfig.HelmGeneratedAnnotation: "true"}
			maps.Copy(annotations, o.GetAnnotations())
			o.SetAnnotations(annotations)
		}
		text, err := toJSON(o.Object)
		if err == nil {
			text, err = r.mask(text)
		}
		if err != nil {
			return nil, errorIn(doc.Source.File, err)
		}
		texts = append(texts, text)
	}
	return []byte(strings.Join(texts, "---\n")), nil
}
