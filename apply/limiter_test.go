package apply_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func TestNewSetsThatWereDueTogetherShareTheirLookAtTheCluster(t *testing.T) {
	s := newScene(t)
	s.run(apply.Options{Set: "old"}, configMapDoc("old", ""))
	limiter, due, sets := apply.NewLimiter(8), time.Now(), 0
	try := func(since time.Time, name string) error {
		sets++
		_, err := s.try(apply.Options{Set: fmt.Sprint("s", sets), Limiter: limiter.DueSince(since)}, configMapDoc(name, ""))
		return err
	}
	// A list is kept for a second, which a busy machine may take for one run.
	share := func() string {
		testkit.Eventually(t, "a run reads nothing of its own", func() bool {
			s.must(try(due, fmt.Sprint("c", sets+1)))
			return s.proxy.Count(faultproxy.Verb("get", "list")) == 0
		})
		return fmt.Sprint("c", sets)
	}
	belongs := func(err error, set string) {
		t.Helper()
		s.says(fmt.Sprint(err), "belongs to", set)
	}

	share()
	belongs(try(due, "old"), "old")
	written := share()
	belongs(try(due, written), fmt.Sprint("s", sets-1))

	// What others have written before a run was due is seen.
	share()
	s.run(apply.Options{Set: "late"}, configMapDoc("late", ""))
	belongs(try(time.Now(), "late"), "late")

	// So is a record that has come since the list.
	share()
	s.run(apply.Options{Set: "raced"}, configMapDoc("first", ""))
	s.did(s.run(apply.Options{Set: "raced", Prune: true, Limiter: limiter.DueSince(due)}, configMapDoc("second", "")), "configmap/second created", "configmap/first pruned")
}
