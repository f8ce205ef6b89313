package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/scan"
)

func watchedRows(tables *watchedTables, kind string, count int) (sink *tableSink, row func(i int, version, state string) scan.Object) {
	section := &watchedSection{kind: thole.Kind{Kind: kind}, rows: map[string]*watchedRow{}}
	tables.sections = append(tables.sections, section)
	sink = &tableSink{tables: tables, section: section, own: map[string]bool{}}
	row = func(i int, version, state string) scan.Object {
		name := fmt.Sprintf("%s-%03d", kind, i)
		return scan.Object{Meta: scan.Meta{Name: name, Version: version}, Data: fmt.Appendf(nil,
			`{"cells":[%q,"%s","0s"],"object":{"metadata":{"creationTimestamp":"1970-01-01T00:00:00Z"}}}`, name, state)}
	}
	sink.Columns([]byte(`[{"name":"Name"},{"name":"State"},{"name":"Age"}]`))
	sink.Listing()
	for i := range count {
		sink.Item(row(i, "1", "old"))
	}
	sink.Listed("1")
	return sink, row
}

func TestWatchedTablesFitAnyWindowAndShowWhatChanged(t *testing.T) {
	tables := &watchedTables{}
	sink, row := watchedRows(tables, "pod", 200)
	watchedRows(tables, "job", 1)
	sink.Changed(row(150, "2", `new\u001b[2J`), false)
	for height := 1; height < 30; height++ {
		lines := tables.frame(20, height, time.Unix(90, 0))
		for _, line := range lines {
			if len(lines) > height || ansi.StringWidth(line) > 20 {
				t.Fatalf("at height %d: %q", height, lines)
			}
		}
	}
	got := strings.Join(strings.Fields(strings.Join(tables.frame(80, 7, time.Unix(90, 0)), " | ")), " ")
	got = strings.NewReplacer("\x1b[1m", "", "\x1b[m", "").Replace(got)
	if want := `NAME STATE AGE | pod-000 old 90s | pod-150 new\x1b[2J 90s | | NAME STATE AGE | job-000 old 90s | … and 198 more`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWatchedTablesAreRedrawnInPlaceAfterARelist(t *testing.T) {
	tables, now := &watchedTables{}, time.Unix(1e6, 0)
	sink, row := watchedRows(tables, "pod", 2)
	screen := &watchScreen{tables: tables}
	if first, again := screen.next(now), screen.next(now.Add(2*time.Second)); strings.Count(first, "\n") != 3 || again != "" {
		t.Fatalf("drew %q and then %q", first, again)
	}
	sink.Listing()
	sink.Item(row(1, "1", "old"))
	sink.Listed("2")
	if got := screen.next(now); !strings.HasPrefix(got, "\r\x1b[3A\x1b[J") || strings.Contains(got, "pod-000") || !strings.Contains(got, "pod-001") {
		t.Errorf("drew %q", got)
	}
}
