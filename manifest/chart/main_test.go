package chart_test

import (
	"context"
	"os"
	"testing"

	"github.com/thole-dev/thole/internal/wire/child"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// pooled lets the tests share the processes that render.
var pooled context.Context

func TestMain(m *testing.M) {
	var stop func()
	pooled, stop = child.WithPool(context.Background())
	code := sandboxtest.Main(m, sandboxtest.APIServerOnly(), sandboxtest.SkipIfShort())
	stop()
	os.Exit(code)
}
