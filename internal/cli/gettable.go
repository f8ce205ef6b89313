package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/pager"
	"github.com/thole-dev/thole/internal/wire/scan"
)

// acceptTable asks the server for the columns that it gives kubectl.
const acceptTable = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"

func getTables(ctx context.Context, a *app, c *thole.Client, q getQuery) error {
	// Named objects of one kind share a table.
	type section struct {
		kind  thole.Kind
		table metav1.Table
	}
	var sections []*section
	failed := q.each(ctx, func(target kindArg) error {
		if n := len(sections); n == 0 || sections[n-1].kind.GroupKind() != target.kind.GroupKind() {
			sections = append(sections, &section{kind: target.kind})
		}
		return fetchTable(ctx, conn.Handle(q.resource(c, target.kind)), target, q, &sections[len(sections)-1].table)
	})
	sections = slices.DeleteFunc(sections, func(s *section) bool { return len(s.table.Rows) == 0 })
	for i, s := range sections {
		var rows [][]string
		if !q.noHeaders {
			rows = append(rows, q.headings(s.kind, s.table.ColumnDefinitions))
			if i > 0 {
				a.println("")
			}
		}
		for _, row := range s.table.Rows {
			rows = append(rows, q.cells(s.kind, s.table.ColumnDefinitions, row))
		}
		if err := printTable(a.out, rows); err != nil {
			return err
		}
	}
	switch {
	case len(sections) > 0 || failed != nil || q.ignoreNotFound:
	case q.namespaced() && !q.allNamespaces:
		a.notef("Nothing found in namespace %s.", c.Namespace())
	default:
		a.notef("Nothing found.")
	}
	return failed
}

// fetchTable adds a target's rows to a table.
func fetchTable(ctx context.Context, h conn.Handle, target kindArg, q getQuery, table *metav1.Table) error {
	o, err := conn.ParseOptions(q.options(), conn.Selectors)
	if err != nil {
		return err
	}
	_, err = h.EachNamespace(ctx, target.kind, func(namespace string) (int, error) {
		req := conn.Request{Verb: conn.Get, Kind: target.kind, Namespace: namespace, Name: target.name, Query: o.Query(), Accept: acceptTable}
		before := len(table.Rows)
		err := fetchPages(ctx, h.Conn(), req, table)
		return len(table.Rows) - before, err
	})
	return err
}

func fetchPages(ctx context.Context, c *conn.Conn, req conn.Request, table *metav1.Table) error {
	start, size := len(table.Rows), int64(0)
	if req.Name == "" {
		req.Verb, size = conn.List, 500
	}
	return pager.Each(req, size, func(req conn.Request, first bool) (string, error) {
		if first {
			table.Rows = table.Rows[:start]
		}
		reply, err := c.Do(ctx, req)
		if err != nil {
			return "", err
		}
		page, err := decodeTable(reply.Body)
		if err != nil {
			return "", req.Failed(err)
		}
		if len(table.ColumnDefinitions) == 0 {
			table.ColumnDefinitions = page.ColumnDefinitions
		}
		table.Rows = append(table.Rows, page.Rows...)
		return page.Continue, nil
	})
}

// decodeTable reads a table, or makes one of names from the plain object or
// list with which some extension servers answer.
func decodeTable(data []byte) (*metav1.Table, error) {
	var table metav1.Table
	if err := kjson.Unmarshal(data, &table); err != nil || table.Kind == "Table" {
		return &table, err
	}
	if !strings.HasSuffix(table.Kind, "List") {
		data = slices.Concat([]byte(`{"items":[`), data, []byte("]}"))
	}
	list, err := scan.ParseList(data)
	table.ColumnDefinitions = []metav1.TableColumnDefinition{{Name: "Name", Format: "name"}}
	for _, item := range list.Items {
		row := metav1.TableRow{Cells: []any{item.Name}}
		row.Object.Raw = item.Data
		table.Rows = append(table.Rows, row)
	}
	return &table, err
}

func (q getQuery) shows(column metav1.TableColumnDefinition) bool {
	return column.Priority == 0 || q.wide
}

func (q getQuery) headings(kind thole.Kind, columns []metav1.TableColumnDefinition) []string {
	var headings []string
	if q.allNamespaces && kind.Namespaced {
		headings = append(headings, "NAMESPACE")
	}
	for _, column := range columns {
		if q.shows(column) {
			headings = append(headings, strings.ToUpper(column.Name))
		}
	}
	if q.showLabels {
		headings = append(headings, "LABELS")
	}
	return headings
}

func (q getQuery) cells(kind thole.Kind, columns []metav1.TableColumnDefinition, row metav1.TableRow) []string {
	var meta metav1.PartialObjectMetadata
	if q.allNamespaces || q.showLabels {
		_ = json.Unmarshal(row.Object.Raw, &meta) // A row without its object leaves these cells empty.
	}
	severalKinds := slices.ContainsFunc(q.targets, func(t kindArg) bool { return t.byCategory || t.kind.GroupKind() != kind.GroupKind() })
	var cells []string
	if q.allNamespaces && kind.Namespaced {
		cells = append(cells, meta.Namespace)
	}
	for i, column := range columns {
		cell := ""
		if i < len(row.Cells) && row.Cells[i] != nil {
			cell = fmt.Sprint(row.Cells[i])
		}
		if column.Format == "name" && severalKinds {
			cell = kindSlash(kind, cell)
		}
		if q.shows(column) {
			cells = append(cells, cell)
		}
	}
	if q.showLabels {
		cells = append(cells, labels.FormatLabels(meta.Labels))
	}
	return cells
}
