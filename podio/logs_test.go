package podio_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/podio"
)

// brief shows an event as a short text.
func brief(e podio.LogEvent) string {
	switch {
	case e.Type == podio.Line && e.Partial:
		return string(e.Text) + "…"
	case e.Type == podio.Line:
		return string(e.Text)
	case e.ExitCode != nil:
		return fmt.Sprintf("<%s %d>", e.Type, *e.ExitCode)
	}
	return "<" + string(e.Type) + ">"
}

// A tap is a followed stream that the test pulls from.
type tap struct {
	*fixture
	pull func() (podio.LogEvent, error, bool)
}

func (f *fixture) follow(c *thole.Client, target podio.Target, opts podio.LogOptions) tap {
	opts.Follow = true
	pull, stop := iter.Pull2(podio.Logs(f.ctx, c, target, opts))
	f.Cleanup(stop)
	return tap{f, pull}
}

func (t tap) next() podio.LogEvent {
	t.Helper()
	for {
		event, err, ok := t.pull()
		if testkit.Check(t, err); !ok {
			return podio.LogEvent{Type: "over"}
		}
		if event.Type != podio.Waiting && event.Type != podio.Retrying { // a loaded machine causes these
			return event
		}
	}
}

func (t tap) expect(want ...string) {
	t.Helper()
	for _, text := range want {
		if got := t.next(); brief(got) != text {
			t.Fatalf("got %.100q from %s (error %v), want %.100q", brief(got), got.Source, got.Err, text)
		}
	}
}

func (f *fixture) readLog(target podio.Target, opts podio.LogOptions) string {
	f.Helper()
	log, err := podio.OpenLog(f.ctx, f.client, target, opts)
	testkit.Check(f, err)
	defer log.Close()
	text, err := io.ReadAll(log)
	testkit.Check(f, err)
	return string(text)
}

func restarts(n int32) func(*corev1.Pod) bool {
	return func(p *corev1.Pod) bool {
		return len(p.Status.ContainerStatuses) > 0 && p.Status.ContainerStatuses[0].RestartCount == n && p.Status.ContainerStatuses[0].State.Running != nil
	}
}

// The pods write in rounds, one for each cut. Left to run ahead, they could put
// all their lines in the socket buffers, with no connection left to cut.
func TestEveryLineArrivesOnceAcrossCutsAndARestart(t *testing.T) {
	f := parallel(t)
	const total, cuts, share = 100_000, 20, 1667 // a pod's share of a round
	counts := map[string]int{"a": 33_334, "b": 33_333, "c": 33_333}
	for name, count := range counts {
		create(f, newPod(name, fmt.Sprintf(`
			emit() {
				for line in $(seq $1 $2); do
					case $((line %% %[3]d)) in 1) await go$((line / %[3]d));; 500|1000|1500) sleep 0.1;; esac
					echo $line
				done
			}
			if [ %[1]s != a ]; then emit 1 %[2]d
			elif [ -e /state/again ]; then emit 14001 %[2]d
			else emit 1 14000; touch /state/again; exit 3; fi
			sleep 1000`, name, count, share)))
	}
	stream := f.follow(f.client, podio.Selector("app=test"), podio.LogOptions{})
	stream.expect("<started>", "<started>", "<started>")
	f.proxy.Inject(faultproxy.CutAfter(70_001), isLog, faultproxy.Every(4)) // more cuts, in the middle of lines
	ways := []func() int{
		func() int { return f.proxy.CutOpen(isLog) },
		func() int { return f.proxy.EndOpen(isLog) },
		func() int { return f.proxy.Open(isLog) * f.proxy.ResetConnections() },
	}
	seen, lines := map[string]int{}, 0
	var news []string
	for round := range cuts {
		for name := range counts {
			f.signal(name, fmt.Sprint("go", round))
		}
		cut := false
		tryCut := func() bool {
			cut = cut || ways[round%len(ways)]() > 0
			return cut
		}
		first := round * share * len(counts)
		for lines < min(total, first+share*len(counts)) {
			event := stream.next()
			if event.Type != podio.Line {
				news = append(news, event.Pod+brief(event))
				continue
			}
			seen[event.Pod]++
			if want := strconv.Itoa(seen[event.Pod]); brief(event) != want || event.UID == "" || event.Time.IsZero() {
				t.Fatalf("in round %d got %+v (%s), want line %s", round, event, event.Text, want)
			}
			if lines++; lines > first+share {
				tryCut()
			}
		}
		testkit.Eventually(f, "a connection is cut", tryCut)
	}
	if want := []string{"a<ended 3>", "a<started>"}; !slices.Equal(news, want) {
		t.Errorf("heard %q, want %q", news, want)
	}
	for name := range counts { // nothing doubled may follow the last line
		f.shell(name, "echo end >/proc/1/fd/1")
	}
	stream.expect("end", "end", "end")
}

