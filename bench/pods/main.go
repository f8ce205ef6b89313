// Command pods measures logs, exec and port-forward beside kubectl, on a node
// with real containers. It needs what internal/testkit/testnode needs.
// `make bench-pods` builds and runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/thole-dev/thole/internal/testkit/testnode"
)

// A tool is a command line under measurement. Both take the same arguments.
type tool struct{ path, kubeconfig string }

func (t tool) command(args ...string) *exec.Cmd {
	cmd := exec.Command(t.path, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+t.kubeconfig)
	return cmd
}

// A sample is one run: how long the work took, and the tool's processor time.
type sample struct{ wall, cpu time.Duration }

type workload struct {
	name, unit string
	amount     float64
	run        func(tool) (sample, error)
}

func main() {
	thole := flag.String("thole", "thole", "the thole program")
	kubectl := flag.String("kubectl", filepath.Join(os.Getenv("THOLE_PEERS"), "kubectl"), "the kubectl program")
	rounds := flag.Int("rounds", 5, "runs of each tool, which alternate")
	only := flag.String("run", "", "a regular expression that chooses workloads")
	flag.Parse()
	chosen, err := regexp.Compile(*only)
	if err == nil && *rounds < 1 {
		err = errors.New("-rounds must be at least 1")
	}
	if err == nil {
		err = run(*thole, *kubectl, *rounds, chosen)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(tholePath, kubectlPath string, rounds int, chosen *regexp.Regexp) (err error) {
	node, err := testnode.Start(context.Background(), testnode.Options{LogSize: 1 << 30})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Stop()) }()
	tools := [2]tool{{tholePath, node.AdminKubeconfig()}, {kubectlPath, node.AdminKubeconfig()}}
	apply := tools[0].command("apply", "--wait", "-f", "-")
	apply.Stdin = strings.NewReader(pods())
	if out, err := apply.CombinedOutput(); err != nil {
		return fmt.Errorf("start the pods: %w: %s", err, out)
	}

	fmt.Println("| Work | thole | kubectl | Ratio | Range of the ratio | thole's CPU | kubectl's CPU |\n|---|---|---|---|---|---|---|")
	for _, w := range workloads() {
		if !chosen.MatchString(w.name) {
			continue
		}
		var wall, cpu [2][]float64
		var ratios []float64
		for round := range rounds {
			for place := range tools {
				i := (round + place) % 2
				s, err := w.run(tools[i])
				if err != nil {
					return fmt.Errorf("%s with %s: %w", w.name, tools[i].path, err)
				}
				wall[i], cpu[i] = append(wall[i], s.wall.Seconds()), append(cpu[i], s.cpu.Seconds())
			}
			ratios = append(ratios, wall[1][round]/wall[0][round])
		}
		fmt.Printf("| %s | %.0f %s | %.0f %s | %.2f | %.2f–%.2f | %.2f s | %.2f s |\n", w.name, w.amount/median(wall[0]), w.unit, w.amount/median(wall[1]), w.unit,
			median(wall[1])/median(wall[0]), slices.Min(ratios), slices.Max(ratios), median(cpu[0]), median(cpu[1]))
	}
	return nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
