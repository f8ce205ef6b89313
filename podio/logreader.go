package podio

import (
	"context"
	"io"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
)

// OpenLog returns the log of one container, byte for byte. Of several pods it
// takes the fittest, as [Exec] does, and without opts.Container the default
// container. It resumes as [Logs] does, but cannot tell of a [Gap]. With Follow
// it waits for the container to start, and goes on through restarts until the
// pod has finished or is gone.
//
// The caller must close the reader. If ctx ends, reads fail.
func OpenLog(ctx context.Context, c *thole.Client, target Target, opts LogOptions) (io.ReadCloser, error) {
	set, err := resolveForLogs(ctx, c, target, opts)
	if err != nil {
		return nil, err
	}
	var pod *corev1.Pod
	if pod, opts.Container, err = set.choose(ctx, opts.Container); err != nil {
		return nil, err
	}
	set = &podSet{client: c, target: Pod(pod.Name).In(pod.Namespace), pods: set.pods.In(pod.Namespace), named: pod}

	ctx, cancel := context.WithCancel(ctx)
	pr, pw := io.Pipe()
	reader := &logReader{PipeReader: pr, cancel: cancel, done: make(chan struct{})}
	opened := make(chan error, 2)
	go func() {
		defer close(reader.done)
		defer context.AfterFunc(ctx, func() { pw.CloseWithError(context.Cause(ctx)) })()
		var line []byte
		first := true
		err := streamLogs(ctx, set, opts, func(event LogEvent) bool {
			if first && event.Type != Failed {
				first = false
				opened <- nil
			}
			if event.Type != Line {
				return true
			}
			if line = append(line[:0], event.Text...); !event.Partial {
				line = append(line, '\n')
			}
			_, err := pw.Write(line)
			return err == nil
		})
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		opened <- err
		pw.CloseWithError(err)
	}()
	if err := <-opened; err != nil {
		_ = reader.Close()
		return nil, err
	}
	return reader, nil
}

type logReader struct {
	*io.PipeReader
	cancel func()
	done   chan struct{}
}

func (r *logReader) Close() error {
	r.cancel()
	err := r.PipeReader.Close()
	<-r.done
	return err
}
