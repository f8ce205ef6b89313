package queue_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/thole-dev/thole/gitops/internal/queue"
)

func TestAJobThatWaitsOrHangsLetsTheNextBegin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group sync.WaitGroup
		q, start, began := queue.New(1, time.Minute, &group), time.Now(), make([]time.Duration, 4)
		for i, job := range []queue.Job{
			func(func()) { time.Sleep(time.Second) },
			func(stepAside func()) { stepAside(); time.Sleep(time.Hour) },
			func(func()) { time.Sleep(time.Hour) },
			func(func()) {},
		} {
			q.Add(func(stepAside func()) {
				began[i] = time.Since(start)
				job(stepAside)
			})
		}
		if group.Wait(); fmt.Sprint(began) != "[0s 1s 1s 1m1s]" {
			t.Errorf("the jobs began at %v", began)
		}
	})
}
