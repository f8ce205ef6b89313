package podio_test

import (
	"testing"

	"github.com/thole-dev/thole/internal/testkit/exampletest"
)

func TestExampleLogs(t *testing.T) {
	example := exampletest.New(t, ExampleLogs)
	f := parallel(t)
	f.deployWeb(newPod("", "echo hello; sleep 1000"))
	example.Prints(f.node.Kubeconfig(t), `^web-\S+/main: hello$`)
}

func TestExampleExec(t *testing.T) {
	example := exampletest.New(t, ExampleExec)
	f := parallel(t)
	f.run(newPod("db-0", "sleep 1000"))
	f.shell("db-0", `printf '#!/bin/sh\necho no response; exit 2' >/bin/pg_isready; chmod +x /bin/pg_isready`)
	example.Finishes(f.node.Kubeconfig(t), `\Ano response\nnot ready, code 2\n\z`)
}

func TestExampleForward(t *testing.T) {
	example := exampletest.New(t, ExampleForward)
	f := parallel(t)
	f.runServer()
	f.shell("pod", "echo ok >/www/healthz")
	f.exposeWeb()
	example.Finishes(f.node.Kubeconfig(t), `\A200 OK\n\z`)
}
