// Sync measures "thole sync --apps" on a Flux repository of many applications, and on one of a
// tenth as many. Each runs as a whole process against an API server of its own. `make bench-sync`
// builds and runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

type settings struct {
	apps, commits int
	floor         bool
	// programs is the folder of thole and floor.
	programs string
}

func main() {
	log.SetFlags(0)
	self, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	s := settings{programs: filepath.Dir(self)}
	flag.IntVar(&s.apps, "apps", 1000, "applications, of four objects each; 10000 compares ten thousand with a thousand")
	flag.IntVar(&s.commits, "commits", 5, "commits that each change one application")
	flag.BoolVar(&s.floor, "floor", true, "also measure the floor of the first sync")
	if flag.Parse(); flag.NArg() > 0 || s.apps < 10 || s.commits < 1 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	tenth, err := measure(ctx, s, s.apps/10)
	var whole figures
	if err == nil {
		whole, err = measure(ctx, s, s.apps)
	}
	if err != nil {
		log.Print("syncbench: ", err)
		defer os.Exit(1)
		return
	}
	fmt.Print(table(tenth, whole), "\n", verdicts(tenth, whole))
}

// figures are those of one size. No count includes the requests for the Lease.
type figures struct {
	apps, objects              int
	floor, first, restart      time.Duration
	firstRequests, firstWrites int
	// work is the processor time of the first process and of those that it has started, to the end of its commits.
	work time.Duration
	// commits holds the time from the webhook until each commit was live, in rising order.
	commits []time.Duration
	// commitWrites is the most for one commit, and strayWrites counts those to anything but the changed application.
	commitWrites, strayWrites      int
	restartRequests, restartWrites int
	watches, idleRequests          int
	// peak and settled are bytes of resident memory.
	peak, settled int
}

func seconds(d time.Duration) string {
	if d == 0 {
		return "not measured"
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}

func table(sizes ...figures) string {
	var text strings.Builder
	row := func(title string, cell func(figures) string) {
		text.WriteString("| " + title + " |")
		for _, f := range sizes {
			text.WriteString(" " + cell(f) + " |")
		}
		text.WriteString("\n")
	}
	row("Applications (objects)", func(f figures) string { return fmt.Sprintf("%d (%d)", f.apps, f.objects) })
	text.WriteString("|---|" + strings.Repeat("--:|", len(sizes)) + "\n")
	row("The floor", func(f figures) string { return seconds(f.floor) })
	row("First sync", func(f figures) string { return seconds(f.first) })
	row("Its requests (writes)", func(f figures) string { return fmt.Sprintf("%d (%d)", f.firstRequests, f.firstWrites) })
	row("The sync's own processor time", func(f figures) string { return seconds(f.work) })
	row("A commit is live, median (slowest)", func(f figures) string {
		return fmt.Sprintf("%s (%s)", seconds(f.commits[len(f.commits)/2]), seconds(slices.Max(f.commits)))
	})
	row("Its writes (to other applications)", func(f figures) string { return fmt.Sprintf("%d (%d)", f.commitWrites, f.strayWrites) })
	row("Restart", func(f figures) string { return seconds(f.restart) })
	row("Its requests (writes)", func(f figures) string { return fmt.Sprintf("%d (%d)", f.restartRequests, f.restartWrites) })
	row("Watches", func(f figures) string { return fmt.Sprint(f.watches) })
	row(fmt.Sprintf("Requests in %d idle fetches", idleFetches), func(f figures) string { return fmt.Sprint(f.idleRequests) })
	row("Resident memory, at its peak (idle)", func(f figures) string { return fmt.Sprintf("%d MiB (%d MiB)", f.peak>>20, f.settled>>20) })
	return text.String()
}

func verdicts(tenth, whole figures) string {
	var text strings.Builder
	judge := func(met bool, format string, args ...any) {
		fmt.Fprintf(&text, "%-7s "+format+"\n", append([]any{map[bool]string{true: "met", false: "MISSED"}[met]}, args...)...)
	}
	// The goals for time and memory are stated for a thousand applications.
	f := whole
	if tenth.apps >= 1000 {
		f = tenth
	}
	if f.floor > 0 {
		judge(f.first <= 3*f.floor, "%d applications: the first sync takes %.2f times the floor (at most 3)", f.apps, f.first.Seconds()/f.floor.Seconds())
	}
	judge(slices.Max(f.commits) <= time.Second, "%d applications: a commit is live within %s (at most 1 s)", f.apps, seconds(slices.Max(f.commits)))
	judge(f.peak < 150<<20, "%d applications: %d MiB resident (under 150)", f.apps, f.peak>>20)
	judge(tenth.strayWrites+whole.strayWrites == 0, "commits make %d writes to other applications (none)", tenth.strayWrites+whole.strayWrites)
	judge(tenth.restartWrites+whole.restartWrites == 0, "a restart makes %d writes (none)", tenth.restartWrites+whole.restartWrites)
	judge(whole.watches <= tenth.watches && whole.idleRequests <= tenth.idleRequests, "ten times the applications have %d watches for %d, and %d idle requests for %d (no more)",
		whole.watches, tenth.watches, whole.idleRequests, tenth.idleRequests)
	judge(whole.first <= 12*tenth.first, "%d applications take %.1f times as long as %d (at most 12)", whole.apps, whole.first.Seconds()/tenth.first.Seconds(), tenth.apps)
	return text.String()
}
