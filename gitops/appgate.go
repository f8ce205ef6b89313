package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
)

// verdict says whether something can go ahead, and if not, why.
type verdict struct {
	kind   verdictKind
	reason string
	// inherited is set if the cause is an application above. That one's status tells of it.
	inherited bool
}

type verdictKind int

const (
	ready verdictKind = iota
	// pending passes by itself, and blocked only when somebody mends the cause.
	pending
	paused
	blocked
)

// memo holds a value for the length of one scan.
type memo[T any] struct {
	scan  int
	value T
}

// get returns inCycle to a call from within work.
func (m *memo[T]) get(scan int, inCycle T, work func() T) T {
	if m.scan != scan {
		m.scan, m.value = scan, inCycle
		m.value = work()
	}
	return m.value
}

var cycle = verdict{kind: blocked, reason: "its dependencies form a cycle"}

// pause says why a reading is not applied, or is empty.
func (r *reading) pause() string {
	switch {
	case r.spec.Manual:
		return "it has no automated sync"
	case r.spec.Suspend:
		return "it is suspended"
	case r.err == nil && r.expansion.Suspended:
		return "its source is suspended"
	}
	return ""
}

// unblocked says whether the application's parent, dependencies and children of earlier waves let it be applied.
func (s *appSync) unblocked(a *application) verdict {
	if v := s.letsChildrenGo(a.parent); v.kind != ready {
		return v
	}
	if v := cmp.Or(a.waveIsDue(), s.mayGoOn(a)); v.kind != ready {
		return v
	}
	return s.allReady(a.spec.DependsOn, "depends on")
}

// letsChildrenGo says whether an application's children may follow its newest reading: once its own
// objects have been sent, which are their namespaces and values. It does not wait for those to be ready.
func (s *appSync) letsChildrenGo(a *application) verdict {
	if a == nil {
		return verdict{}
	}
	return a.released.get(s.scans, cycle, func() verdict {
		if v := s.letsChildrenGo(a.parent); v.kind != ready {
			return v
		}
		v := s.readiness(a)
		switch {
		case v.kind != ready || a.written == a.read:
		case a.selected:
			v = cmp.Or(s.unblocked(a), verdict{kind: pending, reason: "it is being applied"})
		default:
			v = s.unblocked(a)
		}
		if v.kind != ready {
			v.reason, v.inherited = fmt.Sprintf("it is declared by %s: %s", a.spec.ID, v.reason), true
		}
		return v
	})
}

// readiness says whether the application's own reading can be applied.
func (s *appSync) readiness(a *application) verdict {
	switch {
	case a.stale || a.clash != nil && s.surveying:
		return verdict{kind: pending, reason: "it is being read"}
	case a.clash != nil:
		return verdict{kind: blocked, reason: a.clash.Error()}
	case a.read.pause() != "":
		return verdict{kind: paused, reason: a.read.pause()}
	case a.read.early:
		// What it has found in the cluster counts only once all before it is there.
		v := s.unblocked(a)
		if v.kind == ready {
			s.readAgain(a)
			a.unblocked = true
			signal(s.wake)
		}
		return cmp.Or(v, verdict{kind: pending, reason: "it is being read"})
	case a.read.err != nil:
		if _, missing := errors.AsType[*apps.MissingError](a.read.err); missing && s.surveying && a.shown == "" {
			return verdict{kind: pending, reason: "it is being read"}
		}
		if !a.selected { // Nothing else in this process tells the cause.
			return verdict{kind: blocked, reason: "it cannot be read: " + a.read.err.Error()}
		}
		return verdict{kind: blocked, reason: "it cannot be read"}
	}
	return verdict{}
}

// allReady gives the worst verdict on the applications.
func (s *appSync) allReady(ids []apps.ID, relation string) (worst verdict) {
	for _, id := range ids {
		var v verdict
		switch other := s.byID[id]; {
		case len(s.opts.Apps.Names) > 0 && (other == nil && !s.surveying || other != nil && !other.spec.Within(s.opts.Apps.Names...)):
		case other == nil && s.surveying:
			v = verdict{kind: pending, reason: "it is being looked for"}
		case other == nil:
			v = verdict{kind: blocked, reason: "there is no such application"}
		default:
			if v = s.healthOf(other); v.kind == paused {
				v = s.onceDeployed(other, v)
			}
		}
		if v.kind > worst.kind {
			worst = verdict{kind: v.kind, reason: fmt.Sprintf("it %s %s: %s", relation, id, rootCause(v.reason))}
		}
	}
	return worst
}

