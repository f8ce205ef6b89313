//go:build unix

package sandbox_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox"
)

// holderVariable makes the test binary start a cluster, print its kubeconfig's path, and wait to be killed.
const holderVariable = "THOLE_TEST_HOLD_CLUSTER"

func TestMain(m *testing.M) {
	if os.Getenv(holderVariable) == "" {
		m.Run()
		return
	}
	c, err := sandbox.Start(context.Background(), sandbox.Options{})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(c.Kubeconfig())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func start(t *testing.T, opts sandbox.Options) (*sandbox.Cluster, *kubernetes.Clientset) {
	t.Helper()
	c, err := sandbox.Start(t.Context(), opts)
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, c.Stop()) })
	return c, kubernetes.NewForConfigOrDie(c.RESTConfig())
}

// processes returns the ids of the programs of the cluster with that kubeconfig, by name.
func processes(t *testing.T, kubeconfig string) map[string]int {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(filepath.Dir(kubeconfig), "*.pid"))
	testkit.Check(t, err)
	ids := map[string]int{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		testkit.Check(t, err)
		ids[strings.TrimSuffix(filepath.Base(file), ".pid")], err = strconv.Atoi(string(text))
		testkit.Check(t, err)
	}
	if len(ids) < 2 {
		t.Fatalf("the cluster's processes are %v", ids)
	}
	return ids
}

// hasEnded counts a zombie as ended, since a container's first process may never reap it.
func hasEnded(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) || strings.Contains(string(stat), ") Z ")
}

func awaitGone(t *testing.T, kubeconfig string, ids map[string]int) {
	t.Helper()
	for name, pid := range ids {
		testkit.Eventually(t, name+" has ended", func() bool { return hasEnded(pid) })
	}
	testkit.Eventually(t, "the folder is gone", func() bool {
		_, err := os.Stat(filepath.Dir(kubeconfig))
		return errors.Is(err, fs.ErrNotExist)
	})
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.invalid/app:1"}}}
}

func TestWholeSandbox(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	// The flag admits ExternalName Services, the only kind that can point at loopback.
	c, client := start(t, sandbox.Options{APIServerFlags: []string{"--enable-aggregator-routing=false"}})
	ctx, create, get := t.Context(), metav1.CreateOptions{}, metav1.GetOptions{}

	t.Run("it lacks nothing and knows its version", func(t *testing.T) {
		version, err := client.ServerVersion()
		testkit.Check(t, err)
		if len(c.Lacks()) > 0 || c.Version() != version.GitVersion || !strings.HasPrefix(c.Version(), "v1."+version.Minor+".") {
			t.Errorf("lacks %q; version %s, and the server says %#v", c.Lacks(), c.Version(), version)
		}
	})

	t.Run("its one node is labelled and untainted", func(t *testing.T) {
		nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		testkit.Check(t, err)
		if len(nodes.Items) != 1 || nodes.Items[0].Labels[sandbox.NodeLabel] != "true" || len(nodes.Items[0].Spec.Taints) > 0 {
			t.Errorf("nodes: %v", nodes.Items)
		}
	})

	t.Run("Deployments become available and Jobs complete", func(t *testing.T) {
		labels := map[string]string{"app": "web"}
		deployments, jobs := client.AppsV1().Deployments("default"), client.BatchV1().Jobs("default")
		_, err := deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: named("web"), Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec()},
		}}, create)
		testkit.Check(t, err)
		once := podSpec()
		once.RestartPolicy = corev1.RestartPolicyNever
		_, err = jobs.Create(ctx, &batchv1.Job{ObjectMeta: named("once"), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: once}}}, create)
		testkit.Check(t, err)
		testkit.Eventually(t, "both are done", func() bool {
			deployment, err := deployments.Get(ctx, "web", get)
			testkit.Check(t, err)
			job, err := jobs.Get(ctx, "once", get)
			testkit.Check(t, err)
			return deployment.Status.AvailableReplicas == 1 && job.Status.Succeeded == 1
		})
	})

	t.Run("its folder and credentials are private", func(t *testing.T) {
		dir := filepath.Dir(c.Kubeconfig())
		want := map[string]fs.FileMode{".": 0o700, "kubeconfig": 0o600, "tokens.csv": 0o600, "ca.key": 0o600, "serving.key": 0o600, "accounts.key": 0o600}
		for name, mode := range want {
			info, err := os.Stat(filepath.Join(dir, name))
			testkit.Check(t, err)
			if info.Mode().Perm() != mode {
				t.Errorf("%s has mode %v, want %v", name, info.Mode().Perm(), mode)
			}
		}
	})

	t.Run("it listens on one port, on loopback", func(t *testing.T) {
		var got []string
		for _, pid := range processes(t, c.Kubeconfig()) {
			got = append(got, listeningAddresses(t, pid)...)
		}
		port, err := strconv.Atoi(strings.TrimPrefix(c.Server(), "https://127.0.0.1:"))
		testkit.Check(t, err)
		if want := []string{fmt.Sprintf("0100007F:%04X", port)}; !slices.Equal(got, want) {
			t.Errorf("listens on %v, want %v", got, want)
		}
	})

	t.Run("it dials no node and no Service", func(t *testing.T) { testDialsNothing(t, client) })

	t.Run("objects survive a restart of the API server", func(t *testing.T) {
		before := processes(t, c.Kubeconfig())["kube-apiserver"]
		created, err := client.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: named("kept")}, create)
		testkit.Check(t, err)
		testkit.Check(t, c.RestartAPIServer(ctx))
		found, err := client.CoreV1().ConfigMaps("default").Get(ctx, "kept", get)
		testkit.Check(t, err)
		if found.UID != created.UID || !hasEnded(before) {
			t.Errorf("UID %s became %s; the old server has ended: %v", created.UID, found.UID, hasEnded(before))
		}
	})

	t.Run("stopping leaves nothing", func(t *testing.T) {
		ids := processes(t, c.Kubeconfig())
		testkit.Check(t, c.Stop())
		awaitGone(t, c.Kubeconfig(), ids)
		if err := c.RestartAPIServer(ctx); err == nil {
			t.Error("restarted a stopped cluster")
		}
	})
}

