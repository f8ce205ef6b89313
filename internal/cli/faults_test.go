package cli

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/testnode"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

const faultBefore = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: old, labels: {edition: "1"}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, labels: {edition: "1"}}}
`

const faultAfter = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, labels: {edition: "2"}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: new, labels: {edition: "2"}}}
`

// faultScenery is what the reading commands look at. No controller changes it once it is ready.
const faultScenery = faultBefore + `---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, ports: [{port: 80}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: "0 0 1 1 *"
  suspend: true
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: registry.invalid/a}]}}}}
---
apiVersion: v1
kind: Event
metadata: {name: seen}
involvedObject: {apiVersion: v1, kind: ConfigMap, name: kept, namespace: NAMESPACE}
reason: Seen
`

// faultCommand is a command line and, for one that writes, the objects that it leaves.
type faultCommand struct {
	args   string
	exit   int
	leaves string
}

var readingCommands = []faultCommand{
	{args: "get cm,svc -l edition"}, {args: "kinds --api-group batch"}, {args: "validate -f after -o json"},
	{args: "diff -f after --applyset s --prune", exit: 1}, {args: "wait cm/kept cronjob/report"},
	{args: "tree cronjob/report"}, {args: "workloads"}, {args: "export --applyset s"}, {args: "events cm/kept"},
	{args: "info"}, {args: "url web"},
}

var writingCommands = []faultCommand{
	{args: "apply -f after --applyset s --prune --wait --lease-duration 3s", leaves: "configmap/kept secret/new"},
	{args: "sync -f after --applyset s --once", leaves: "configmap/kept secret/new"},
	{args: "delete --applyset s --lease-duration 3s", leaves: ""},
	{args: "identity", leaves: "configmap/kept configmap/old"},
}

// A fault strikes at the nth request of a run.
var faults = []struct {
	name   string
	inject func(p *faultproxy.Proxy, n int)
	// completes is set if every command must ride the fault out, and says is part of the error of one that does not.
	completes bool
	says      string
}{
	{name: "429", completes: true, inject: func(p *faultproxy.Proxy, n int) {
		p.Inject(faultproxy.Refuse(429, 0), fromRequest(n), faultproxy.Not(faultproxy.Upgrades), faultproxy.First(3))
	}},
	{name: "500", inject: func(p *faultproxy.Proxy, n int) { p.Inject(faultproxy.Refuse(500, 0), faultproxy.Nth(n)) }},
	{name: "reset", inject: func(p *faultproxy.Proxy, n int) { p.Inject(faultproxy.Reset(), faultproxy.Nth(n)) }},
	{name: "lost reply", inject: func(p *faultproxy.Proxy, n int) { p.Inject(faultproxy.LoseReply(), faultproxy.Nth(n)) }},
	{name: "lost reply to a write", inject: func(p *faultproxy.Proxy, n int) {
		p.Inject(faultproxy.LoseReply(), faultproxy.Writes, faultproxy.Nth(1+n%3))
	}},
	{name: "stall", inject: func(p *faultproxy.Proxy, n int) { p.Inject(faultproxy.Stall(), fromRequest(n)) }},
	{name: "expired credentials", says: "credentials", inject: func(p *faultproxy.Proxy, n int) { p.Inject(faultproxy.Refuse(401, 0), fromRequest(n)) }},
}

func fromRequest(n int) faultproxy.Match { return faultproxy.Not(faultproxy.First(n - 1)) }

// faultRig runs one command in one namespace, directly or through a proxy.
type faultRig struct {
	faultCommand
	config         *rest.Config
	namespace, dir string
	// clean is the output of an undisturbed run, and requests the number that it made.
	clean    string
	requests int
}