func TestARestartDuringAnOutageLosesNothing(t *testing.T) {
	f := parallel(t)
	pod := f.run(newPod("pod", `if [ -e /state/go ]; then echo second; sleep 1000; fi; echo first; await go; echo dying; printf unfinished; exit 7`))
	stream := f.follow(f.client, pod, podio.LogOptions{})
	stream.expect("<started>", "first")
	restore := f.proxy.Offline()
	f.signal("pod", "go")
	f.awaitPod("pod", restarts(1))
	restore()
	stream.expect("dying", "unfinished…", "<ended 7>", "<started>", "second")

	if got := f.readLog(pod, podio.LogOptions{Previous: true}); got != "first\ndying\nunfinished" {
		t.Errorf("the previous log is %q", got)
	}
	f.follow(f.client, pod, podio.LogOptions{}).expect("<started>", "second")
	testkit.Check(f, thole.For[corev1.Pod](f.direct).Delete(f.ctx, "pod"))
	if event := stream.next(); event.Type != podio.Ended {
		t.Errorf("a deleted pod gave %s", brief(event))
	}
	stream.expect("<over>")
}

func TestOddLinesComeThroughByteForByte(t *testing.T) {
	f := parallel(t)
	pod := newPod("pod", `head -c 1048576 /dev/zero | tr '\0' x; echo; printf 'a\377\000\033[2Jb\n\n2020-01-01T00:00:00Z c\nlast'`)
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	target := f.run(pod)
	want := strings.Repeat("x", 1<<20) + "\na\xff\x00\x1b[2Jb\n\n2020-01-01T00:00:00Z c\nlast"
	for _, follow := range []bool{true, false} {
		f.proxy.Inject(faultproxy.CutAfter(500_000), isLog, isWhole, faultproxy.First(1))
		if got := f.readLog(target, podio.LogOptions{Follow: follow}); got != want {
			t.Errorf("follow=%t: got %d bytes that end in %q", follow, len(got), got[max(0, len(got)-60):])
		}
	}
}

func isWhole(r faultproxy.Request) bool { return !r.Query.Has("tailLines") }

// This test cuts connections of the shared node, so it runs alone.
func TestALostConnectionIsNeverTakenForTheEnd(t *testing.T) {
	f := serial(t)
	const lines = 60_000
	pod := f.run(newPod("pod", fmt.Sprintf(`seq %d; sleep 1000`, lines)))
	testkit.Eventually(f, "all is written", func() bool { return f.readLogDirect(pod) == fmt.Sprintln(lines) })
	got := 0
	for event, err := range podio.Logs(f.ctx, f.client, pod, podio.LogOptions{}) {
		if testkit.Check(f, err); event.Type != podio.Line {
			continue
		}
		if got++; got == 1 {
			f.node.CutKubelet()
		}
		if brief(event) != strconv.Itoa(got) {
			t.Fatalf("line %d is %s", got, brief(event))
		}
	}
	if got != lines {
		t.Errorf("got %d lines of %d", got, lines)
	}
	f.testLostExec(pod)
}

func TestTailAndSince(t *testing.T) {
	f := parallel(t)
	pod := f.run(newPod("pod", `seq 5; await go; echo 6; sleep 1000`))
	all := f.follow(f.client, pod, podio.LogOptions{})
	all.expect("<started>", "1", "2", "3")
	fourth := all.next()
	all.expect("5")
	for want, opts := range map[string]podio.LogOptions{
		"1\n2\n3\n4\n5\n": {Since: time.Hour}, "3\n4\n5\n": {Tail: new(3)}, "4\n5\n": {SinceTime: fourth.Time}, "": {Tail: new(0)},
	} {
		if got := f.readLog(pod, opts); got != want {
			t.Errorf("%+v gave %q, want %q", opts, got, want)
		}
	}
	testkit.Eventually(f, "the lines are too old", func() bool { return f.readLog(pod, podio.LogOptions{Since: time.Second}) == "" })

	two, none := f.follow(f.client, pod, podio.LogOptions{Tail: new(2)}), f.follow(f.client, pod, podio.LogOptions{Tail: new(0)})
	two.expect("<started>", "4", "5")
	none.expect("<started>")
	restore := f.proxy.Offline()
	f.shell("pod", "seq 10 14 >/proc/1/fd/1")
	restore()
	two.expect("10", "11", "12", "13", "14")
	none.expect("10", "11", "12", "13", "14")
}

