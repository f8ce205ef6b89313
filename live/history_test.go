package live_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/testkit"
)

// state is one step in the true history of a name, as an undisturbed watch saw it.
type state struct {
	uid, colour, phase  string
	version             int
	operation           int64 // the latest of those that wrote the object
	deleted, finalizing bool
}

func stateOf(u *unstructured.Unstructured, deleted bool) state {
	phase, _, _ := unstructured.NestedString(u.Object, "status", "phase")
	message, _, _ := unstructured.NestedString(u.Object, "status", "message")
	byStatus, _ := strconv.ParseInt(message, 10, 64)
	byMetadata, _ := strconv.ParseInt(u.GetAnnotations()["operation"], 10, 64)
	return state{
		uid: string(u.GetUID()), colour: u.GetLabels()["colour"], phase: phase, version: testkit.Must(strconv.Atoi(u.GetResourceVersion())),
		operation: max(byStatus, byMetadata), deleted: deleted, finalizing: u.GetDeletionTimestamp() != nil && len(u.GetFinalizers()) > 0,
	}
}

// floor finds the step of a history that a finished operation has seen or made; -1 is none.
type floor func(history []state) int

func atVersion(version string) floor {
	return func(history []state) int {
		after, _ := slices.BinarySearchFunc(history, testkit.Must(strconv.Atoi(version))+1, func(s state, v int) int { return s.version - v })
		return after - 1
	}
}

func atFirst(match func(state) bool) floor {
	return func(history []state) int { return slices.IndexFunc(history, match) }
}

// sighting is what one snapshot showed under one name; version 0 is absent.
type sighting struct {
	version int
	floor   floor // of an operation that had finished before the snapshot
	started int64 // how many operations had begun after it
}

// record is the outcome of a stress run.
type record struct {
	histories map[string][]state
	queries   []*audited
	snapshots int
}

// violations looks for an order-preserving way to place each query's sightings in the true history.
func (r *record) violations() (found []string) {
	for _, q := range r.queries {
		for name, sightings := range q.sightings {
			history, at := r.histories[name], 0
			for _, seen := range sightings {
				if seen.floor != nil {
					at = max(at, seen.floor(history))
				}
				step := slices.IndexFunc(history[at:], func(s state) bool {
					if s.deleted || !q.selects(s) {
						return seen.version == 0
					}
					return seen.version == s.version
				})
				if step < 0 || step > 0 && history[at+step].operation > seen.started {
					found = append(found, fmt.Sprintf("%s showed %s at version %d, when it had to be at or just after %+v", q.name, name, seen.version, history[at]))
					break
				}
				at += step
			}
		}
	}
	return found
}

func (r *record) verify(t *testing.T) {
	t.Helper()
	for _, violation := range r.violations() {
		t.Error(violation)
	}
	steps := 0
	for _, history := range r.histories {
		steps += len(history) - 1
	}
	if t.Logf("%d snapshots checked against %d stored changes", r.snapshots, steps); steps == 0 {
		t.Error("nothing was written")
	}
}
