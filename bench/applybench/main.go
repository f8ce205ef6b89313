// Applybench runs thole, kubectl, fluxcd/pkg/ssa, Helm and two floors side by
// side on a real API server, as whole processes and in alternating order.
// `make bench` builds and runs it.
//
// Each row's samples are kept in the output folder, and the table and the
// chart show all the rows there, so a long run can be made in pieces.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
)

type settings struct {
	rows, tools []string
	repeats     int
	apps        int
	add         bool
	out         string
	programs    string // The folder of thole, floor, fluxapply and measure.
	peers       string // The folder of kubectl and helm, or empty for PATH.
	corpus      string
}

func main() {
	log.SetFlags(0)
	self, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	s := settings{programs: filepath.Dir(self), peers: os.Getenv("THOLE_PEERS"), corpus: os.Getenv("THOLE_CORPUS")}
	var allRows []string
	for _, r := range rows() {
		allRows = append(allRows, r.name)
	}
	listFlag(&s.rows, "rows", "the rows to measure; none only reports", allRows)
	listFlag(&s.tools, "tools", "the tools to run", []string{thole, kubectl, flux, helm, floor})
	flag.IntVar(&s.repeats, "repeats", 5, "runs of each tool in each row")
	flag.IntVar(&s.apps, "apps", 250, "applications in the fleet, of four objects each; the other sizes follow it")
	flag.BoolVar(&s.add, "add", false, "add to a row's earlier samples instead of replacing them")
	flag.StringVar(&s.out, "out", filepath.Join(s.programs, "results"), "the `folder` for samples, apply.md and apply.svg")
	flag.Usage = func() {
		log.Print("usage: applybench [flags]\n\nkubectl and helm are in the folder THOLE_PEERS, or on PATH.\nTHOLE_CORPUS holds kube-prometheus-0.18, the manifests/ of that release.\n\n")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 0 || s.repeats < 1 || s.apps < 1 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = run(ctx, s)
	stop()
	if err != nil {
		log.Fatal("applybench: ", err)
	}
}

func listFlag(target *[]string, name, usage string, choices []string) {
	*target = choices
	flag.Func(name, fmt.Sprintf("%s (default `%s`)", usage, strings.Join(choices, ",")), func(text string) error {
		*target = strings.Split(text, ",")
		for _, choice := range *target {
			if choice != "none" && !slices.Contains(choices, choice) {
				return fmt.Errorf("there is no %q", choice)
			}
		}
		return nil
	})
}

func run(ctx context.Context, s settings) error {
	if err := os.MkdirAll(s.out, 0o755); err != nil {
		return err
	}
	var reports []report
	var failures []error
	for _, r := range rows() {
		saved, err := loadResult(s.out, r.name)
		if err != nil {
			return err
		}
		if slices.Contains(s.rows, r.name) && ctx.Err() == nil {
			// One row's failure costs the others nothing.
			if saved, err = remeasure(ctx, s, r, saved); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", r.name, err))
			}
		}
		if len(saved.Samples) > 0 {
			reports = append(reports, report{r, saved})
		}
	}
	text := table(reports)
	fmt.Print(text, "\n", verdicts(reports))
	return errors.Join(append(failures,
		os.WriteFile(filepath.Join(s.out, "apply.md"), []byte(text), 0o644),
		os.WriteFile(filepath.Join(s.out, "apply.svg"), []byte(chart(reports)), 0o644),
	)...)
}

// remeasure returns a row's new result, which it has saved, or else an empty one.
func remeasure(ctx context.Context, s settings, r row, saved result) (result, error) {
	if !s.add || len(saved.Samples) == 0 {
		saved = result{Apps: s.apps, Samples: map[string][]sample{}}
	} else if saved.Apps != s.apps {
		return result{}, fmt.Errorf("cannot add to samples of %d applications", saved.Apps)
	}
	if err := measureRow(ctx, s, r, &saved); err != nil {
		return result{}, err
	}
	return saved, saved.save(s.out, r.name)
}
