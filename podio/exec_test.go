package podio_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/podio"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// eachProtocol runs a test once with each kind of upgrade refused.
func (f *fixture) eachProtocol(test func(protocol string)) {
	for protocol, other := range map[string]faultproxy.Match{"WebSocket": isSPDY, "SPDY": isWebSocket} {
		rule := f.proxy.Inject(faultproxy.Refuse(http.StatusBadRequest, 0), other)
		test(protocol)
		rule.Remove()
	}
}

type writerFunc func([]byte)

func (w writerFunc) Write(p []byte) (int, error) {
	w(p)
	return len(p), nil
}

func TestExec(t *testing.T) {
	f := parallel(t)
	pod := newPod("pod", "sleep 1000")
	pod.Spec.Containers = append(pod.Spec.Containers, container("chosen", "touch /chosen; sleep 1000"))
	pod.Annotations = map[string]string{"kubectl.kubernetes.io/default-container": "chosen"}
	target := f.run(pod)
	f.awaitPod("pod", func(p *corev1.Pod) bool {
		return p.Status.ContainerStatuses[0].Ready && p.Status.ContainerStatuses[1].Ready
	})

	f.eachProtocol(func(protocol string) {
		for _, test := range []struct {
			container, script string
			stdin             io.Reader
			want              string
		}{
			{script: "echo out; echo err >&2", want: `"out\n" "err\n" 0`},
			{script: "echo -n 'a b&c=%'; exit 42", want: `"a b&c=%" "" 42`},
			{script: "tr a-z A-Z; exit 3", stdin: strings.NewReader("shout"), want: `"SHOUT" "" 3`},
			{script: "cat", stdin: strings.NewReader(""), want: `"" "" 0`},
			{script: "test -e /chosen", want: `"" "" 0`},
			{script: "test -e /chosen", container: "main", want: `"" "" 1`},
		} {
			var stdout, stderr bytes.Buffer
			err := podio.Exec(f.ctx, f.client, target, podio.ExecOptions{
				Command: []string{"sh", "-c", test.script}, Container: test.container, Stdin: test.stdin, Stdout: &stdout, Stderr: &stderr,
			})
			code := 0
			if exit, ok := errors.AsType[*podio.ExitError](err); ok {
				code, err = exit.Code, nil
			}
			if got := fmt.Sprintf("%q %q %d", &stdout, &stderr, code); got != test.want || err != nil {
				t.Errorf("%s: %s gave %s and %v, want %s", protocol, test.script, got, err, test.want)
			}
		}
		err := podio.Exec(f.ctx, f.client, target, podio.ExecOptions{Command: []string{"no-such-program"}})
		if err == nil || !strings.Contains(err.Error(), "no-such-program") {
			t.Errorf("%s: a missing program gave %v", protocol, err)
		}
		broken := errors.New("disk on fire")
		if err := podio.Exec(f.ctx, f.client, target, podio.ExecOptions{Command: []string{"cat"}, Stdin: iotest.ErrReader(broken)}); !errors.Is(err, broken) {
			t.Errorf("%s: a failing input gave %v", protocol, err)
		}

		ctx, cancel := context.WithCancel(f.ctx)
		stuck := writerFunc(func([]byte) { cancel(); <-f.ctx.Done() })
		err = podio.Exec(ctx, f.client, target, podio.ExecOptions{Command: []string{"sh", "-c", "echo; sleep 1000"}, Stdout: stuck})
		if !errors.Is(err, context.Canceled) || f.ctx.Err() != nil {
			t.Errorf("%s: cancelling gave %v", protocol, err)
		}
		f.testTerminal(protocol, target)
	})

	run := podio.ExecOptions{Command: []string{"true"}}
	f.proxy.Inject(faultproxy.Refuse(http.StatusTooManyRequests, 0), faultproxy.Upgrades, faultproxy.First(3))
	testkit.Check(f, podio.Exec(f.ctx, f.client, target, run))
	if err := podio.Exec(f.ctx, f.limited([]string{"get"}, "pods"), target, run); !apierrors.IsForbidden(err) {
		t.Errorf("without the right: %v", err)
	}
	fenced, err := thole.Connect(thole.Config{REST: f.node.RESTConfig(), AllowNamespaces: []string{f.direct.Namespace()}})
	testkit.Check(f, err)
	testkit.Check(f, podio.Exec(f.ctx, fenced, target.In(f.direct.Namespace()), run))
	if err := podio.Exec(f.ctx, fenced, target.In("default"), run); !errors.Is(err, thole.ErrNotAllowed) {
		t.Errorf("outside the allow-list: %v", err)
	}
}

