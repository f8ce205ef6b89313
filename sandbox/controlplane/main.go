//go:build ignore

// The sandbox's control plane: upstream's programs in one binary, which acts
// as the one that it is called by.
//
// Package sandbox embeds this file and builds it with module.mod and
// module.sum as its go.mod and go.sum. Under those names they would make a
// nested module, which go:embed and go install leave out.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	_ "time/tzdata" // CronJobs name time zones.

	"github.com/spf13/pflag"
	"go.etcd.io/etcd/server/v3/etcdmain"
	"k8s.io/component-base/cli"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllers "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	nodestages "sigs.k8s.io/kwok/kustomize/stage/node/fast"
	heartbeat "sigs.k8s.io/kwok/kustomize/stage/node/heartbeat-with-lease"
	podstages "sigs.k8s.io/kwok/kustomize/stage/pod/fast"
	kwokconfig "sigs.k8s.io/kwok/pkg/config"
	kwok "sigs.k8s.io/kwok/pkg/kwok/cmd"
)

func main() {
	switch name := filepath.Base(os.Args[0]); name {
	case "etcd":
		etcdmain.Main(os.Args)
	case "kube-apiserver":
		os.Exit(cli.Run(apiserver.NewAPIServerCommand()))
	case "kube-controller-manager":
		os.Exit(cli.Run(controllers.NewControllerManagerCommand()))
	case "kube-scheduler":
		os.Exit(cli.Run(scheduler.NewSchedulerCommand()))
	case "thole-node":
		if err := simulateNodes(); err != nil {
			fmt.Fprintln(os.Stderr, "thole-node:", err)
			os.Exit(1)
		}
	default:
		fmt.Fprintf(os.Stderr, "%s: call this program as etcd, kube-apiserver, kube-controller-manager, kube-scheduler or thole-node\n", name)
		os.Exit(2)
	}
}

// simulateNodes runs KWOK with the stages that make nodes and pods ready at once.
func simulateNodes() error {
	stages, err := os.CreateTemp("", "stages-*.yaml")
	if err != nil {
		return err
	}
	_, err = stages.WriteString(strings.Join([]string{
		nodestages.DefaultNodeInit,
		heartbeat.DefaultNodeHeartbeatWithLease,
		podstages.DefaultPodReady,
		podstages.DefaultPodComplete,
		podstages.DefaultPodDelete,
	}, "\n---\n"))
	if err != nil {
		return err
	}
	if err := stages.Close(); err != nil {
		return err
	}
	os.Args = append(os.Args, "--config", stages.Name())

	// Kubernetes registers a global --version that KWOK's command rejects.
	pflag.CommandLine = pflag.NewFlagSet(os.Args[0], pflag.ExitOnError)
	flags := pflag.NewFlagSet("config", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	ctx, err := kwokconfig.InitFlags(context.Background(), flags)
	if err != nil {
		return err
	}
	if err := os.Remove(stages.Name()); err != nil {
		return err
	}
	command := kwok.NewCommand(ctx)
	command.PersistentFlags().AddFlagSet(flags)
	return command.ExecuteContext(ctx)
}
