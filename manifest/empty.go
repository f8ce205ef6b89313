package manifest

import "slices"

// EmptyInputs names the inputs that were loaded together with these objects and had nothing in them:
// a file, URL or reader without a document or a comment, a folder without manifests, or such a file of a kustomization.
// That is what a failed generator leaves, so the objects may be incomplete, and package apply does not prune by them.
//
// The objects of a load carry this, also through a second load. A load without objects cannot, so give one load all the inputs.
func EmptyInputs(objects []Object) []string {
	var names []string
	seen := map[*[]string]bool{nil: true}
	for _, o := range objects {
		if !seen[o.empty] {
			seen[o.empty] = true
			names = append(names, *o.empty...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (l *loading) noteEmpty(name string) {
	l.empty = append(l.empty, name)
	l.skip(name, "it is empty")
}

// markIncomplete records on the objects which inputs were empty, in this load or in an earlier one that gave it objects.
func (l *loading) markIncomplete(objects []Object) {
	if names := append(EmptyInputs(objects), l.empty...); len(names) > 0 {
		for i := range objects {
			objects[i].empty = &names
		}
	}
}