func (f *fixture) testTerminal(protocol string, target podio.Target) {
	sizes := make(chan podio.TerminalSize, 2)
	sizes <- podio.TerminalSize{Width: 100, Height: 30}
	keys, keyboard := io.Pipe()
	defer keyboard.Close()
	go func() { _, _ = io.WriteString(keyboard, "typed\r") }()
	var screen string
	resize := sync.OnceFunc(func() { sizes <- podio.TerminalSize{Width: 61, Height: 17} })
	err := podio.Exec(f.ctx, f.client, target, podio.ExecOptions{
		Command: []string{"sh", "-c", `size() { until [ "$(stty size 2>&1)" = "$1" ]; do sleep 0.05; done; }
			read word; size "30 100"; echo first; size "17 61"; echo "got $word" >&2`},
		TTY: true, Resize: sizes, Stdin: keys,
		Stdout: writerFunc(func(p []byte) {
			if screen += string(p); strings.Contains(screen, "first") {
				resize()
			}
		}),
	})
	if err != nil || !strings.HasSuffix(screen, "first\r\ngot typed\r\n") {
		f.Errorf("%s: the terminal shows %q, with the error %v", protocol, screen, err)
	}
}

func TestExecCarries100MBBothWays(t *testing.T) {
	f := parallel(t)
	target := f.run(newPod("pod", "sleep 1000"))
	f.eachProtocol(func(protocol string) {
		size := int64(100e6)
		if protocol == "WebSocket" && !long { // the second choice for piped input
			size /= 20
		}
		sent, received := sha256.New(), sha256.New()
		input := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
		testkit.Check(f, podio.Exec(f.ctx, f.client, target, podio.ExecOptions{Command: []string{"cat"}, Stdin: input, Stdout: received}))
		if n, _ := input.Read(make([]byte, 1)); n > 0 || !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
			t.Errorf("%s: what came back differs from what was sent", protocol)
		}
	})
}

func (f *fixture) testLostExec(target podio.Target) {
	t := f.T
	lose := func(stdin io.Reader, cut func()) error {
		return podio.Exec(f.ctx, f.client, target, podio.ExecOptions{
			Command: []string{"sh", "-c", "echo; sleep 1000"}, Stdin: stdin, Stdout: writerFunc(func([]byte) { cut() }),
		})
	}
	f.eachProtocol(func(protocol string) {
		for name, cut := range map[string]func(){
			"cut":   func() { f.proxy.CutOpen(faultproxy.Upgrades) },
			"reset": func() { f.proxy.ResetConnections() },
		} {
			for _, stdin := range []io.Reader{nil, strings.NewReader("")} {
				if err := lose(stdin, cut); !errors.Is(err, podio.ErrConnectionLost) {
					t.Errorf("%s, %s, input %t: %v", protocol, name, stdin != nil, err)
				}
			}
		}
	})
	for _, stdin := range []io.Reader{nil, strings.NewReader("")} {
		if err := lose(stdin, f.node.CutKubelet); !errors.Is(err, podio.ErrConnectionLost) {
			t.Errorf("between the API server and the node, input %t: %v", stdin != nil, err)
		}
	}
}

func TestTheSimulatedNodeIsExplained(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t, sandboxtest.SkipIfShort())
	f := &fixture{T: t, ctx: t.Context(), direct: c, client: c}
	pod := f.run(newPod("pod", ""))
	_, logErr := podio.OpenLog(f.ctx, c, pod, podio.LogOptions{})
	_, followErr := podio.OpenLog(f.ctx, c, pod, podio.LogOptions{Follow: true})
	_, listenErr := f.forward(pod, podio.ForwardOptions{}).Listen(f.ctx, ":0", "80")
	for _, err := range []error{logErr, followErr, listenErr, podio.Exec(f.ctx, c, pod, podio.ExecOptions{Command: []string{"true"}})} {
		if !errors.Is(err, podio.ErrSimulated) {
			t.Errorf("got %v, want ErrSimulated", err)
		}
	}
}
