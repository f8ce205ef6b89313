package main

import "fmt"

// A workload is what a row applies.
type workload int

const (
	fleetWorkload      workload = iota
	prometheusWorkload          // Its names are fixed, so each tool needs a server of its own.
	crowdWorkload               // One ConfigMap among many.
	chartWorkload               // The fleet, from templates and values.
)

// A step is what a row measures.
type step int

const (
	first     step = iota // Apply what is not there.
	unchanged             // Apply the same again.
	changed               // Apply a change.
	diff                  // Show a change.
)

// A contender is a tool in a row.
type contender struct {
	name, tool string
	scale      int // How many times the usual fleet it applies.
}

type row struct {
	name, title string
	workload    workload
	step        step
	far         bool
	noSet       bool // thole applies without --applyset and --prune.
	contenders  []contender
	targets     []target
}

// usualFleet is thole's run at the usual size, in a row with a larger fleet.
const usualFleet = "thole, a tenth"

func rows() []row {
	of := func(tools ...string) (contenders []contender) {
		for _, tool := range tools {
			contenders = append(contenders, contender{tool, tool, 1})
		}
		return contenders
	}
	all := of(thole, kubectl, flux, helm, floor)
	large := []contender{{thole, thole, 10}, {floor, floor, 10}, {usualFleet, thole, 1}}
	peers := []string{kubectl, flux, helm}

	nearFloor := []target{atMostTimes(1.25, floor)}
	idle := []target{timesFaster(10, peers...), writesAtMost(0), requestsAtMost(20)}
	scales := []target{atMostTimes(12, usualFleet), memoryUnder(300)}
	return []row{
		{name: "first", title: "First apply", step: first, contenders: all, targets: nearFloor},
		{name: "first-far", title: "First apply, far", step: first, far: true, contenders: all, targets: nearFloor},
		{name: "unchanged", title: "Nothing changed", step: unchanged, contenders: all, targets: idle},
		{name: "unchanged-far", title: "Nothing changed, far", step: unchanged, far: true, contenders: all, targets: idle},
		{
			name: "changed", title: "Ten Deployments changed, apply", step: changed, contenders: of(thole, kubectl, flux, helm),
			// The set's record is written to take its lease and to give it back. The new revision is stored, and the oldest may go.
			targets: []target{timesFaster(8, peers...), writesAtMost(changedApps + 4)},
		},
		{
			name: "diff", title: "Ten Deployments changed, diff", step: diff, contenders: of(thole, kubectl, flux),
			targets: []target{timesFaster(8, peers...), writesAtMost(0)},
		},
		{name: "large-first", title: "Ten times the fleet, first apply", step: first, contenders: large, targets: scales},
		{name: "large-unchanged", title: "Ten times the fleet, nothing changed", step: unchanged, contenders: large, targets: scales},
		{
			name: "prometheus-first", title: "kube-prometheus, first apply", workload: prometheusWorkload, step: first,
			contenders: of(thole, flux), targets: []target{timesFaster(1.5, flux)},
		},
		{
			name: "prometheus-unchanged", title: "kube-prometheus, nothing changed", workload: prometheusWorkload, step: unchanged,
			contenders: of(thole, flux), targets: []target{timesFaster(5, flux)},
		},
		{
			name: "chart-first", title: "The fleet as a chart, install", workload: chartWorkload, step: first,
			contenders: of(thole, helm), targets: []target{timesFaster(3, helm)},
		},
		{
			name: "chart-unchanged", title: "The fleet as a chart, nothing changed", workload: chartWorkload, step: unchanged,
			contenders: of(thole, helm), targets: []target{timesFaster(10, helm), writesAtMost(0)},
		},
		{
			name: "crowd", title: "One changed ConfigMap among many", workload: crowdWorkload, step: changed, noSet: true,
			contenders: of(thole, kubectl), targets: []target{timesFaster(1, kubectl)},
		},
		{
			name: "crowd-set", title: "One changed ConfigMap among many, as a set", workload: crowdWorkload, step: changed,
			contenders: of(thole, kubectl), targets: []target{timesFaster(1, kubectl)},
		},
	}
}

// A target judges thole's samples in a row. Its text is empty if what it compares them with was not run.
type target func(result) (text string, met bool)

func atMostTimes(limit float64, other string) target {
	return func(r result) (string, bool) {
		if len(r.Samples[other]) == 0 {
			return "", false
		}
		ratio := r.summary(thole).median / r.summary(other).median
		return fmt.Sprintf("%.2f times the time of %s (at most %g)", ratio, other, limit), ratio <= limit
	}
}

// timesFaster compares with the fastest of the peers.
func timesFaster(least float64, peers ...string) target {
	return func(r result) (string, bool) {
		fastest := ""
		for _, peer := range peers {
			if len(r.Samples[peer]) > 0 && (fastest == "" || r.summary(peer).median < r.summary(fastest).median) {
				fastest = peer
			}
		}
		if fastest == "" {
			return "", false
		}
		ratio := r.summary(fastest).median / r.summary(thole).median
		return fmt.Sprintf("%.2f times as fast as %s (at least %g)", ratio, fastest, least), ratio >= least
	}
}

func writesAtMost(limit int) target {
	return func(r result) (string, bool) {
		writes := r.summary(thole).writes
		return fmt.Sprintf("%d writes (at most %d)", writes, limit), writes <= limit
	}
}

func requestsAtMost(limit int) target {
	return func(r result) (string, bool) {
		requests := r.summary(thole).requests
		return fmt.Sprintf("%d requests (at most %d)", requests, limit), requests <= limit
	}
}

func memoryUnder(megabytes float64) target {
	return func(r result) (string, bool) {
		peak := r.summary(thole).megabytes
		return fmt.Sprintf("%.0f MB (under %g)", peak, megabytes), peak < megabytes
	}
}
