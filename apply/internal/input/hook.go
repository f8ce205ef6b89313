package input

import (
	"cmp"
	"strings"

	"github.com/thole-dev/thole/internal/wire/nested"
)

// Hook says at which events an object is meant to be applied. It is zero for an ordinary object.
type Hook struct {
	// Events is the annotation's value.
	Events           string
	Install, Upgrade bool
}

// Never reports whether the hook is for none of the events that an apply can be.
func (h Hook) Never() bool { return h.Events != "" && !h.Install && !h.Upgrade }

// hookOf reads Argo CD's annotation, or else Helm's. As in Helm, an unknown event never happens.
func hookOf(manifest map[string]any) Hook {
	annotations := nested.Map(manifest, "metadata", "annotations")
	h := Hook{Events: strings.TrimSpace(cmp.Or(nested.Text(annotations, "argocd.argoproj.io/hook"), nested.Text(annotations, "helm.sh/hook")))}
	for event := range strings.SplitSeq(h.Events, ",") {
		switch strings.ToLower(strings.TrimSpace(event)) {
		case "pre-install", "post-install":
			h.Install = true
		case "pre-upgrade", "post-upgrade":
			h.Upgrade = true
		case "presync", "sync", "postsync":
			h.Install, h.Upgrade = true, true
		}
	}
	return h
}
