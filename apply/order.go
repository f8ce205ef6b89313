package apply

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/discovery"
)

const dependsOnAnnotation = "config.kubernetes.io/depends-on"

// The stages of applying. Each starts when the one before is done.
const (
	stageContainers = iota // definitions and namespaces
	stageReferenced        // what pods and bindings refer to
	stageBindings
	stageRest
	stageAdmission
)

func stageOf(kind schema.GroupKind) int {
	switch kind.String() {
	case "CustomResourceDefinition.apiextensions.k8s.io", "Namespace":
		return stageContainers
	case "ServiceAccount", "ConfigMap", "Secret", "ResourceQuota", "LimitRange", "PersistentVolume",
		"Role." + rbacGroup, "ClusterRole." + rbacGroup,
		"PriorityClass.scheduling.k8s.io", "RuntimeClass.node.k8s.io", "IngressClass.networking.k8s.io",
		"StorageClass.storage.k8s.io", "VolumeAttributesClass.storage.k8s.io", "CSIDriver.storage.k8s.io",
		"DeviceClass.resource.k8s.io", "ResourceClaimTemplate.resource.k8s.io",
		"PriorityLevelConfiguration.flowcontrol.apiserver.k8s.io", "ServiceCIDR.networking.k8s.io":
		return stageReferenced
	// A claim follows its class, and a pod that starts before its policy is unprotected.
	case "RoleBinding." + rbacGroup, "ClusterRoleBinding." + rbacGroup, "PersistentVolumeClaim", "NetworkPolicy.networking.k8s.io":
		return stageBindings
	}
	if kind.Group == "admissionregistration.k8s.io" {
		return stageAdmission
	}
	return stageRest
}

// need is an object that must come first.
type need struct {
	address
	// item is nil for a dependency outside the input.
	item *item
	// declared is set for depends-on, which waits for readiness.
	declared bool
}

// dependencies reads a depends-on annotation.
func dependencies(annotation string) ([]ID, error) {
	var ids []ID
	for text := range strings.SplitSeq(annotation, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		var id ID
		switch parts := strings.Split(text, "/"); {
		case len(parts) == 3:
			id = ID{Group: parts[0], Kind: parts[1], Name: parts[2]}
		case len(parts) == 5 && parts[1] == "namespaces":
			id = ID{Group: parts[0], Namespace: parts[2], Kind: parts[3], Name: parts[4]}
		}
		if id.Kind == "" || id.Name == "" {
			return nil, fmt.Errorf("annotation %s: %q is neither GROUP/namespaces/NAMESPACE/KIND/NAME nor GROUP/KIND/NAME", dependsOnAnnotation, text)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// link finds what each item needs.
func (r *run) link(catalog *discovery.Catalog) error {
	var faults []error
	for _, it := range r.items {
		implied := []ID{idOf(namespaceKind, "", it.id.Namespace)}
		if it.definition != nil {
			implied = append(implied, it.definition.crd)
		}
		if it.id.Group == rbacGroup {
			role := ID{Group: rbacGroup, Kind: textAt(it.manifest, "roleRef", "kind"), Name: textAt(it.manifest, "roleRef", "name")}
			if role.Kind == "Role" {
				role.Namespace = it.id.Namespace
			}
			implied = append(implied, role)
		}
		for _, id := range implied {
			if other := r.byID[id]; other != nil {
				it.needs = append(it.needs, need{address: other.address, item: other})
			}
		}
		if err := r.linkDeclared(it, catalog); err != nil {
			faults = append(faults, it.blame(err))
		}
	}
	return errors.Join(faults...)
}

func (r *run) linkDeclared(it *item, catalog *discovery.Catalog) error {
	ids, err := dependencies(textAt(it.manifest, "metadata", "annotations", dependsOnAnnotation))
	if err != nil {
		return err
	}
	for _, id := range ids {
		// A namespace that is left out is the dependant's own.
		beside := idOf(id.GroupKind(), cmp.Or(id.Namespace, it.id.Namespace, r.namespace), id.Name)
		if other := cmp.Or(r.byID[beside], r.byID[idOf(id.GroupKind(), "", id.Name)]); other != nil {
			it.needs = append(it.needs, need{address: other.address, item: other, declared: true})
			continue
		}
		kind, err := catalog.ByGVK(id.GroupKind().WithVersion(""))
		if err != nil {
			return fmt.Errorf("annotation %s: %s is not in the input, and %w", dependsOnAnnotation, id, err)
		}
		if !kind.Namespaced {
			beside.Namespace = ""
		}
		it.needs = append(it.needs, need{address: address{beside, kind}, declared: true})
	}
	return nil
}

// order ranks each item no lower than its stage or anything it needs, and
// sorts by rank, with needs first and otherwise as given.
func order(items []*item) ([]*item, error) {
	sorted := make([]*item, 0, len(items))
	placed := make(map[*item]bool, len(items))
	var trail []*item
	var visit func(*item) error
	visit = func(it *item) error {
		if placed[it] {
			return nil
		}
		if start := slices.Index(trail, it); start >= 0 {
			var names []string
			for _, member := range trail[start:] {
				names = append(names, member.id.KindName())
			}
			return it.blame(fmt.Errorf("%w: %s needs %s", ErrCycle, strings.Join(names, " needs "), it.id.KindName()))
		}
		trail = append(trail, it)
		it.rank = stageOf(it.id.GroupKind())
		for _, n := range it.needs {
			if n.item == nil {
				continue
			}
			if err := visit(n.item); err != nil {
				return err
			}
			it.rank = max(it.rank, n.item.rank)
		}
		trail, placed[it], sorted = trail[:len(trail)-1], true, append(sorted, it)
		return nil
	}
	for _, it := range items {
		if err := visit(it); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(sorted, func(a, b *item) int { return a.rank - b.rank })
	return sorted, nil
}

// podReferences lists the accounts, config and claims that pods of the object would use.
func podReferences(it *item) []ID {
	var ids []ID
	add := func(kind, name string) {
		if name != "" {
			ids = append(ids, ID{Kind: kind, Namespace: it.id.Namespace, Name: name})
		}
	}
	var walk func(any)
	walk = func(value any) {
		if list, ok := value.([]any); ok {
			for _, child := range list {
				walk(child)
			}
		}
		m, _ := value.(map[string]any)
		add("ServiceAccount", textAt(m, "serviceAccountName"))
		add("PersistentVolumeClaim", textAt(m, "persistentVolumeClaim", "claimName"))
		add("ConfigMap", cmp.Or(textAt(m, "configMap", "name"), textAt(m, "configMapRef", "name"), textAt(m, "configMapKeyRef", "name")))
		add("Secret", cmp.Or(textAt(m, "secret", "secretName"), textAt(m, "secret", "name"), textAt(m, "secretRef", "name"), textAt(m, "secretKeyRef", "name")))
		for _, child := range m {
			walk(child)
		}
	}
	if it.id.Namespace != "" {
		walk(it.manifest["spec"])
	}
	return ids
}
