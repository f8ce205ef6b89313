package gitops

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole/apps"
)

// Apps makes a [Syncer] expand the applications of Flux and Argo CD that it finds at the source's path, and keep each as a set of its
// own. The other objects there are the set of [Options.Set]. The source must be a [Git], a [Folder] or an [Artifact] that holds the whole
// repository. Of its Loader only the Decrypter counts, for the applications that have neither a service account nor a key Secret.
type Apps struct {
	// Selector leaves the applications whose labels do not match to other processes, and gives this one a Lease of
	// its own. An application has its parent's labels beneath its own. Every process applies the entry path.
	Selector labels.Selector
	// Names narrows the sync to the applications that are [apps.Application.Within] them. Their other dependencies are not waited for.
	Names []string
	// TakeOver adopts what Flux or Argo CD has deployed, their Helm releases included.
	TakeOver bool
	// AllowUndefined is that of [apps.Env].
	AllowUndefined bool
	// Sources maps the URLs of other sources to folders, which are read in their place.
	Sources map[string]string
}

func (a *Apps) check(source Source) error {
	if _, ok := source.(repository); a != nil && !ok {
		return errors.New("applications are read from a git repository, a folder or an artifact")
	}
	return nil
}

func (a *Apps) shared() bool { return a.Selector != nil && !a.Selector.Empty() }

// leaseSuffix is the same in the replicas that sync the same part of the applications.
func (a *Apps) leaseSuffix() string {
	if a == nil || !a.shared() && len(a.Names) == 0 {
		return ""
	}
	parts := slices.Clone(a.Names)
	if a.shared() {
		requirements, _ := a.Selector.Requirements()
		for _, r := range requirements {
			parts = append(parts, "selector "+r.String())
		}
	}
	slices.Sort(parts)
	return fmt.Sprintf("-%.4x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// State says where an application stands. The values are stable, and appear in JSON and in the metrics.
type State string

// The states.
const (
	// StateSynced means that it is as the source has it.
	StateSynced State = "synced"
	// StateSyncing means that it is being read or applied, or that its objects are being waited for.
	StateSyncing State = "syncing"
	// StateWaiting means that its parent or a dependency is not ready.
	StateWaiting State = "waiting"
	// StateFailed means that it cannot be read, or that its last round failed.
	StateFailed State = "failed"
	// StateSuspended means that it is left as it is: it or its parent is suspended, or is synced by hand.
	StateSuspended State = "suspended"
	// StateHeld means that it is kept at the revision that it was rolled back to.
	StateHeld State = "held"
	// StateLeaving means that it has left the repository, and is yet to be removed.
	StateLeaving State = "leaving"
)

// Application is what a sync knows of one of its applications.
type Application struct {
	apps.ID
	// Set names its set, in its namespace.
	Set   string `json:"set"`
	State State  `json:"state"`
	// Reason says why it is not synced.
	Reason string `json:"reason,omitempty"`
	// Revision is that of its [Status].
	Revision string `json:"revision,omitempty"`

	tally tally
}

// Applications returns the applications of a Syncer that is leading, or else those of its
// last call of [Syncer.Once]. The entry path comes first, and a parent before its children.
func (s *Syncer) Applications() []Application {
	if current := s.apps.Load(); current != nil {
		return current.list()
	}
	return nil
}