// listeningAddresses returns a process's listening TCP sockets, as /proc spells them.
func listeningAddresses(t *testing.T, pid int) []string {
	t.Helper()
	fds, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	testkit.Check(t, err)
	if len(fds) == 0 {
		t.Skip("this system has no /proc")
	}
	owned := map[string]bool{}
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		owned[target] = true
	}
	const listening = "0A"
	var addresses []string
	for _, table := range []string{"tcp", "tcp6"} {
		text, _ := os.ReadFile("/proc/net/" + table)
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); f[3] == listening && owned["socket:["+f[9]+"]"] {
				addresses = append(addresses, f[1])
			}
		}
	}
	return addresses
}

// testDialsNothing gives a node and a Service the address of a listener, and
// makes requests for which the API server would call them.
func testDialsNothing(t *testing.T, client *kubernetes.Clientset) {
	ctx, create := t.Context(), metav1.CreateOptions{}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer listener.Close()
	var calls atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls.Add(1)
			conn.Close()
		}
	}()
	port := int32(listener.Addr().(*net.TCPAddr).Port)
	isCutOff := func(err error) bool { return strings.Contains(fmt.Sprint(err), "the-sandbox-runs-no-containers") }

	if err := readLogsFrom(t, client, port); !isCutOff(err) {
		t.Errorf("logs: %v", err)
	}

	_, err = client.CoreV1().Services("default").Create(ctx, &corev1.Service{
		ObjectMeta: named("hook"), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	}, create)
	testkit.Check(t, err)
	_, err = client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: named("hook"),
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "hook.example.invalid", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "hook", Port: &port}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"secrets"}},
			}},
		}},
	}, create)
	testkit.Check(t, err)
	testkit.Eventually(t, "the webhook is called", func() bool {
		_, err = client.CoreV1().Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: named("s")}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	})
	if !isCutOff(err) {
		t.Errorf("webhook: %v", err)
	}
	if calls.Load() > 0 {
		t.Errorf("the API server dialled %d times", calls.Load())
	}
}

