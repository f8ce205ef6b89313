package podio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit/property"
)

func scanAll(r io.Reader, limit int) []record {
	scanner := logScanner{r: r, limit: limit}
	var records []record
	for err := error(nil); err == nil; {
		err = scanner.fill()
		for r, ok := scanner.next(); ok; r, ok = scanner.next() {
			records = append(records, r)
		}
	}
	if r, ok := scanner.rest(); ok {
		records = append(records, r)
	}
	return records
}

func FuzzLogScanner(f *testing.F) {
	f.Add([]byte("2026-01-02T03:04:05.123456789Z one\n2026-01-02T03:04:05.5+02:00 \n\nbare\n2026-01-02T03:04:05Z \xff"), uint8(40))
	f.Add([]byte(strings.Repeat("2026-01-02T03:04:05Z ", 20)+"\n"), uint8(20))
	f.Fuzz(func(t *testing.T, log []byte, size uint8) {
		limit := int(size) + 1
		records := scanAll(bytes.NewReader(log), limit)
		if slow := scanAll(iotest.OneByteReader(bytes.NewReader(log)), limit); !reflect.DeepEqual(records, slow) {
			t.Fatalf("read at once: %v\nbyte by byte: %v", records, slow)
		}
		// Each byte of the log is in a timestamp, a text or a line's end.
		rest, continues := log, false
		for _, r := range records {
			if r.stamped {
				var stamp []byte
				stamp, rest, _ = bytes.Cut(rest, []byte(" "))
				if want, err := time.Parse(time.RFC3339Nano, string(stamp)); err != nil || !want.Equal(r.time) || continues {
					t.Fatalf("%q was read as the time %s", stamp, r.time)
				}
			}
			want := slices.Clone(r.text)
			if continues = r.partial; !r.partial {
				want = append(want, '\n')
			}
			var ok bool
			if rest, ok = bytes.CutPrefix(rest, want); !ok || len(r.text) > limit || bytes.Contains(r.text, []byte("\n")) {
				t.Fatalf("the record %q does not start %q", want, rest)
			}
		}
		if len(rest) > 0 {
			t.Fatalf("%q was dropped", rest)
		}
	})
}

// The test node stamps each line on its own, so shared timestamps, which other
// runtimes give, are tried on a model of the kubelet.
func TestResumingDeliversEachLineOnce(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		type line struct {
			time time.Time
			text string
		}
		var log []line
		clock := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
		for range rapid.IntRange(1, 60).Draw(t, "lines") {
			clock = clock.Add(rapid.SampledFrom([]time.Duration{0, 0, 0, 1, 100 * time.Millisecond, time.Second}).Draw(t, "step"))
			late := rapid.SampledFrom([]time.Duration{0, 0, 0, 1, 100 * time.Millisecond}).Draw(t, "late")
			log = append(log, line{clock.Add(-late), rapid.SampledFrom([]string{"a", "b", ""}).Draw(t, "text")})
		}
		out := make(chan []LogEvent, 1000)
		source := &logSource{out: out}
		for cuts := rapid.IntRange(0, 10).Draw(t, "cuts"); cuts >= 0; cuts-- {
			since, _ := time.Parse(time.RFC3339, source.query(false, true).Get("sinceTime"))
			var served []byte
			for _, l := range log {
				if !l.time.Before(since) {
					served = fmt.Appendf(served, "%s %s\n", l.time.Format(time.RFC3339Nano), l.text)
				}
			}
			end := io.EOF
			if cuts > 0 {
				served = served[:rapid.IntRange(0, len(served)).Draw(t, "cut")]
				end = rapid.SampledFrom([]error{io.EOF, io.ErrUnexpectedEOF}).Draw(t, "end")
			}
			_, _ = source.consume(context.Background(), io.MultiReader(bytes.NewReader(served), iotest.ErrReader(end)))
		}
		source.deliverUnfinished()
		source.flush(context.Background())
		close(out)
		var got []line
		for batch := range out {
			for _, event := range batch {
				got = append(got, line{event.Time, string(event.Text)})
			}
		}
		if !slices.Equal(got, log) {
			t.Fatalf("got %v\nwant %v", got, log)
		}
	})
}

func TestATailMayStartAmongLinesThatShareATimestamp(t *testing.T) {
	const stamp = "2026-01-02T03:04:05Z "
	out := make(chan []LogEvent, 10)
	source := &logSource{out: out}
	for _, served := range [][]string{{"3", "4"}, {"1", "2", "3", "4", "5"}} {
		if _, err := source.consume(t.Context(), strings.NewReader(stamp+strings.Join(served, "\n"+stamp)+"\n")); err != nil {
			t.Fatal(err)
		}
	}
	close(out)
	var got string
	for batch := range out {
		for _, event := range batch {
			got += string(event.Text)
		}
	}
	if got != "345" {
		t.Errorf("got %q, want 345", got)
	}
}

type endlessLog struct{ served int }

func (l *endlessLog) Read(p []byte) (int, error) {
	n := copy(p, bytes.Repeat([]byte("2026-01-02T03:04:05Z line\n"), len(p)/26))
	if l.served += n; l.served > 1<<20 {
		return n, errors.New("the source read on without a receiver")
	}
	return n, nil
}

func TestASourceWaitsForItsReceiver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		log, source := new(endlessLog), &logSource{out: make(chan []LogEvent)}
		go func() { _, _ = source.consume(ctx, log) }()
		synctest.Wait()
		if log.served == 0 || log.served > chunkSize {
			t.Errorf("it read %d bytes ahead", log.served)
		}
	})
}

func TestTheKubeletsExcuseIsNoLogLine(t *testing.T) {
	source := &logSource{}
	_, err := source.consume(t.Context(), strings.NewReader("unable to retrieve container logs for containerd://1234"))
	if !unserved(err) || source.unfinished != nil || source.lines > 0 {
		t.Errorf("got %v, %d lines and the held line %v", err, source.lines, source.unfinished)
	}
}
