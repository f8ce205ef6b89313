package podio_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/podio"
)

func (f *fixture) forward(target podio.Target, opts podio.ForwardOptions) *podio.Forwarder {
	f.Helper()
	forwarder, err := podio.Forward(f.ctx, f.client, target, opts)
	testkit.Check(f, err)
	f.Cleanup(func() { _ = forwarder.Close() })
	return forwarder
}

// serverPod answers HTTP with text on the port named web. It also echoes on
// port 7, sends without end on 19, and neither reads nor writes on 9.
func serverPod(text string, port int32) *corev1.Pod {
	pod := newPod("pod", `mkdir /www; echo -n `+text+` >/www/index.html
		nc -ll -p 7 -e cat & nc -ll -p 19 -e cat /dev/zero & nc -ll -p 9 -e sleep 1000 &
		sleep 0.2; httpd -f -h /www -p $PORT`)
	number := intstr.FromInt32(port)
	main := &pod.Spec.Containers[0]
	main.Env = []corev1.EnvVar{{Name: "PORT", Value: number.String()}}
	main.Ports = []corev1.ContainerPort{{Name: "web", ContainerPort: port}}
	main.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: number}}}
	return pod
}

func (f *fixture) runServer() podio.Target {
	target := f.run(serverPod("hello", 8080))
	f.awaitPod("pod", func(p *corev1.Pod) bool { return p.Status.ContainerStatuses[0].Ready })
	return target
}

// deployWeb creates the Deployment web, of pods like this one.
func (f *fixture) deployWeb(pod *corev1.Pod) {
	create(f, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
	}})
}

// exposeWeb creates the Service web, for the test's server pods.
func (f *fixture) exposeWeb() {
	create(f, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": "test"}, Ports: []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromString("web")}},
	}})
}

func (f *fixture) get(transport *http.Transport, url string) (string, error) {
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(f.ctx, http.MethodGet, url, nil)
	testkit.Check(f, err)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (f *fixture) echo(c net.Conn, text string) {
	f.Helper()
	_, err := io.WriteString(c, text)
	testkit.Check(f, err)
	answer := make([]byte, len(text))
	_, err = io.ReadFull(c, answer)
	if testkit.Check(f, err); string(answer) != text {
		f.Fatalf("the echo of %q is %q", text, answer)
	}
}

func TestAForwardOutlivesARollout(t *testing.T) {
	f := parallel(t)
	old, next := serverPod("old", 8080), serverPod("new", 9090)
	f.deployWeb(old)
	f.exposeWeb()
	forwarder := f.forward(podio.Service("web"), podio.ForwardOptions{})
	listener, err := forwarder.Listen(f.ctx, ":0", "http")
	testkit.Check(f, err)
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		t.Errorf("it listens on %s", listener.Addr())
	}
	if _, err := forwarder.Listen(f.ctx, ":0", "8080"); err == nil || !strings.Contains(err.Error(), "it declares 80 (http)") {
		t.Errorf("a port that the Service lacks: %v", err)
	}
	var got string
	var refused error
	serves := func(want string) func() bool {
		return func() bool {
			got, refused = f.get(&http.Transport{}, "http://"+listener.Addr().String())
			return got == want
		}
	}
	defer func() {
		if t.Failed() {
			pods, err := thole.For[corev1.Pod](f.direct).List(f.ctx)
			t.Logf("the last answer: %q, %v; the pods: %v, %v", got, refused, pods, err)
		}
	}()
	testkit.Eventually(f, "the old pod serves", serves("old"))
	f.proxy.ResetConnections()
	if !serves("old")() {
		t.Error("the first request after a broken connection failed")
	}
	_, err = thole.For[appsv1.Deployment](f.direct).Modify(f.ctx, "web", func(d *appsv1.Deployment) error {
		d.Spec.Template.Spec = next.Spec
		return nil
	})
	testkit.Check(f, err)
	testkit.Eventually(f, "the new pod serves", serves("new"))
	testkit.Eventually(f, "the old pod is gone", func() bool {
		if !serves("new")() {
			t.Fatal("a request failed after the move")
		}
		pods, err := thole.For[corev1.Pod](f.direct).List(f.ctx)
		return err == nil && len(pods.Items) == 1
	})
	if got, err := f.get(&http.Transport{DialContext: forwarder.DialContext}, "http://web.invalid/"); got != "new" {
		t.Errorf("through http.Transport: %q, %v", got, err)
	}
}