// readLogsFrom asks for the logs of a pod on a node whose kubelet is at that port of loopback.
func readLogsFrom(t *testing.T, client *kubernetes.Clientset, port int32) error {
	t.Helper()
	_, err := client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: named("near"), Status: corev1.NodeStatus{
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: port}},
	}}, metav1.CreateOptions{})
	testkit.Check(t, err)
	pod := &corev1.Pod{ObjectMeta: named("near"), Spec: podSpec()}
	pod.Spec.NodeName = "near"
	_, err = client.CoreV1().Pods("default").Create(t.Context(), pod, metav1.CreateOptions{})
	testkit.Check(t, err)
	return client.CoreV1().Pods("default").GetLogs("near", &corev1.PodLogOptions{}).Do(t.Context()).Error()
}

func TestEgressGoesThroughTheCallersSocket(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	dir, err := os.MkdirTemp("", "egress") // A socket's path must be short.
	testkit.Check(t, err)
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	testkit.Check(t, err)
	var asked atomic.Value
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(r.Method + " " + r.RequestURI)
		w.WriteHeader(http.StatusForbidden)
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	_, client := start(t, sandbox.Options{APIServerOnly: true, EgressSocket: socket})
	err = readLogsFrom(t, client, 1)
	if want := "CONNECT 127.0.0.1:1"; err == nil || asked.Load() != want {
		t.Errorf("the socket got %v, want %s; error: %v", asked.Load(), want, err)
	}
}

func TestRunsWithoutRootAndDiesWithAKilledProcess(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	// Copies, since another user may be unable to reach the originals.
	home, err := os.MkdirTemp("", "holder")
	testkit.Check(t, err)
	defer os.RemoveAll(home)
	testkit.Check(t, os.Chmod(home, 0o777))
	programs, err := sandbox.ProgramDir()
	testkit.Check(t, err)
	self, err := os.Executable()
	testkit.Check(t, err)
	share(t, self, filepath.Join(home, "holder"))
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "thole-node"} {
		share(t, filepath.Join(programs, name), filepath.Join(home, name))
	}

	holder := exec.Command(filepath.Join(home, "holder"))
	holder.Dir, holder.Stderr = home, os.Stderr
	holder.Env = []string{holderVariable + "=1", "THOLE_ASSETS=" + home, "HOME=" + home, "TMPDIR=" + home}
	if os.Geteuid() == 0 {
		const nobody = 65534
		holder.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	stdin, err := holder.StdinPipe()
	testkit.Check(t, err)
	defer stdin.Close()
	stdout, err := holder.StdoutPipe()
	testkit.Check(t, err)
	testkit.Check(t, holder.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	testkit.Check(t, err)
	kubeconfig := strings.TrimSpace(line)
	ids := processes(t, kubeconfig)

	testkit.Check(t, holder.Process.Kill())
	_ = holder.Wait()
	awaitGone(t, kubeconfig, ids)
	if _, err := os.Stat(filepath.Join(home, ".kube")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("~/.kube was touched: %v", err)
	}
}

func share(t *testing.T, from, to string) {
	t.Helper()
	from, err := filepath.EvalSymlinks(from)
	testkit.Check(t, err)
	if info, err := os.Stat(from); err == nil && info.Mode()&0o005 == 0o005 && os.Link(from, to) == nil {
		return
	}
	// By another process, or a child forked meanwhile would hold the file open and make it "busy".
	testkit.Check(t, exec.Command("cp", from, to).Run())
	testkit.Check(t, os.Chmod(to, 0o755))
}

func TestAProgramThatEndsIsReportedWithItsLog(t *testing.T) {
	testkit.Slow(t)
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	_, err := sandbox.Start(t.Context(), sandbox.Options{APIServerFlags: []string{"--no-such-flag"}})
	if text := fmt.Sprint(err); !strings.Contains(text, "kube-apiserver has ended") || !strings.Contains(text, "unknown flag: --no-such-flag") {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestACancelledStartLeavesNothing(t *testing.T) {
	testkit.Slow(t)
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := sandbox.Start(ctx, sandbox.Options{Progress: func(string) { cancel() }})
	if left, _ := os.ReadDir(temp); !errors.Is(err, context.Canceled) || len(left) > 0 {
		t.Errorf("got %v, and left %v", err, left)
	}
}
