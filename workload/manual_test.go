package workload_test

import (
	"testing"

	"github.com/thole-dev/thole/internal/testkit/exampletest"
)

func TestExampleList(t *testing.T) {
	example := exampletest.New(t, ExampleList)
	t.Parallel()
	example.Finishes(exampletest.Shop(t), `\Ashop:deployment/web .*registry\.invalid/web:1.*\n\z`)
}
