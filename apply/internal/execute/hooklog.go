package execute

import (
	"context"
	"time"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/podio"
)

// logLag is how long the last lines of a hook's log may take to arrive.
const logLag = 2 * time.Second

// showLog passes on the log of a Job or Pod while it runs. A log that cannot be read is no fault of the hook.
// The function that it returns ends that, and first lets the log run out if the hook has ended.
func (x *Executor) showLog(ctx context.Context, t *task) (end func(ended bool)) {
	if x.HookLog == nil || !t.Is(builtin.Job, builtin.Pod) {
		return func(bool) {}
	}
	target := podio.Pod(t.ID.Name)
	if t.Is(builtin.Job) {
		target = podio.Workload("jobs.batch", t.ID.Name)
	}
	ctx, cancel := context.WithCancel(ctx)
	done, heard := make(chan struct{}), make(chan bool, 1)
	go func() {
		defer close(done)
		for event, err := range podio.Logs(ctx, x.Client, target.In(t.ID.Namespace), podio.LogOptions{Follow: true}) {
			if err == nil && event.Type == podio.Line {
				x.HookLog(t.ID, event.Container, string(event.Text))
			}
			if event.Type == podio.Line || event.Type == podio.Retrying {
				select {
				case <-heard:
				default:
				}
				heard <- event.Type == podio.Line
			}
		}
	}()
	return func(ended bool) {
		// The stream ends by itself with the hook, unless the node does not answer.
		for ended {
			select {
			case ended = <-heard:
			case <-done:
				ended = false
			case <-time.After(logLag):
				ended = false
			}
		}
		cancel()
		<-done
	}
}
