package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/watcher"
)

// watchedTables holds the server's rows for every watched kind.
type watchedTables struct {
	q getQuery
	// logging keeps each change until it is printed, for output that cannot be redrawn.
	logging bool

	mu       sync.Mutex
	sections []*watchedSection
	changes  int
	loading  int
}

type watchedSection struct {
	kind    thole.Kind
	columns []metav1.TableColumnDefinition
	rows    map[string]*watchedRow
	log     [][]string // the changes that are still to be printed
	widths  []int      // of the columns printed so far
}

type watchedRow struct {
	key, uid, version string
	cells             []string
	created           time.Time
	changed           int // when, in changes since loading; 0 is never
}

func watchTables(ctx context.Context, a *app, c *thole.Client, q getQuery) error {
	tables := &watchedTables{q: q, logging: !a.terminal(a.out)}
	sections := map[string]*watchedSection{}
	for _, target := range q.targets {
		if name := target.kind.String(); sections[name] == nil {
			sections[name] = &watchedSection{kind: target.kind, rows: map[string]*watchedRow{}}
			tables.sections = append(tables.sections, sections[name])
		}
		tables.loading += len(conn.Handle(q.resource(c, target.kind)).Namespaces(target.kind))
	}
	defer a.startScreen(a.out, tables.screenOptions()).Stop()
	return q.watchEach(ctx, a, func(target kindArg) error {
		options, err := conn.ParseOptions(q.optionsFor(target), conn.Selectors)
		if err != nil {
			return err
		}
		h := conn.Handle(q.resource(c, target.kind))
		namespaces := h.Namespaces(target.kind)
		errs := make([]error, len(namespaces))
		var streams sync.WaitGroup
		for i, namespace := range namespaces {
			ctx, stop := context.WithCancel(ctx)
			sink := &tableSink{tables: tables, section: sections[target.kind.String()], own: map[string]bool{}, faults: faultNotes{a: a}}
			sink.end = func(err error) {
				if errs[i] = err; len(namespaces) > 1 {
					h.Conn().Skip(target.kind, namespace, err)
				}
				stop()
			}
			w := &watcher.Watcher{Sink: sink, Query: watcher.Query{
				Conn: h.Conn(), Kind: target.kind, Namespace: namespace, Format: codec.AsTable,
				Labels: options.Labels.String(), Fields: options.Fields.String(),
			}}
			streams.Go(func() {
				defer stop()
				w.Run(ctx)
			})
		}
		if streams.Wait(); slices.Contains(errs, nil) {
			return nil
		}
		return errors.Join(errs...)
	})
}

// tableSink brings one stream's rows into its section.
type tableSink struct {
	tables      *watchedTables
	section     *watchedSection
	own, unseen map[string]bool
	loaded      bool
	faults      faultNotes
	judge       watcher.Judge
	end         func(error)
}

func (s *tableSink) Columns(data []byte) {
	var columns []metav1.TableColumnDefinition
	if err := kjson.Unmarshal(data, &columns); err != nil {
		s.faults.note(fmt.Errorf("the columns for %s: %w", s.section.kind.Plural, err))
		return
	}
	s.tables.mu.Lock()
	defer s.tables.mu.Unlock()
	s.section.columns = columns
}

func (s *tableSink) Listing() { s.unseen = maps.Clone(s.own) }

func (s *tableSink) Item(o scan.Object) {
	delete(s.unseen, o.Key())
	s.Changed(o, false)
}

func (s *tableSink) Listed(string) {
	s.tables.mu.Lock()
	defer s.tables.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(s.unseen)) {
		s.remove(key)
	}
	if !s.loaded {
		s.loaded = true
		s.tables.loading--
		s.tables.changes++
	}
}

func (s *tableSink) remove(key string) {
	if row := s.section.rows[key]; row != nil {
		s.record("DELETED", row)
	}
	delete(s.own, key)
	delete(s.section.rows, key)
}

func (s *tableSink) record(event string, row *watchedRow) {
	if s.tables.changes++; s.loaded {
		row.changed = s.tables.changes
	}
	if s.tables.logging {
		s.section.log = append(s.section.log, append([]string{event}, row.cells...))
	}
}

func (s *tableSink) Changed(o scan.Object, gone bool) {
	var served metav1.TableRow
	var meta metav1.PartialObjectMetadata
	if err := kjson.Unmarshal(o.Data, &served); err != nil {
		s.faults.note(fmt.Errorf("the row for %s: %w", kindSlash(s.section.kind, o.Name), err))
		return
	}
	_ = kjson.Unmarshal(served.Object.Raw, &meta) // Without it the age stays as it was served.

	s.tables.mu.Lock()
	defer s.tables.mu.Unlock()
	old := s.section.rows[o.Key()]
	if old != nil && (gone || old.uid != o.UID) {
		s.remove(o.Key())
		old = nil
	}
	if gone || old != nil && old.version == o.Version {
		return
	}
	row := &watchedRow{
		key: o.Key(), uid: o.UID, version: o.Version, created: meta.CreationTimestamp.Time,
		cells: s.tables.q.cells(s.section.kind, s.section.columns, served),
	}
	s.own[row.key], s.section.rows[row.key] = true, row
	if old == nil {
		s.record("ADDED", row)
	} else {
		s.record("MODIFIED", row)
	}
}

func (s *tableSink) Advanced(string) {}

func (s *tableSink) Watching() {
	if s.judge.Worked(); s.faults.last != "" {
		s.faults.last = ""
		s.faults.a.notef("Watching %s again.", s.section.kind.Plural)
	}
}

func (s *tableSink) Failed(err error) {
	if report, final := s.judge.Verdict(err); !final {
		if report {
			s.faults.note(err)
		}
		return
	}
	// Rows that nobody keeps current must not stay on the screen. A log would call them deleted.
	if s.unseen = nil; !s.tables.logging {
		s.Listing()
	}
	s.Listed("")
	s.end(err)
}