// rootCause keeps the reason for a long chain of applications short.
func rootCause(reason string) string {
	const longest = 600
	if len(reason) <= longest {
		return reason
	}
	_, rest, _ := strings.Cut(reason[len(reason)-longest:], ": ")
	return "…: " + rest
}

// healthOf says whether the application is as the source has it, and ready, so that its dependants may go.
func (s *appSync) healthOf(a *application) verdict {
	return a.health.get(s.scans, cycle, func() verdict {
		if v := cmp.Or(s.letsChildrenGo(a.parent), s.readiness(a)); v.kind != ready {
			return v
		}
		switch {
		case !a.selected:
			if v := s.syncedElsewhere(a); v.kind != ready {
				return v
			}
		case a.tried != a.read:
			return cmp.Or(s.unblocked(a), verdict{kind: pending, reason: "it is not ready yet"})
		case a.held:
			return verdict{kind: blocked, reason: "it was rolled back"}
		case a.round.err != nil && !a.unready:
			return verdict{kind: blocked, reason: "it has failed"}
		}
		return s.awaited(a)
	})
}

// awaited says whether the other applications are ready that one counts as part of its own health. One that is synced by hand holds up none.
func (s *appSync) awaited(a *application) verdict {
	awaited := slices.Clip(a.spec.WaitFor)
	if a.spec.Wait || s.opts.Wait {
		for _, child := range a.children {
			// The caller's wish to wait is about what is applied.
			if !child.spec.Manual && (a.spec.Wait || child.selected && !child.spec.Suspend) {
				awaited = append(awaited, child.spec.ID)
			}
		}
	}
	return s.allReady(awaited, "waits for")
}

// storedView is the status of an application that this process does not apply, as it was last read.
type storedView struct {
	attempt
	status Status
	known  bool
	// wanted is set by a scan that needs a newer status.
	wanted bool
	// of is the reading that the last failure to match was about.
	of *reading
}

// onceDeployed takes a paused application for ready if it has been synced before, as Flux goes by its last status.
func (s *appSync) onceDeployed(a *application, why verdict) verdict {
	if a.revision != "" || a.stored.status.Revision != "" {
		return verdict{}
	}
	if a.stored.wanted = !a.stored.known || !s.once; !a.stored.known {
		return verdict{kind: pending, reason: why.reason}
	}
	return verdict{kind: blocked, reason: why.reason + ", and has never been synced"}
}

// syncedElsewhere judges another process's application by its status, which must be about the very objects that we have read.
func (s *appSync) syncedElsewhere(a *application) verdict {
	status, suffix := a.stored.status, "+"+a.read.digest
	current := strings.HasSuffix(cmp.Or(status.Attempted, status.Revision), suffix)
	if current && status.Error == "" && status.Attempted == "" {
		return verdict{}
	}
	a.stored.wanted = !s.once || !a.stored.known || !current && time.Since(s.began) < s.opts.Timeout
	if current {
		return verdict{kind: blocked, reason: "it has failed in the process that syncs it"}
	}
	return verdict{kind: pending, reason: "no process has synced its newest revision"}
}

// askStatuses reads the statuses that this scan has missed: at once, then after a second, and ever less often up to the interval.
func (s *appSync) askStatuses(ctx context.Context) {
	for _, a := range s.order {
		view := &a.stored
		if view.of != a.read {
			view.of, view.failures, view.retryAt = a.read, 0, time.Time{}
		}
		wanted := view.wanted
		if view.wanted = false; !wanted || view.busy || !s.reached(view.retryAt) {
			continue
		}
		ctx := s.begin(ctx, &view.attempt)
		s.rounds.Add(func(func()) {
			ctx, cancel := context.WithTimeout(ctx, reportTimeout)
			defer cancel()
			set, err := apply.ReadSet(ctx, s.client, a.key.Namespace, a.key.Set)
			defer s.change()()
			// A chart that makes up values has the objects of the process that deployed it only when it is read again.
			if status := StatusOf(set); err == nil {
				if view.known && status.Revision != view.status.Revision && a.read.reads.Cluster && !strings.HasSuffix(status.Revision, a.read.digest) {
					s.readAgain(a)
				}
				view.status = status
			}
			view.known = true
			s.end(&view.attempt, errAskAgain)
			view.retryAt = time.Now().Add(min(s.pause(view.failures), longestStatusPause))
		})
	}
}

const longestStatusPause = 10 * time.Second

var errAskAgain = errors.New("the status may yet change")
