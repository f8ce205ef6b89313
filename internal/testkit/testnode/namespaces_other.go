//go:build !linux

package testnode

import "os/exec"

func detach(*exec.Cmd) {}

func isolate(*exec.Cmd) {}

func inNetworkOf(int, func() error) error { return ErrUnavailable }
