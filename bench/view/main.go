// Command view measures package live, and the adapter, beside controller-runtime's cache, on one
// cluster and in one run. Each trial has a process, and so a heap, of its own.
//
// For each workload it starts a sandbox and fills it, which takes some minutes.
// With -sandbox it keeps them in a folder, for later runs.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"text/tabwriter"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/sandbox"
)

var (
	podCount = flag.Int("pods", 20_000, "how many pods")
	workload = flag.String("workload", "", "run only this workload: alike or random")
	rounds   = flag.Int("rounds", 3, "how often each trial runs; the median counts")
	only     = flag.String("only", "", "run only the trials that match this regular expression")
	readFor  = flag.Duration("read-for", time.Second, "how long a manager's trial repeats each kind of read")
	keepIn   = flag.String("sandbox", "", "folder in which to start or reuse a sandbox for each workload, and leave it running")
	profiles = flag.String("profiles", "", "folder for a CPU profile of each trial")

	trialName  = flag.String("trial", "", "internal: run this trial and print its figures")
	kubeconfig = flag.String("cluster", "", "internal: the trial's cluster")
)

// figures are a trial's measurements, by name and unit.
type figures map[string]float64

func main() {
	log.SetFlags(0)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	run := compareAll
	if *trialName != "" {
		run = runTrial
	}
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func runTrial(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	if *profiles != "" {
		file, err := os.Create(filepath.Join(*profiles, *workload+"-"+*trialName+".pprof"))
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	at := slices.IndexFunc(trials, func(t trial) bool { return t.name == *trialName })
	if at < 0 {
		return fmt.Errorf("no trial %q", *trialName)
	}
	measured := figures{}
	if err := trials[at].run(ctx, config, measured); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(measured)
}

func startCluster(ctx context.Context) (*sandbox.Cluster, error) {
	if *keepIn != "" {
		return sandbox.Up(ctx, filepath.Join(*keepIn, *workload), sandbox.Options{APIServerOnly: true})
	}
	return sandbox.Start(ctx, sandbox.Options{APIServerOnly: true})
}

func compareAll(ctx context.Context) error {
	names := slices.Sorted(maps.Keys(workloads))
	if slices.Contains(names, *workload) {
		return compare(ctx)
	} else if *workload != "" {
		return fmt.Errorf("no workload %q; there are %q", *workload, names)
	}
	for _, *workload = range names {
		if err := compare(ctx); err != nil {
			return err
		}
	}
	return nil
}

func compare(ctx context.Context) error {
	chosen, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cluster, err := startCluster(ctx)
	if err != nil {
		return err
	}
	if *keepIn == "" {
		defer func() { _ = cluster.Stop() }()
	}
	c, err := thole.Connect(thole.Config{Kubeconfig: cluster.Kubeconfig()})
	if err != nil {
		return err
	}
	if err := seed(ctx, c, *podCount); err != nil {
		return err
	}
	if err := seedRunners(ctx, c); err != nil {
		return err
	}

	all := results{}
	for range *rounds {
		for _, t := range trials {
			if !chosen.MatchString(t.name) || t.anyPods && *workload != "alike" {
				continue
			}
			cmd := exec.CommandContext(ctx, self, "-trial", t.name, "-cluster", cluster.Kubeconfig(),
				"-workload", *workload, "-pods", fmt.Sprint(*podCount), "-read-for", readFor.String(), "-profiles", *profiles)
			cmd.Stderr = os.Stderr
			out, err := cmd.Output()
			var measured figures
			if err == nil {
				err = json.Unmarshal(out, &measured)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", t.name, err)
			}
			log.Printf("%s: %s", t.name, bytes.TrimSpace(out))
			for name, value := range measured {
				all[t.name+": "+name] = append(all[t.name+": "+name], value)
			}
		}
	}
	fmt.Printf("Kubernetes %s, %d %s pods, medians of %d\n", cluster.Version(), *podCount, *workload, *rounds)
	return all.print()
}

type results map[string][]float64

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// row compares two figures. A target other than zero is the most that their ratio may be, or the least.
type row struct {
	ours, theirs string
	target       float64
	atLeast      bool
}

var viewRows = []row{
	{"view: heap MB", "informer: heap MB", 1. / 4, false},
	{"view-struct: heap MB", "informer: heap MB", 1. / 10, false},
	{"view-unstructured: heap MB", "informer-unstructured: heap MB", 1. / 8, false},
	{"view: peak MB", "informer: peak MB", 0, false},
	{"view-struct: peak MB", "informer: peak MB", 0, false},
	{"view-unstructured: peak MB", "informer-unstructured: peak MB", 0, false},
	{"view: load s", "informer: load s", 0.8, false},
	{"view: load s", "download: load s", 0, false},
	{"view-unstructured: load s", "informer-unstructured: load s", 1. / 3, false},
	{"view-unstructured: load s", "download-json: load s", 0, false},
	{"view: get µs", "informer: get µs", 1.5, false},
	{"view: get CPU µs", "informer: get CPU µs", 1.5, false},
	{"view: get CPU µs, no GC", "informer: get CPU µs, no GC", 1.5, false},
	{"view: list ms", "informer: list ms", 1, false},
	{"view: iterate ms", "informer: list ms", 1, false},
	{"view: changes ms", "informer: list ms", 1. / 1000, false},
	{"replay-10x: changes ms", "replay: changes ms", 2, false},
	{"view-writes: read ms", "informer-writes: read ms", 1. / 100, false},
	{"view-writes: write ms", "informer-writes: write ms", 0, false},
	{"view-writes: stale", "informer-writes: stale", 0, false},
}

func (r results) print() error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "FIGURE\t\tAGAINST\t\tRATIO\tTARGET")
	for _, row := range append(viewRows, managerRows()...) {
		if r[row.ours] == nil || r[row.theirs] == nil {
			continue
		}
		ours, theirs := median(r[row.ours]), median(r[row.theirs])
		ratio, verdict := "", ""
		if theirs > 0 {
			ratio = fmt.Sprintf("%.3g", ours/theirs)
		}
		if row.target > 0 {
			if verdict = fmt.Sprintf("%.3g", row.target); !row.atLeast && ours/theirs > row.target || row.atLeast && ours/theirs < row.target {
				verdict += " MISSED"
			}
		}
		fmt.Fprintf(table, "%s\t%.4g\t%s\t%.4g\t%s\t%s\n", row.ours, ours, row.theirs, theirs, ratio, verdict)
	}
	return table.Flush()
}
