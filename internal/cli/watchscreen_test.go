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
	got = strings.NewReplacer("\x1b[1m", "", "\x1b[0m", "").Replace(got)
	if want := `NAME STATE AGE | pod-000 old 90s | pod-150 new\x1b[2J 90s | | NAME STATE AGE | job-000 old 90s | … and 198 more`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWatchedTablesAreLaidOutAgainAfterARelist(t *testing.T) {
	tables := &watchedTables{}
	sink, row := watchedRows(tables, "pod", 2)
	frame := tables.screenOptions().Frame
	if got := frame(80, 24); len(got) != 3 {
		t.Fatalf("drew %q", got)
	}
	sink.Listing()
	sink.Item(row(1, "1", "old"))
	sink.Listed("2")
	if got := frame(80, 24); len(got) != 2 || !strings.Contains(got[1], "pod-001") {
		t.Errorf("drew %q", got)
	}
}