func newFaultRig(t *testing.T, command faultCommand, config *rest.Config, namespace string) *faultRig {
	t.Helper()
	r := &faultRig{faultCommand: command, config: config, namespace: namespace, dir: t.TempDir()}
	if err := os.Mkdir(filepath.Join(r.dir, "after"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(r.dir, "after", "objects.yaml"), []byte(faultAfter), 0o600); err != nil {
		t.Fatal(err)
	}
	p := faultproxy.Start(t, config)
	run := r.process(t, p, r.args)
	if code := run.exitCode(t); code != r.exit || run.stdout.Len() == 0 {
		t.Fatalf("%s, undisturbed: exit code %d\n%s%s", r.args, code, &run.stdout, &run.stderr)
	}
	r.clean, r.requests = run.stdout.String(), p.Count()
	return r
}

func (r *faultRig) process(t *testing.T, p *faultproxy.Proxy, args string) *process {
	t.Helper()
	run := newProcess(t, p.Kubeconfig(r.namespace), "", append([]string{"thole"}, strings.Fields(args)...)...)
	run.Dir = r.dir
	return run
}

var faultNoise = regexp.MustCompile(`127\.0\.0\.1:\d+|\b(\d+[smhd]){1,2}\b|\s+`)

// judge demands that a run either did the whole job or said that it did not, and reports which.
func (r *faultRig) judge(t *testing.T, run *process, says string) (completed bool) {
	t.Helper()
	code, stderr := run.exitCode(t), run.stderr.String()
	switch {
	case code == r.exit && !strings.Contains(stderr, "error: "):
		same := faultNoise.ReplaceAllString(run.stdout.String(), "") == faultNoise.ReplaceAllString(r.clean, "")
		if !r.writes() && !same && !strings.Contains(stderr, "warning: ") {
			t.Errorf("%s succeeded silently with\n%s\ninstead of\n%s", r.args, &run.stdout, r.clean)
		}
		return true
	case code != r.exit+1 || !strings.Contains(stderr, "error: ") || !strings.Contains(stderr+run.stdout.String(), says):
		t.Errorf("%s did not fail clearly: exit code %d\n%s%s", r.args, code, &run.stdout, stderr)
	}
	return false
}

func (r *faultRig) writes() bool { return slices.Contains(writingCommands, r.faultCommand) }

// converges checks the cluster after a writing command, which gets one more run if it failed.
func (r *faultRig) converges(t *testing.T, p *faultproxy.Proxy, completed bool) {
	t.Helper()
	if p.Heal(); !completed {
		r.process(t, p, r.args).succeed(t)
	}
	if got := strings.Join(strings.Fields(r.process(t, p, "get cm,secrets -l edition -o name").succeed(t)), " "); got != r.leaves {
		t.Errorf("%s left %q, want %q", r.args, got, r.leaves)
	}
	created := map[string]int{}
	for _, request := range p.Requests(faultproxy.Writes, faultproxy.Not(faultproxy.Resource("events"))) {
		if key := request.Path + string(request.Body); request.Status == 201 {
			if created[key]++; created[key] > 1 {
				t.Errorf("%s created twice: %s", r.args, request)
			}
		}
	}
}

// disturb gives the command each fault at a seeded request. THOLE_FAULT_ROUNDS tries more requests.
func (r *faultRig) disturb(t *testing.T, prepare func(t *testing.T) (namespace string)) {
	t.Helper()
	rounds := testkit.Size(t, "THOLE_FAULT_ROUNDS", 1)
	seed := fnv.New64()
	seed.Write([]byte(r.args))
	random := rand.New(rand.NewPCG(seed.Sum64(), 0))
	try := func(name string, start func(*testing.T, *faultRig, *faultproxy.Proxy) (completed bool)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own, p := *r, faultproxy.Start(t, r.config)
			if r.writes() {
				own.namespace = prepare(t)
			}
			if completed := start(t, &own, p); r.writes() {
				own.converges(t, p, completed)
			}
		})
	}
	for _, fault := range slices.Repeat(faults, rounds) {
		if strings.HasSuffix(fault.name, "write") && !r.writes() {
			continue
		}
		n := 1 + random.IntN(r.requests)
		try(fmt.Sprint(fault.name, " at ", n), func(t *testing.T, r *faultRig, p *faultproxy.Proxy) bool {
			fault.inject(p, n)
			args := r.args
			if fault.name == "stall" {
				args = withShortTimeouts(args)
			}
			completed := r.judge(t, r.process(t, p, args), fault.says)
			if fault.completes && !completed {
				t.Errorf("%s gave up", args)
			}
			return completed
		})
	}
	try("closed stdout", func(t *testing.T, r *faultRig, p *faultproxy.Proxy) bool {
		read, write, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		read.Close()
		defer write.Close()
		run := r.process(t, p, r.args)
		if run.Stdout = write; r.judge(t, run, "cannot write to standard output") {
			t.Errorf("%s lost its output and succeeded", r.args)
		}
		return true // The change is made all the same.
	})
}

