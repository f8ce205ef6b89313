package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// resetKeptFields deals with the fields that the server keeps when an apply drops them.
func (w *Write) resetKeptFields() error {
	if w.Object.Is(builtin.Service) {
		if err := w.resetService(); err != nil || w.Method == Recreate {
			return err
		}
	} else if !w.Object.Custom() {
		w.resetAccount()
	}
	if w.Seen.Owners.Mine().Empties(w.Body) || w.Object.Custom() && nullsMap(w.Seen.Live.Fields(), w.Body) || len(w.droppedEmptyLists(w.Seen.Live.Fields())) > 0 {
		return w.overwrite()
	}
	return nil
}

// nullsMap reports whether the body has a null where the live object has a map. An apply leaves the defaults in it.
func nullsMap(live, body map[string]any) bool {
	for key, value := range body {
		have, wanted := nested.Map(live, key), nested.Map(body, key)
		if value == nil && have != nil && key != "status" || wanted != nil && nullsMap(have, wanted) {
			return true
		}
	}
	return false
}

// droppedEmptyLists finds the empty lists that an earlier manifest may have left in a custom resource.
// An apply does not come to own an empty keyed list, so no later apply removes it.
func (w *Write) droppedEmptyLists(object map[string]any) []fields.Location {
	if !w.Object.Custom() || w.Seen.Live.Meta.Annotations[w.Input.DigestKey] == w.Object.Digest || w.Seen.Owners.Applied() == nil {
		return nil
	}
	known := w.Seen.Owners.Mine().Union(w.Seen.Owners.Theirs())
	return slices.DeleteFunc(known.Extras(object, w.Manifest, nil), func(l fields.Location) bool {
		value, _ := l.Get(object)
		list, isList := value.([]any)
		return !isList || len(list) > 0 || l[0].Key == "status" || known.At(object, l) != nil
	})
}

// resetAccount sets both names of a pod's account, since the server fills in either one from the other.
func (w *Write) resetAccount() {
	kind := w.Object.ID.GroupKind()
	name, alias := builtin.PodSpec(kind, "serviceAccountName"), builtin.PodSpec(kind, "serviceAccount")
	wanted, live := cmp.Or(nested.Text(w.Body, name...), nested.Text(w.Body, alias...)), nested.Text(w.Seen.Live.Fields(), name...)
	theirs := len(w.Seen.Owners.Holders(name...))+len(w.Seen.Owners.Holders(alias...)) > 0
	// A bare pod gets its account from admission. A manifest may also be a part of an object, and not have the pod.
	if live == "" || live == wanted || wanted == "" && (theirs || kind == builtin.Pod && live == "default") || nested.Map(w.Body, builtin.PodSpec(kind)...) == nil {
		return
	}
	w.Body = fields.At(name...).With(fields.At(alias...).With(w.Body, wanted), wanted)
}

// resetService handles what the server carries over from the old Service: that it is headless, and its IP families.
func (w *Write) resetService() error {
	spec, live, owners := nested.Map(w.Body, "spec"), nested.Map(w.Seen.Live.Fields(), "spec"), w.Seen.Owners
	kind := nested.Text(spec, "type")
	if spec == nil || kind == string(corev1.ServiceTypeExternalName) {
		return nil
	}
	ips, _ := spec["clusterIPs"].([]any)
	theirs := len(owners.Holders("spec", "clusterIP"))+len(owners.Holders("spec", "clusterIPs")) > 0
	needsAddress := kind == string(corev1.ServiceTypeNodePort) || kind == string(corev1.ServiceTypeLoadBalancer)
	if live["clusterIP"] == corev1.ClusterIPNone && nested.Text(spec, "clusterIP") == "" && len(ips) == 0 && (!theirs || needsAddress) {
		return w.immutable("spec.clusterIP", nil)
	}
	policy := []string{"spec", "ipFamilyPolicy"}
	dropped := spec["ipFamilyPolicy"] == nil && owners.Mine().Field(policy...) != nil && len(owners.Holders(policy...)) == 0
	// Only a headless Service without a selector has another default.
	if single := string(corev1.IPFamilyPolicySingleStack); dropped && live["ipFamilyPolicy"] != single && (live["clusterIP"] != corev1.ClusterIPNone || spec["selector"] != nil) {
		w.Body = fields.At(policy...).With(w.Body, single)
	}
	return nil
}
