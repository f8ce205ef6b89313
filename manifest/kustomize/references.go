package kustomize

import (
	"cmp"
	"maps"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/resid"
)

// Where a field refers to an object by a name that it once had, kustomize writes the object's final name and namespace there.
// The index finds every object that could take part in that. It does not know which fields are references: any text may be.

// These stand for a namespace in the index, and cannot be one.
const (
	clusterScope = "/"
	anywhere     = "*"
)

// scoped is a name within the final namespace of an object.
type scoped struct{ name, namespace string }

type referenceIndex struct {
	all       []instance
	histories []history
	// byName has the objects that can be referred to, under each name that they have had.
	byName map[scoped][]int
	// byOrigin has one object for each namespace that objects began in. For a reference that names
	// a namespace, kustomize looks among those that began there if there are any, whatever their kind or name.
	byOrigin map[scoped]int
}

// history is what the kustomizations above an object do to its identity.
type history struct {
	names []string
	// namespace is the final one, and given the last that a kustomization set, also on a cluster-scoped object.
	namespace, given string
	// changed is false if no kustomization has set a namespace or a name. Kustomize never rewrites a reference to such an object.
	changed bool
}

func historyOf(o instance) history {
	name := o.GetName()
	h := history{names: []string{name}}
	for u := o.in; u != nil; u = u.parent {
		h.given = cmp.Or(u.Namespace, h.given)
		if u.NamePrefix+u.NameSuffix != "" {
			h.names = append(h.names, u.NamePrefix+name, u.NamePrefix+name+u.NameSuffix)
			name = u.NamePrefix + name + u.NameSuffix
		}
	}
	h.namespace, h.changed = cmp.Or(h.given, o.GetNamespace()), h.given != "" || len(h.names) > 1
	if group, version := resid.ParseGroupVersion(o.GetAPIVersion()); resid.NewGvk(group, version, o.GetKind()).IsClusterScoped() {
		h.namespace = clusterScope
	}
	return h
}

func newReferenceIndex(all []instance) *referenceIndex {
	x := &referenceIndex{all: all, histories: make([]history, len(all)), byName: map[scoped][]int{}, byOrigin: map[scoped]int{}}
	for i, o := range all {
		h := historyOf(o)
		x.histories[i] = h
		for _, namespace := range []string{h.namespace, anywhere} {
			for _, name := range h.names {
				if key := (scoped{name, namespace}); h.changed {
					x.byName[key] = append(x.byName[key], i)
				}
			}
			if h.namespace != clusterScope {
				x.byOrigin[scoped{cmp.Or(o.GetNamespace(), resid.DefaultNamespace), namespace}] = i
			}
		}
	}
	return x
}

// withReferrals returns, in order, the objects from start to end and all that they may refer to.
func (x *referenceIndex) withReferrals(start, end int) []int {
	chosen := map[int]bool{}
	for i := start; i < end; i++ {
		chosen[i] = true
		texts, namespaces := x.mentions(i)
		seen := map[string]bool{}
		for len(texts) > 0 {
			text := texts[0]
			if texts = texts[1:]; seen[text] {
				continue
			}
			seen[text] = true
			for _, namespace := range namespaces {
				if j, ok := x.byOrigin[scoped{text, namespace}]; ok {
					chosen[j] = true
				}
				// A field that has been rewritten for one kind may be rewritten again for another.
				for _, j := range x.byName[scoped{text, namespace}] {
					chosen[j], texts = true, append(texts, x.histories[j].names[1:]...)
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(chosen))
}

// mentions returns the texts by which an object may refer to others, and the namespaces in which kustomize looks for them.
func (x *referenceIndex) mentions(i int) (texts, namespaces []string) {
	o, h := x.all[i], x.histories[i]
	texts, namespaces = []string{h.given}, []string{clusterScope, h.namespace}
	for key, value := range o.Object {
		if metadata, _ := value.(map[string]any); key == "metadata" {
			value = metadata["annotations"]
		}
		eachString(value, key, func(key, text string) {
			texts = append(texts, text)
			// A binding reaches into the namespaces of its subjects.
			if key == "namespace" && o.GetKind() == "RoleBinding" {
				namespaces = append(namespaces, text)
			}
		})
	}
	for u := o.in; u != nil; u = u.parent {
		texts = slices.AppendSeq(texts, maps.Values(u.CommonAnnotations))
	}
	if h.namespace == clusterScope {
		return texts, []string{anywhere}
	}
	if slices.Contains(namespaces, "") || slices.Contains(namespaces, resid.DefaultNamespace) {
		namespaces = append(namespaces, "", resid.DefaultNamespace)
	}
	return texts, namespaces
}

// eachString visits the strings in value, each with the key that it or its list has. It leaves out labels.
func eachString(value any, key string, visit func(key, text string)) {
	switch value := value.(type) {
	case string:
		visit(key, value)
	case []any:
		for _, item := range value {
			eachString(item, key, visit)
		}
	case map[string]any:
		if key == "labels" || key == "matchLabels" {
			return
		}
		for key, item := range value {
			eachString(item, key, visit)
		}
	}
}
