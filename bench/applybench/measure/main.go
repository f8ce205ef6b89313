//go:build unix

// Measure runs a command with its output discarded, and prints its exit code,
// its time in seconds and its peak memory in bytes.
//
// It is a program of its own because a child's peak memory counts its parent's
// at the fork, and the benchmark is larger than some of the tools that it runs.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: measure PROGRAM ARG...")
	}
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stderr = os.Stderr
	start := time.Now()
	err := cmd.Run()
	elapsed := time.Since(start)
	if cmd.ProcessState == nil {
		log.Fatal(err)
	}
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	fmt.Println(cmd.ProcessState.ExitCode(), elapsed.Seconds(), peak)
}
