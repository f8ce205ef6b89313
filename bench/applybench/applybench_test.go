package main

import (
	"bytes"
	"encoding/xml"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/thole-dev/thole/internal/testkit"
)

func TestEveryToolDoesTheWorkAndIsCounted(t *testing.T) {
	s := settings{
		rows: []string{"changed"}, tools: []string{thole, kubectl, flux, helm}, repeats: 2, apps: changedApps + 1,
		out: t.TempDir(), programs: t.TempDir(), peers: filepath.Dir(testkit.Peer(t, kubectl)),
	}
	// thole is built in its own module, with the dependencies that users get.
	for dir, packages := range map[string]string{"../..": "./cmd/thole", ".": "./..."} {
		if out, err := exec.Command("go", "-C", dir, "build", "-o", s.programs, packages).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	testkit.Check(t, run(t.Context(), s))
	r, err := loadResult(s.out, "changed")
	testkit.Check(t, err)
	for tool, writes := range map[string]int{kubectl: 4*s.apps + 1, flux: changedApps} {
		if got := r.summary(tool); got.runs != s.repeats || got.writes != writes || got.requests < writes || got.megabytes < 5 {
			t.Errorf("%s: %+v, want %d writes", tool, got, writes)
		}
	}
}

func TestTheFleetHasItsSizeAndItsChanges(t *testing.T) {
	before, after := fleet("f", 250, 0), fleet("f", 250, 1)
	differing := 0
	for i := range before {
		if before[i] != after[i] {
			differing++
		}
	}
	if objects := bytes.Count(before, []byte("---\n")); objects != 1010 || differing != changedApps {
		t.Errorf("%d objects, with %d changes", objects, differing)
	}
}

func TestReportsJudgeByMediansAndTheFastestPeer(t *testing.T) {
	r := report{
		row: row{title: "A & B", contenders: rows()[0].contenders, targets: []target{
			timesFaster(10, kubectl, flux, helm), writesAtMost(0), requestsAtMost(20), atMostTimes(1, floor),
		}},
		result: result{Samples: map[string][]sample{
			thole:   {{Seconds: 9, Requests: 20}, {Seconds: 1}, {Seconds: 2, Writes: 1}},
			kubectl: {{Seconds: 40}},
			flux:    {{Seconds: 10}, {Seconds: 20}},
		}},
	}
	got := table([]report{r}) + verdicts([]report{r})
	for _, want := range []string{
		"| A & B | thole | 2.00 s |  | 1.00–9.00 s | 3 | 20 | 1 | 0 MB |",
		"|  | flux | 15.0 s | 7.50 | 10.0–20.0 s | 2 | 0 | 0 | 0 MB |",
		"MISSED  A & B: 7.50 times as fast as flux (at least 10)",
		"MISSED  A & B: 1 writes (at most 0)",
		"met     A & B: 20 requests (at most 20)",
	} {
		if !strings.Contains(got, want+"\n") {
			t.Errorf("got\n%swant the line\n%s", got, want)
		}
	}
	var svg struct {
		Bars []struct{} `xml:"rect"`
	}
	testkit.Check(t, xml.Unmarshal([]byte(chart([]report{r})), &svg))
	if len(svg.Bars) != 1+3 {
		t.Errorf("%d rectangles, want a background and three bars", len(svg.Bars))
	}
}

func TestTheRelayDelaysBothWaysAndLosesNothing(t *testing.T) {
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer echo.Close()
	go func() {
		if conn, err := echo.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	r, err := startRelay(echo.Addr().String(), farDelay)
	testkit.Check(t, err)
	defer r.stop()
	conn, err := net.Dial("tcp", r.address())
	testkit.Check(t, err)
	defer conn.Close()

	for _, sent := range [][]byte{fleet("f", 250, 0), []byte("ping")} {
		start, got := time.Now(), make([]byte, len(sent))
		_, err = conn.Write(sent)
		testkit.Check(t, err)
		_, err = io.ReadFull(conn, got)
		testkit.Check(t, err)
		// Only a lower bound, which a busy machine cannot break.
		if elapsed := time.Since(start); !bytes.Equal(got, sent) || elapsed < 2*farDelay {
			t.Errorf("intact: %v, after %s", bytes.Equal(got, sent), elapsed)
		}
	}
}
