package apply_test

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/handpods"
	"github.com/thole-dev/thole/status"
)

// hookTimeout is for a run that must time out at a hook or a wave, and have the time to get there.
const hookTimeout = 6 * time.Second

func TestWavesWaitAsTheirAnnotationSays(t *testing.T) {
	const own, argo = `thole.dev/wave: "%d"`, `argocd.argoproj.io/sync-wave: "%d"`
	for name, c := range map[string]struct {
		annotation string
		change     func(*apply.Options)
		waits      bool
	}{
		"thole's":                 {own, func(*apply.Options) {}, true},
		"Argo CD's":               {argo, func(*apply.Options) {}, false},
		"Argo CD's under Wait":    {argo, waiting, true},
		"Argo CD's as it runs it": {argo, func(o *apply.Options) { o.WaitForWaves = true }, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			reached := make(chan string, 100)
			end := s.begin(asSet(c.change, func(o *apply.Options) {
				o.Progress = func(e apply.Event) {
					if e.Phase == apply.PhaseWaiting || e.Phase == apply.PhaseDone && e.ID.Name == "late" {
						reached <- e.ID.Name
					}
				}
			}), hookMap("late", fmt.Sprintf(c.annotation, 10)), handpods.Pod("db", "held", fmt.Sprintf(c.annotation, 9)), hookMap("early", fmt.Sprintf(c.annotation, -1)),
				namespaceDoc("$NS-more, annotations: {"+fmt.Sprintf(c.annotation, 11)+"}"))
			testkit.Equal(t, "waits for the pod", <-reached == "db", c.waits)
			s.exists(!c.waits, "configmap/late")
			s.Release("db", handpods.Ready)
			result, err := end(false)
			s.must(err)
			s.did(result, "namespace/$NS-more created", "configmap/early created", "pod/db created", "configmap/late created")

			s.run(asSet(), settings("1"))
			s.wrote("+settings -late -db -early -$NS-more")
		})
	}
}

func TestFailedWaveStopsTheRest(t *testing.T) {
	s := newStage(t)
	s.run(asSet(), settings("1"), configMapDoc("old", ""))
	result, err := s.try(asSet(), settings("2"), handpods.Pod("migrate", "fails", `thole.dev/wave: "-1"`))
	s.is(err, status.ErrFailed)
	s.did(result, "pod/migrate created", "configmap/settings skipped", "configmap/old skipped")
	result, _ = s.try(asSet(), settings("2"), configMapDoc(`bad, annotations: {argocd.argoproj.io/sync-wave: "-1"}`, `"not a key": x`))
	s.did(result, "configmap/bad failed", "configmap/settings skipped", "configmap/old skipped", "pod/migrate skipped")
}

func TestUnchangedWavesAreNotWaitedFor(t *testing.T) {
	s := newStage(t)
	input := []string{handpods.Pod("db", "held", `thole.dev/wave: "-1"`), settings("1")}
	s.Release("db", handpods.Ready)
	s.run(asSet(), input...)
	s.run(asSet(), input...)
	testkit.Equal(t, "watches", s.proxy.Count(faultproxy.Watches), 0)
	s.askedNothing()
}

func TestOwnRuleOfReadiness(t *testing.T) {
	s := newScene(t)
	gate := configMapDoc(`gate, annotations: {thole.dev/wave: "-1", thole.dev/ready-when: "open"}`, "")
	_, err := s.try(asSet(), gate, settings("1"))
	s.says(fmt.Sprint(err), "thole.dev/ready-when, and the run was given no rule")

	asked := make(chan struct{}, 100)
	end := s.begin(asSet(func(o *apply.Options) {
		o.Status = func(u *unstructured.Unstructured) (status.Status, bool) {
			if u.GetLabels()["open"] != "" {
				return status.Status{State: status.Ready}, true
			}
			asked <- struct{}{}
			return status.Status{State: status.Updating}, u.GetName() == "gate"
		}
	}), gate, settings("1"))
	<-asked
	s.exists(false, "configmap/settings")
	s.patch("x", "configmap/gate", `{"metadata":{"labels":{"open":"yes"}}}`)
	_, err = end(false)
	s.must(err)
	s.exists(true, "configmap/settings")
}

func TestRunsShareALimiter(t *testing.T) {
	s := newScene(t)
	limiter := apply.NewLimiter(3)
	s.run(apply.Options{}, settings("1")) // Discovery is not limited.
	s.proxy.Forget()
	s.proxy.Inject(faultproxy.Delay(20*time.Millisecond), faultproxy.Writes)
	var ends []func(bool) (*apply.Result, error)
	for run := range 4 {
		var input []string
		for i := range 10 {
			input = append(input, configMapDoc(fmt.Sprintf("c%d-%d", run, i), ""))
		}
		ends = append(ends, s.begin(apply.Options{Limiter: limiter}, input...))
	}
	for _, end := range ends {
		_, err := end(false)
		s.must(err)
	}
	if most := s.proxy.MaxInFlight(); most > 3 {
		t.Errorf("%d requests were in flight", most)
	}
}

func TestWaveThatFailsIsNotPrunedFor(t *testing.T) {
	s := newStage(t)
	late := hookMap("late", `thole.dev/wave: "1"`)
	s.run(asSet(), late, configMapDoc("old", ""))
	result, err := s.try(asSet(), late, handpods.Pod("new", "fails", ""))
	s.is(err, status.ErrFailed)
	s.did(result, "pod/new created", "configmap/late unchanged", "configmap/old skipped")
}