func TestRotation(t *testing.T) {
	f := parallel(t)
	const perFile = logSize/8000 + 1
	pod := f.run(newPod("pod", fmt.Sprintf(`pad=$(head -c 8000 /dev/zero | tr '\0' x); n=0
		while :; do await go$n; for i in $(seq %d); do echo $n $pad; done; n=$((n+1)); done`, perFile)))
	stream := f.follow(f.client, pod, podio.LogOptions{})
	stream.expect("<started>")
	rotated := func() bool { return f.readLogDirect(pod) == "" }
	f.signal("pod", "go0")
	for range perFile {
		stream.expect("0 " + strings.Repeat("x", 8000))
	}
	testkit.Eventually(f, "the log is rotated", rotated)
	f.shell("pod", "echo after >/proc/1/fd/1")
	stream.expect("after")
	testkit.Eventually(f, "a connection is cut", func() bool { return f.proxy.CutOpen(isLog) > 0 })
	f.shell("pod", "echo resumed >/proc/1/fd/1")
	stream.expect("resumed")

	// What is rotated away during an outage is out of the API's reach, and the stream must say so.
	restore := f.proxy.Offline()
	f.signal("pod", "go1")
	testkit.Eventually(f, "the log is rotated again", rotated)
	f.shell("pod", "echo later >/proc/1/fd/1")
	restore()
	stream.expect("<gap>", "later")
}

// The kubelet rotates a log by renaming it, and there is none until the runtime has opened the next.
func TestALogThatIsMissingForAMomentIsRead(t *testing.T) {
	f := parallel(t)
	pod := f.run(newPod("pod", "echo one; sleep 1000"))
	testkit.Eventually(f, "the line is written", func() bool { return f.readLogDirect(pod) == "one\n" })
	object, err := thole.For[corev1.Pod](f.direct).Get(f.ctx, "pod")
	testkit.Check(f, err)
	// A link to nowhere reads as missing, and keeps the kubelet from making a new file.
	file := f.node.LogFile(object, "main")
	testkit.Check(f, errors.Join(os.Link(file, file+"~kept"), os.Symlink("no/where", file+"~link"), os.Rename(file+"~link", file)))

	log, err := podio.OpenLog(f.ctx, f.client, pod, podio.LogOptions{})
	testkit.Check(f, err)
	defer log.Close()
	if _, err := io.ReadAll(log); err == nil || !strings.Contains(err.Error(), "no such file") {
		t.Errorf("a log that stays missing gave %v", err)
	}
	f.proxy.Inject(faultproxy.Before(func(faultproxy.Request) {
		if err := os.Rename(file+"~kept", file); err != nil {
			t.Error(err)
		}
	}), isLog, faultproxy.Nth(3))
	if got := f.readLog(pod, podio.LogOptions{}); got != "one\n" {
		t.Errorf("got %q", got)
	}
}

func (f *fixture) readLogDirect(pod podio.Target) string {
	time.Sleep(200 * time.Millisecond)
	direct := *f
	direct.client = f.direct
	return direct.readLog(pod, podio.LogOptions{Tail: new(1)})
}

func TestAStalledStreamIsReplaced(t *testing.T) {
	f := parallel(t)
	stream := f.follow(f.client, f.run(newPod("pod", "echo one; sleep 1000")), podio.LogOptions{})
	stream.expect("<started>", "one")
	defer f.proxy.StallOpen(isLog)()
	f.shell("pod", "echo two >/proc/1/fd/1")
	stream.expect("two")
}

