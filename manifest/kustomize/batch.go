package kustomize

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// Kustomize compares every object with every other when it adds one, sets a namespace, follows a reference or sorts.
// But where kustomizations only list resources and set namespaces, names, labels, annotations and images, an object's
// result depends on nothing but the kustomizations above it and the objects that it refers to. So kustomize is run on a few
// objects at a time, with those that they may refer to, and the results are put into the order that it would have given.

const (
	batchSize = 48
	// batchDir holds the top kustomization in the file system of a batch.
	batchDir = string(filepath.Separator) + "top"
)

var errNotInBatches = errors.New("the kustomization must be built whole")

// use is one use of a kustomization. The same base may be used many times, with other results.
type use struct {
	*kustomization
	parent *use
	dir    string // where a batch puts it
}

// instance is an object within one use of its kustomization.
type instance struct {
	*resource
	in *use
}

// division is a kustomization's objects, cut into batches.
type division struct {
	top *kustomization
	all []instance
	// Batch n holds the indexes of the nth run of size objects, and of all that those may refer to.
	batches [][]int
	size    int
}

func (r *reader) divide(top *kustomization, size int) (d division, err error) {
	for _, k := range r.kustomizations {
		if !k.separable() {
			return d, errNotInBatches
		}
	}
	d = division{top: top, size: size}
	if d.all, err = (&use{kustomization: top, dir: batchDir}).instances(nil); err != nil {
		return d, err
	}
	index := newReferenceIndex(d.all)
	for start := 0; start < len(d.all); start += size {
		d.batches = append(d.batches, index.withReferrals(start, min(start+size, len(d.all))))
	}
	return d, nil
}

func (r *reader) buildInBatches(top *kustomization) ([]manifest.Rendered, error) {
	d, err := r.divide(top, batchSize)
	if err != nil {
		return nil, err
	}
	var cost int64
	for _, batch := range d.batches {
		cost += int64(len(batch)) * int64(len(batch))
	}
	// Where there are few objects, or most may refer to most others, batches gain nothing.
	if n := int64(len(d.all)); cost >= n*n {
		return nil, errNotInBatches
	}
	return r.buildDivision(d)
}

func (r *reader) buildDivision(d division) ([]manifest.Rendered, error) {
	built := make([]builtObject, len(d.all))
	for n, batch := range d.batches {
		files, err := writeBatch(d.all, batch)
		if err != nil {
			return nil, err
		}
		objects, err := run(files, batchDir)
		// An object that is only there to be referred to lacks its own referrals, which may make one ambiguous.
		if err == nil && len(objects) != len(batch) || err != nil && strings.Contains(err.Error(), "multiple possible referrals") {
			return nil, errNotInBatches
		} else if err != nil {
			return nil, err
		}
		for j, i := range batch {
			if i/d.size == n {
				built[i].id = objects[j].CurId()
				if built[i].Rendered, err = r.render(objects[j], d.all[i].source); err != nil {
					return nil, err
				}
			}
		}
	}
	return arrange(built, d.top.SortOptions)
}

// separable reports whether the kustomization treats each of its objects by itself.
//
//nolint:staticcheck // Kustomize still builds the deprecated fields.
func (k *kustomization) separable() bool {
	rest := k.Kustomization
	rest.TypeMeta, rest.MetaData, rest.Resources, rest.SortOptions = types.TypeMeta{}, nil, nil, nil
	rest.Namespace, rest.NamePrefix, rest.NameSuffix = "", "", ""
	rest.Labels, rest.CommonLabels, rest.CommonAnnotations, rest.Images = nil, nil, nil, nil
	others, err := toJSON(rest)
	ownFields := func(label types.Label) bool { return len(label.FieldSpecs) > 0 }
	steering := func(m member) bool { return m.object != nil && steersKustomize(m.object.GetAnnotations()) }
	return err == nil && others == "{}\n" && !k.hasRemote && k.Kind == types.KustomizationKind &&
		len(k.EnforceFields()) == 0 && k.CheckEmpty() == nil && !steersKustomize(k.CommonAnnotations) &&
		!slices.ContainsFunc(k.Labels, ownFields) && !slices.ContainsFunc(k.members, steering)
}

// steersKustomize reports whether there are annotations by which kustomize drops or renames an object.
func steersKustomize(annotations map[string]string) bool {
	for key := range annotations {
		if key == "config.kubernetes.io/local-config" || strings.HasPrefix(key, "internal.config.kubernetes.io/") {
			return true
		}
	}
	return false
}

// instances appends the objects of u and of its bases, in the order in which kustomize gathers them.
func (u *use) instances(all []instance) (_ []instance, err error) {
	for i, m := range u.members {
		if m.base == nil {
			all = append(all, instance{m.object, u})
		} else if all, err = (&use{m.base, u, filepath.Join(u.dir, strconv.Itoa(i))}).instances(all); err != nil {
			return nil, err
		}
		if len(all) > document.MaxDocuments {
			return nil, errorIn(u.name, fmt.Errorf("%w: more than %d documents", manifest.ErrLimit, document.MaxDocuments))
		}
	}
	return all, nil
}

