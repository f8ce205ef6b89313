// Package marked reads the labels and annotations that say whose an object is, and what may be done to it.
package marked

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The marks of a set's member.
const (
	// MemberLabel has the set's ID.
	MemberLabel = "applyset.kubernetes.io/part-of"
	// MemberAnnotation has the set's namespace and name.
	MemberAnnotation = "thole.dev/set"
)

// Protection is what a mark on an object asks for.
type Protection int

// The protections.
const (
	// NeverPrune keeps a member that has left the input, and one whose set is deleted.
	NeverPrune Protection = iota
	// OutliveSet keeps a member whose set is deleted.
	OutliveSet
	// HandsOff means that the object is neither written nor pruned.
	HandsOff
	// CreateOnly means that the object is not written once it exists.
	CreateOnly
	// AllowDrift means that the object is written only when its manifest changes.
	AllowDrift
	// KeepKubectlFields leaves kubectl the fields that it has applied.
	KeepKubectlFields
	// SkippedByArgo means that Argo CD does not act on the object.
	SkippedByArgo
)

const flux, argoOptions = "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/sync-options"

// marks are thole's own, and those of Argo CD, Flux, Helm, kpt and kapp, with the meaning that each has in its tool.
var marks = [...][][2]string{
	NeverPrune: {
		{"thole.dev/prune", "disabled"},
		{"helm.sh/resource-policy", "keep"},
		{flux + "prune", "disabled"},
		{argoOptions, "Prune=false"},
		{argoOptions, "Prune=confirm"},
		{"cli-utils.sigs.k8s.io/on-remove", "keep"},
		{"client.lifecycle.config.k8s.io/deletion", "detach"},
		{"kapp.k14s.io/delete-strategy", "orphan"},
	},
	OutliveSet:        {{argoOptions, "Delete=false"}, {argoOptions, "Delete=confirm"}},
	HandsOff:          {{flux + "reconcile", "disabled"}, {flux + "ssa", "Ignore"}},
	CreateOnly:        {{flux + "ssa", "IfNotPresent"}, {"client.lifecycle.config.k8s.io/mutation", "ignore"}, {"kapp.k14s.io/update-strategy", "skip"}},
	AllowDrift:        {{"helm.toolkit.fluxcd.io/driftDetection", "disabled"}},
	KeepKubectlFields: {{flux + "ssa", "Merge"}},
	SkippedByArgo:     {{"argocd.argoproj.io/skip-reconcile", "true"}, {"argocd.argoproj.io/hook", "Skip"}},
}

// As reports whether the object has any of the protections.
func As(o metav1.Object, protections ...Protection) bool {
	return slices.ContainsFunc(protections, func(p Protection) bool { return Why(o, p) != "" })
}

// Why says which annotation or label gives the object the protection. It returns "" if none does.
func Why(o metav1.Object, protection Protection) string {
	annotations, labels := o.GetAnnotations(), o.GetLabels()
	for _, mark := range marks[protection] {
		if annotations[mark[0]] == "" && labels[mark[0]] == "" {
			continue
		}
		for value := range strings.SplitSeq(annotations[mark[0]]+","+labels[mark[0]], ",") {
			if strings.EqualFold(strings.TrimSpace(value), mark[1]) {
				return "it is marked " + mark[0] + ": " + mark[1]
			}
		}
	}
	return ""
}

// IgnoredBySync reads the marks that only a sync heeds. A value that it does not know leaves the object alone.
func IgnoredBySync(o metav1.Object) (neverWritten, neverPruned bool) {
	for _, section := range []map[string]string{o.GetAnnotations(), o.GetLabels()} {
		for _, key := range []string{"thole.dev/ignore", "fluxcd.io/ignore", "flux.weave.works/ignore"} {
			if value, found := section[key]; found && !strings.EqualFold(value, "false") {
				neverWritten, neverPruned = neverWritten || value != "sync_only", true
			}
		}
	}
	return neverWritten, neverPruned
}