func withShortTimeouts(args string) string {
	name, rest, _ := strings.Cut(args, " ")
	if slices.Contains([]string{"apply", "diff", "delete", "wait", "sync"}, name) {
		name += " --timeout 2s"
	}
	return name + " --request-timeout 1s " + rest
}

func faultNamespace(t *testing.T, objects string, options ...sandboxtest.Option) string {
	t.Helper()
	namespace := sandboxtest.Namespace(t, options...)
	objects = strings.ReplaceAll(objects, "NAMESPACE", namespace)
	newProcess(t, sandboxtest.Kubeconfig(t, options...), objects, "thole", "apply", "-f", "-", "--applyset", "s").succeed(t)
	return namespace
}

func TestEveryCommandSurvivesEveryFaultOrSaysSo(t *testing.T) {
	t.Parallel()
	config, scenery := sandboxtest.RESTConfig(t), faultNamespace(t, faultScenery)
	prepare := func(t *testing.T) string { return faultNamespace(t, faultBefore) }
	for _, command := range slices.Concat(readingCommands, writingCommands) {
		t.Run(strings.Fields(command.args)[0], func(t *testing.T) {
			t.Parallel()
			namespace := scenery
			if slices.Contains(writingCommands, command) {
				namespace = prepare(t)
			}
			newFaultRig(t, command, config, namespace).disturb(t, prepare)
		})
	}
}

func TestLogsAndExecSurviveEveryFaultOrSaySo(t *testing.T) {
	t.Parallel()
	node := testnode.Get(t)
	pod := `{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: "` + testnode.Busybox + `", command: [sh, -c, "seq 100; touch /tmp/said; sleep 9999"], readinessProbe: {exec: {command: [ls, /tmp/said]}, periodSeconds: 1}}]}}`
	newProcess(t, node.Kubeconfig(t), pod, "thole", "apply", "-f", "-", "--wait").succeed(t)
	namespace := node.Namespace(t)
	for _, args := range []string{"logs a", "exec a -- seq 100"} {
		t.Run(strings.Fields(args)[0], func(t *testing.T) {
			newFaultRig(t, faultCommand{args: args}, node.RESTConfig(), namespace).disturb(t, nil)
		})
	}
}

// Every command is held at its third request while the API server goes down, and let go while it is.
func TestEveryCommandSurvivesARestartOrSaysSo(t *testing.T) {
	t.Parallel()
	private := sandboxtest.Private()
	cluster, scenery := sandboxtest.Cluster(t, private), faultNamespace(t, faultScenery, private)
	fresh := func() string {
		made, err := thole.For[corev1.Namespace](sandboxtest.Client(t, private)).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "restart-"}})
		if err != nil {
			t.Fatal(err)
		}
		newProcess(t, cluster.Kubeconfig(), faultBefore, "thole", "apply", "-n", made.Name, "-f", "-", "--applyset", "s").succeed(t)
		return made.Name
	}
	var held sync.WaitGroup
	down := make(chan struct{})
	var starts []*process
	var checks []func()
	for _, command := range slices.Concat(readingCommands, writingCommands) {
		r := &faultRig{faultCommand: command}
		if r.writes() {
			r = newFaultRig(t, command, cluster.RESTConfig(), fresh())
			r.namespace = fresh()
		} else {
			r = newFaultRig(t, command, cluster.RESTConfig(), scenery)
		}
		p := faultproxy.Start(t, r.config)
		held.Add(1)
		p.Inject(faultproxy.Before(func(faultproxy.Request) { held.Done(); <-down }), faultproxy.Nth(min(3, r.requests)))
		run := r.process(t, p, r.args)
		checks = append(checks, func() {
			if completed := r.judge(t, run, ""); r.writes() {
				r.converges(t, p, completed)
			} else if !completed {
				t.Logf("%s gave up: %s", r.args, &run.stderr)
			}
		})
		starts = append(starts, run)
	}
	for _, run := range starts {
		if err := run.Start(); err != nil {
			t.Fatal(err)
		}
	}
	held.Wait()
	probe := sandboxtest.Client(t, private)
	go func() {
		defer close(down)
		for probe.Ping(t.Context()) == nil {
			time.Sleep(20 * time.Millisecond)
		}
	}()
	if err := cluster.RestartAPIServer(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, check := range checks {
		check()
	}
}
