package status_test

import (
	"testing"

	"github.com/thole-dev/thole/internal/testkit/exampletest"
)

func TestExampleWait(t *testing.T) {
	example := exampletest.New(t, ExampleWait)
	t.Parallel()
	example.Finishes(exampletest.Shop(t), `(?m)^deployment.apps/web: ready: 1 of 1 ready\n\z`)
}
