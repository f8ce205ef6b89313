package status

import (
	"context"
	"net/url"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// run names one run of a container, as a pod's status presents it.
type run struct {
	pod       types.UID
	container string
	restarts  int32
	previous  bool
}

// lastLines returns the last lines read for the item, and asks for newer ones if another run has crashed.
func (w *waiter) lastLines(it *item, pod *corev1.Pod, t trouble) []string {
	crashed := run{pod.UID, t.crashed, t.restarts, t.previous}
	if it.logOf != crashed {
		if it.logOf.container != crashed.container {
			it.log = nil
		}
		it.logOf = crashed
		w.spawn(func() {
			lines := readLog(w.work, w.client, pod, crashed)
			w.post(func() {
				if it.logOf == crashed && len(lines) > 0 {
					it.log, w.changed = lines, true
				}
			})
		})
	}
	return it.log
}

func readLog(ctx context.Context, c *thole.Client, pod *corev1.Pod, of run) []string {
	ctx, cancel := context.WithTimeout(ctx, traceTime)
	defer cancel()
	response, err := (*conn.Conn)(c).Do(ctx, conn.Request{
		Verb: conn.Get, Kind: builtin.V1(builtin.Pod), Namespace: pod.Namespace, Name: pod.Name, Subresource: "log", Accept: "*/*",
		Query: url.Values{"container": {of.container}, "previous": {strconv.FormatBool(of.previous)}, "tailLines": {strconv.Itoa(logLines)}, "limitBytes": {"1048576"}},
	})
	// The kubelet reports a log that it has just cleaned up in the body of a success.
	if err != nil || strings.HasPrefix(string(response.Body), "unable to retrieve container logs for ") {
		return nil
	}
	var lines []string
	for line := range strings.Lines(string(response.Body)) {
		line = strings.TrimRight(line, "\r\n")
		if len(line) > maxLineBytes {
			line = strings.ToValidUTF8(line[:maxLineBytes], "") + "…"
		}
		lines = append(lines, line)
	}
	return lines
}
