// Install builds the sandbox's control plane and prints its folder, as
// "thole sandbox install" does. It needs none of that command's dependencies,
// so any module that uses sandboxtest can run it:
//
//	go run github.com/thole-dev/thole/sandbox/install
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/thole-dev/thole/sandbox"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	dir, err := sandbox.Install(ctx, func(line string) { fmt.Fprintln(os.Stderr, "sandbox:", line) })
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
	fmt.Println(dir)
}