func TestOneConnectionsTroubleSparesTheOthers(t *testing.T) {
	f := parallel(t)
	failures := make(chan error, 100)
	forwarder := f.forward(f.runServer(), podio.ForwardOptions{OnError: func(err error) { failures <- err }})
	dial := func(port string) *net.TCPConn {
		listener, err := forwarder.Listen(f.ctx, ":0", port)
		testkit.Check(f, err)
		c, err := net.Dial("tcp", listener.Addr().String())
		testkit.Check(f, err)
		t.Cleanup(func() { _ = c.Close() })
		return c.(*net.TCPConn)
	}
	bystander := dial("7")
	f.echo(bystander, "before")

	flood := dial("19")
	_, err := io.CopyN(io.Discard, flood, 1<<20)
	testkit.Check(f, err)
	f.echo(bystander, "while a download is not read")
	testkit.Check(f, errors.Join(flood.SetLinger(0), flood.Close()))
	f.echo(bystander, "after a reset")

	for clogged := dial("9"); err == nil; {
		testkit.Check(f, clogged.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		_, err = clogged.Write(make([]byte, 1<<20))
	}
	f.echo(bystander, "while an upload is not read")

	_, _ = io.ReadAll(dial("1234"))
	if err := <-failures; !strings.Contains(err.Error(), "refused") {
		t.Errorf("a closed port gave %v", err)
	}
	f.echo(bystander, "after a refusal")
	f.echo(dial("7"), "and a new one")

	f.proxy.CutOpen(faultproxy.Upgrades)
	if _, err := io.ReadAll(bystander); err == nil {
		t.Error("a connection that was cut short ended as if complete")
	}
}

func TestAListenerOutlastsTheServersFaults(t *testing.T) {
	f := serial(t)
	if !long { // only then is the shared API server restarted
		t.Parallel()
	}
	failures := make(chan error, 100)
	forwarder := f.forward(f.runServer(), podio.ForwardOptions{Patience: 30 * time.Second, OnError: func(err error) { failures <- err }})
	listener, err := forwarder.Listen(f.ctx, ":0", "web")
	testkit.Check(f, err)
	get := func() (string, error) { return f.get(&http.Transport{}, "http://"+listener.Addr().String()) }
	expectAnswer := func(after string) {
		if got, err := get(); got != "hello" {
			t.Errorf("after %s: %q, %v", after, got, err)
		}
	}
	for name, test := range map[string]struct {
		fault faultproxy.Fault
		times int
	}{
		"429": {faultproxy.Refuse(429, time.Second), 2}, "500": {faultproxy.Refuse(500, 0), 3},
		"a reset": {faultproxy.Reset(), 3}, "a lost reply": {faultproxy.LoseReply(), 2}, "a stall": {faultproxy.Stall(), 1},
	} {
		rule := f.proxy.Inject(test.fault, faultproxy.Upgrades, faultproxy.First(test.times))
		f.proxy.ResetConnections() // so that a new tunnel is needed
		if expectAnswer(name); rule.Hits() != test.times {
			t.Errorf("%s came %d times, not %d", name, rule.Hits(), test.times)
		}
	}
	f.proxy.SilenceConnections()
	expectAnswer("a silent loss of the idle tunnels")

	rule := f.proxy.Inject(faultproxy.Refuse(401, 0), faultproxy.Upgrades)
	f.proxy.ResetConnections()
	if _, err := get(); err == nil {
		t.Fatal("a request passed without credentials")
	}
	for !apierrors.IsUnauthorized(<-failures) {
		t.Log("an earlier connection was reset as it closed")
	}
	rule.Remove()
	expectAnswer("401")

	time.AfterFunc(time.Second, f.proxy.Offline())
	expectAnswer("an outage")
	if long {
		testkit.Check(f, f.node.RestartAPIServer(f.ctx))
		expectAnswer("a restart of the API server")
	}
}

func TestBurstsOfConnectionsReuseTheirTunnels(t *testing.T) {
	f := parallel(t)
	forwarder := f.forward(f.runServer(), podio.ForwardOptions{})
	for range 20 {
		var burst []net.Conn
		for range 4 {
			c, err := forwarder.DialContext(f.ctx, "tcp", "pod:7")
			testkit.Check(f, err)
			burst = append(burst, c)
		}
		for _, c := range burst {
			f.echo(c, "once")
			testkit.Check(f, c.Close())
		}
	}
	if n := f.proxy.Count(faultproxy.Upgrades); n > 16 {
		t.Errorf("20 bursts of 4 connections took %d tunnels", n)
	}
}

func TestDial(t *testing.T) {
	f := parallel(t)
	target := f.runServer()
	f.eachProtocol(func(protocol string) {
		forwarder := f.forward(target, podio.ForwardOptions{})
		dial := func(port string) net.Conn {
			c, err := forwarder.DialContext(f.ctx, "tcp", "pod:"+port)
			testkit.Check(f, err)
			return c
		}
		c := dial("7")
		testkit.Check(f, c.SetReadDeadline(time.Now()))
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: past the deadline: %v", protocol, err)
		}
		testkit.Check(f, c.SetReadDeadline(time.Time{}))
		data := make([]byte, 10<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		go func() { _, _ = c.Write(data) }()
		received, sent := sha256.New(), sha256.Sum256(data)
		if _, err := io.CopyN(received, c, int64(len(data))); err != nil || !bytes.Equal(received.Sum(nil), sent[:]) {
			t.Errorf("%s: the echo differs: %v", protocol, err)
		}
		testkit.Check(f, c.Close())

		f.proxy.Forget()
		listener, err := forwarder.Listen(f.ctx, ":0", "7")
		testkit.Check(f, err)
		for range 20 {
			c, err = net.Dial("tcp", listener.Addr().String())
			testkit.Check(f, err)
			f.echo(c, "again")
			testkit.Check(f, c.Close())
		}
		if n := f.proxy.Count(faultproxy.Upgrades, func(r faultproxy.Request) bool { return r.Status == http.StatusSwitchingProtocols }); n > 10 {
			t.Errorf("%s: 20 connections in a row took %d tunnels", protocol, n)
		}

		c = dial("web")
		_, _ = io.WriteString(c, "GET / HTTP/1.0\r\n\r\n")
		testkit.Check(f, c.(interface{ CloseWrite() error }).CloseWrite())
		if answer, err := io.ReadAll(c); err != nil || !bytes.HasSuffix(answer, []byte("hello")) {
			t.Errorf("%s: after closing for writing: %q, %v", protocol, answer, err)
		}
		if _, err := io.ReadAll(dial("1234")); err == nil || !strings.Contains(err.Error(), "refused") {
			t.Errorf("%s: a closed port gave %v", protocol, err)
		}
		if _, err := forwarder.DialContext(f.ctx, "tcp", "pod:nameless"); err == nil || !strings.Contains(err.Error(), "8080 (web)") {
			t.Errorf("%s: an unknown name gave %v", protocol, err)
		}

		c = dial("7")
		f.proxy.CutOpen(faultproxy.Upgrades)
		if _, err := io.ReadAll(c); !errors.Is(err, podio.ErrConnectionLost) {
			t.Errorf("%s: a cut tunnel gave %v", protocol, err)
		}
		dial("19") // nobody reads it, which must not hold up Close
		testkit.Check(f, forwarder.Close())
		if _, err := forwarder.DialContext(f.ctx, "tcp", "pod:7"); !errors.Is(err, net.ErrClosed) {
			t.Errorf("%s: after Close: %v", protocol, err)
		}
	})
	_, err := f.forward(podio.Selector("app=none"), podio.ForwardOptions{Patience: time.Millisecond}).DialContext(f.ctx, "tcp", ":80")
	if !errors.Is(err, podio.ErrNoPod) {
		t.Errorf("without a pod: %v", err)
	}
}