// writeBatch returns a copy of the kustomizations with only the chosen objects in them, to be built in that order.
func writeBatch(all []instance, chosen []int) (filesys.FileSystem, error) {
	files := filesys.MakeFsInMemory()
	listed := map[*use][]string{}
	images := map[string]bool{"": true}
	for _, i := range chosen {
		name := strconv.Itoa(i) + ".yaml"
		if err := files.WriteFile(filepath.Join(all[i].in.dir, name), []byte(all[i].text)); err != nil {
			return nil, err
		}
		for u := all[i].in; u != nil; u, name = u.parent, filepath.Base(u.dir) {
			if listed[u] = append(listed[u], name); len(listed[u]) > 1 {
				break
			}
		}
		eachString(all[i].Object, "", func(key, value string) {
			if key == "image" || key == "reference" {
				images[value] = true
			}
		})
	}
	// A base may rename an image to one that a kustomization above it sets, so the deepest come first.
	for _, u := range slices.SortedFunc(maps.Keys(listed), func(a, b *use) int { return cmp.Compare(len(b.dir), len(a.dir)) }) {
		k := u.Kustomization
		k.Resources, k.Images, k.SortOptions = listed[u], imagesFor(k.Images, images), &types.SortOptions{Order: types.FIFOSortOrder}
		if err := writeJSON(files, filepath.Join(u.dir, "kustomization.yaml"), k); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func writeJSON(files filesys.FileSystem, path string, value any) error {
	text, err := toJSON(value)
	return errors.Join(err, files.WriteFile(path, []byte(text)))
}

// imagesFor returns the settings that may match an image in use, and adds the images that they rename to.
// Each costs a pass over all objects. The first always stays, since a pass also checks the objects' structure.
func imagesFor(settings []types.Image, inUse map[string]bool) []types.Image {
	var kept []types.Image
	images := slices.Collect(maps.Keys(inUse))
	for i, setting := range settings {
		if i == 0 || mayMatch(setting.Name, images) {
			kept, images, inUse[setting.NewName] = append(kept, setting), append(images, setting.NewName), true
		}
	}
	return kept
}

// mayMatch errs towards true. Kustomize takes the name for a regular expression, which a tag or digest may follow.
func mayMatch(name string, images []string) bool {
	if strings.ContainsAny(name, `\+*?()|[]{}^$`) {
		return true
	}
	if end := strings.IndexAny(name, ":@"); end >= 0 {
		name = name[:end]
	}
	return slices.ContainsFunc(images, func(image string) bool {
		// A dot may stand for the colon before a tag that an earlier setting gives.
		for i := range min(len(name), len(image)) {
			if name[i] != image[i] && name[i] != '.' {
				return false
			}
		}
		if len(image) < len(name) {
			return image != "" && name[len(image)] == '.'
		}
		return len(image) == len(name) || image[len(name)] == ':' || image[len(name)] == '@'
	})
}

type builtObject struct {
	manifest.Rendered
	id resid.ResId
}

// arrange refuses duplicates, and sorts the objects as kustomize does.
func arrange(built []builtObject, options *types.SortOptions) ([]manifest.Rendered, error) {
	first := map[resid.ResId]manifest.Source{}
	rank := map[resid.Gvk]int{}
	for _, o := range built {
		id := o.id
		id.Namespace = id.EffectiveNamespace()
		if source, taken := first[id]; taken {
			return nil, &manifest.Error{Source: o.Source, Err: fmt.Errorf("%s %s is built twice: it is also at %s", id.Kind, id.Name, source)}
		}
		first[id], rank[id.Gvk] = o.Source, 0
	}
	// The order of the kinds is learned from a build of one object of each.
	files := filesys.MakeFsInMemory()
	k := types.Kustomization{SortOptions: options}
	for gvk := range rank {
		name := strconv.Itoa(len(k.Resources)) + ".yaml"
		k.Resources = append(k.Resources, name)
		sample := map[string]any{"apiVersion": gvk.ApiVersion(), "kind": gvk.Kind, "metadata": map[string]string{"name": "sample"}}
		if err := writeJSON(files, filepath.Join(batchDir, name), sample); err != nil {
			return nil, err
		}
	}
	if err := writeJSON(files, filepath.Join(batchDir, "kustomization.yaml"), k); err != nil {
		return nil, err
	}
	samples, err := run(files, batchDir)
	if err != nil {
		return nil, err
	}
	for i, sample := range samples {
		rank[sample.GetGvk()] = i
	}
	if options == nil || options.Order != types.FIFOSortOrder {
		key := func(id resid.ResId) string { return cmp.Or(id.Namespace, "~X") + "|" + id.Name }
		slices.SortFunc(built, func(a, b builtObject) int {
			return cmp.Or(cmp.Compare(rank[a.id.Gvk], rank[b.id.Gvk]), cmp.Compare(key(a.id), key(b.id)))
		})
	}
	docs := make([]manifest.Rendered, len(built))
	for i, o := range built {
		docs[i] = o.Rendered
	}
	return docs, nil
}
