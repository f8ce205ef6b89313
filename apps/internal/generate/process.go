package generate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/child"
	"github.com/thole-dev/thole/manifest"
)

// A Go template can loop and allocate without end, so it is filled in by a second process.

const (
	workName = "applicationset"
	// maxTime bounds the templates of one application, which take less than a millisecond. MaxTotalTime bounds all those of a set.
	maxTime, maxTotalTime = 5 * time.Second, 2 * time.Minute
)

func init() { child.Serve(workName, serve) }

// job has its value and parameters as JSON. Every number among the parameters becomes a float, as in Argo CD.
type job struct {
	Value, With []byte
	Options     []string
	// Written is how much text the set has given so far.
	Written int
}

type outcome struct {
	Value   []byte
	Written int
	Fault   string
	// TooLong says that the text is past its limit.
	TooLong bool
}

// fillApart is fill for Go's templates.
func (t *templates) fillApart(value any, with parameters) (filled any, err error) {
	j := job{Options: t.options, Written: t.written}
	if j.Value, err = json.Marshal(value); err != nil {
		return nil, err
	}
	if j.With, err = json.Marshal(with); err != nil {
		return nil, err
	}
	var got outcome
	start := time.Now()
	err = child.RunInPool(t.ctx, workName, func(conn child.Conn) error {
		return errors.Join(conn.Encode(j), conn.Decode(&got))
	})
	switch t.took += time.Since(start); {
	case errors.Is(err, child.ErrOverdue):
		return nil, fmt.Errorf("%w: the templates of one application take more than %v", manifest.ErrLimit, maxTime)
	case err != nil:
		return nil, err
	case got.TooLong:
		return nil, errTooLong
	case got.Fault != "":
		return nil, errors.New(got.Fault)
	case t.took > maxTotalTime:
		return nil, fmt.Errorf("%w: the templates take more than %.0f minutes", manifest.ErrLimit, maxTotalTime.Minutes())
	}
	t.written = got.Written
	err = spec.Decode(got.Value, "", &filled)
	return filled, err
}

// serve is the child's side of one job.
func serve(conn child.Conn) error {
	var j job
	if err := conn.Decode(&j); err != nil {
		return err
	}
	return conn.Encode(child.Within(maxTime, j.run))
}

func (j job) run() outcome {
	var value any
	var with parameters
	err := errors.Join(spec.Decode(j.Value, "", &value), json.Unmarshal(j.With, &with))
	if err != nil {
		return outcome{Fault: err.Error()}
	}
	t := &templates{ctx: context.Background(), goStyle: true, apart: true, options: j.Options, written: j.Written}
	var text []byte
	if value, err = t.fill(value, with); err == nil {
		text, err = json.Marshal(value)
	}
	if err != nil {
		return outcome{Fault: err.Error(), TooLong: errors.Is(err, errTooLong)}
	}
	return outcome{Value: text, Written: t.written}
}