func TestACronJobsPodsAndInitContainers(t *testing.T) {
	f := parallel(t)
	pod := newPod("", "echo work")
	pod.Spec.RestartPolicy, pod.Spec.InitContainers = corev1.RestartPolicyNever, []corev1.Container{container("setup", "echo prepare")}
	spec := batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod.Spec}}
	cron := create(f, &batchv1.CronJob{
		ObjectMeta: metav1.ObjectMeta{Name: "nightly"},
		Spec:       batchv1.CronJobSpec{Schedule: "@yearly", Suspend: new(true), JobTemplate: batchv1.JobTemplateSpec{Spec: spec}},
	})
	owner := metav1.NewControllerRef(cron, batchv1.SchemeGroupVersion.WithKind("CronJob"))
	create(f, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "own", OwnerReferences: []metav1.OwnerReference{*owner}}, Spec: spec})
	create(f, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "stranger"}, Spec: spec})

	for _, step := range []struct {
		target podio.Target
		opts   podio.LogOptions
	}{{podio.Workload("job", "stranger"), podio.LogOptions{Follow: true}}, {podio.Workload("job", "own"), podio.LogOptions{Follow: true}}, {podio.Workload("cj", "nightly"), podio.LogOptions{}}} {
		got := map[string][]string{}
		for event, err := range podio.Logs(f.ctx, f.client, step.target, step.opts) {
			if testkit.Check(f, err); event.Type != podio.Waiting {
				got[event.Container] = append(got[event.Container], brief(event))
			}
		}
		if text := fmt.Sprint(got); text != "map[main:[<started> work <ended 0>] setup:[<started> prepare <ended 0>]]" {
			t.Errorf("%s gave %s", step.target, text)
		}
	}
}

func TestFollowingTracksTheSelector(t *testing.T) {
	f := parallel(t)
	f.run(newPod("old", "echo old; sleep 1000"))
	stream := f.follow(f.client, podio.Selector("app=test"), podio.LogOptions{Tail: new(0)})
	stream.expect("<started>")
	create(f, newPod("new", "echo new; sleep 1000"))
	stream.expect("<started>", "new") // the tail is only for what had started before
	_, err := thole.For[corev1.Pod](f.direct).Modify(f.ctx, "old", func(p *corev1.Pod) error { p.Labels = nil; return nil })
	testkit.Check(f, err)
	stream.expect("<ended>")
	testkit.Eventually(f, "only one log is open", func() bool { return f.proxy.Open(isLog) == 1 })
}

func TestLogsNeedNoRightToWatch(t *testing.T) {
	f := parallel(t)
	pod := newPod("pod", "echo hello; await go")
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	stream := f.follow(f.limited([]string{"get"}, "pods", "pods/log"), f.run(pod), podio.LogOptions{})
	stream.expect("<started>", "hello")
	f.signal("pod", "go")
	stream.expect("<ended 0>", "<over>")
}

func TestLogErrors(t *testing.T) {
	f := parallel(t)
	stuck := newPod("stuck", "")
	stuck.Spec.Containers[0].Image = "thole.invalid/absent:1"
	create(f, stuck)
	pod := f.run(newPod("pod", "sleep 1000"))
	f.awaitPod("stuck", func(p *corev1.Pod) bool { return strings.Contains(fmt.Sprint(p.Status.ContainerStatuses), "Pull") })
	for want, test := range map[string]struct {
		target podio.Target
		opts   podio.LogOptions
	}{
		`"absent" not found`:                    {podio.Pod("absent"), podio.LogOptions{}},
		`no container "other"; it has main`:     {pod, podio.LogOptions{Container: "other", Follow: true}},
		"has not been restarted":                {pod, podio.LogOptions{Previous: true}},
		"cannot be followed":                    {pod, podio.LogOptions{Previous: true, Follow: true}},
		`no pod of selector "app=other" exists`: {podio.Selector("app=other"), podio.LogOptions{}},
		"only a selector can span":              {pod.AllNamespaces(), podio.LogOptions{}},
		"thole.invalid/absent:1":                {podio.Pod("stuck"), podio.LogOptions{}},
	} {
		if _, err := podio.OpenLog(f.ctx, f.client, test.target, test.opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
	if _, err := podio.OpenLog(f.ctx, f.limited([]string{"get", "list", "watch"}, "pods"), pod, podio.LogOptions{Follow: true}); !apierrors.IsForbidden(err) {
		t.Errorf("without the right to read logs: %v", err)
	}

	ctx, cancel := context.WithCancel(f.ctx)
	log, err := podio.OpenLog(ctx, f.client, pod, podio.LogOptions{Follow: true})
	testkit.Check(f, err)
	defer log.Close()
	cancel()
	if _, err := io.ReadAll(log); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
}
