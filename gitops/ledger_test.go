package gitops

import (
	"slices"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply"
)

var web = apply.ID{Group: "apps", Kind: "Deployment", Namespace: "shop", Name: "web"}

func TestWhichChangesCallForARepair(t *testing.T) {
	status := func(second int64) []metav1.ManagedFieldsEntry {
		return []metav1.ManagedFieldsEntry{{Manager: "controller", Subresource: "status", Time: new(metav1.Unix(second, 0))}}
	}
	type meta = metav1.ObjectMeta
	for name, c := range map[string]struct {
		before, after meta
		due           bool
	}{
		"our own write":               {meta{ResourceVersion: "9", Generation: 1}, meta{ResourceVersion: "10", Generation: 2}, false},
		"a new spec":                  {meta{ResourceVersion: "10", Generation: 1}, meta{ResourceVersion: "11", Generation: 2}, true},
		"a new label":                 {meta{ResourceVersion: "10", Generation: 1}, meta{ResourceVersion: "11", Generation: 1, Labels: map[string]string{"a": "b"}}, true},
		"a new status":                {meta{ResourceVersion: "10", Generation: 1}, meta{ResourceVersion: "11", Generation: 1}, false},
		"a status with no generation": {meta{ResourceVersion: "10", ManagedFields: status(1)}, meta{ResourceVersion: "11", ManagedFields: status(2)}, false},
		"a change without a trace":    {meta{ResourceVersion: "10"}, meta{ResourceVersion: "11"}, true},
		"an ignored object":           {meta{ResourceVersion: "10"}, meta{ResourceVersion: "11", Annotations: map[string]string{"thole.dev/ignore": "true"}}, false},
		"another object of the name":  {meta{ResourceVersion: "8"}, meta{ResourceVersion: "9", UID: "other"}, true},
	} {
		l := newLedger("thole")
		l.members[web] = &member{verified: "10"}
		l.saw(web, &c.before)
		l.saw(web, &c.after)
		if _, due := l.nextRepair(); due != c.due {
			t.Errorf("%s: due is %v", name, due)
		}
	}
}

func TestADeletionBeforeTheWatchIsNoticedOnce(t *testing.T) {
	l := newLedger("thole")
	l.members[web] = &member{uid: "u", verified: "10"}
	l.sawAll(func(apply.ID) bool { return true })
	suspects, _ := l.begin(true, time.Now())
	if _, due := l.nextRepair(); !due || suspects[web] == nil {
		t.Fatal("the deletion went unnoticed")
	}
	l.end(&apply.Result{Changes: []apply.Change{{ID: web, Action: apply.Failed}}}, suspects, true, time.Now())
	suspects, _ = l.begin(true, time.Now())
	if _, due := l.nextRepair(); due || suspects[web] == nil {
		t.Error("an object that failed must wait for the retry, and be verified then")
	}
}

func TestHoldsDoubleAndLapse(t *testing.T) {
	l, now, version := newLedger("thole"), time.Unix(0, 0), 1
	l.members[web] = &member{uid: "u"}
	var holds []time.Duration
	drift := func(after time.Duration) {
		now, version = latest(now, l.members[web].pausedUntil).Add(after), version+1
		l.saw(web, &metav1.ObjectMeta{UID: "u", ResourceVersion: strconv.Itoa(version)})
		suspects, _ := l.begin(true, now)
		l.end(&apply.Result{Changes: []apply.Change{{ID: web, UID: "u", Action: apply.Updated}}}, suspects, true, now)
		holds = append(holds, max(0, l.members[web].pausedUntil.Sub(now))/time.Second)
	}
	for range 11 {
		drift(time.Second)
	}
	for range 6 {
		drift(2 * time.Minute)
	}
	if want := []time.Duration{0, 0, 0, 0, 30, 60, 120, 240, 480, 960, 960, 0, 0, 0, 0, 0, 0}; !slices.Equal(holds, want) {
		t.Errorf("got holds of %d seconds, want %d", holds, want)
	}
}

func TestRetriesBackOff(t *testing.T) {
	for interval, want := range map[time.Duration][]float64{
		time.Minute: {60, 1, 2, 4, 8, 16, 32, 60, 60},
		time.Second: {1, 1, 2, 4, 8, 10, 10, 10, 10},
	} {
		s := Syncer{opts: Options{Interval: interval}}
		for i, failures := range []int{0, 1, 2, 3, 4, 5, 6, 7, 1000} {
			if got := s.pause(failures); got.Seconds() != want[i] {
				t.Errorf("interval %s, %d failures: got %s", interval, failures, got)
			}
		}
	}
}
