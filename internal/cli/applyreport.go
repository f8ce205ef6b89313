package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/cli/internal/progress"
	"github.com/thole-dev/thole/internal/cli/internal/screen"
	"github.com/thole-dev/thole/manifest"
)

// runReport prints a run: a line per object on stdout as it is done, and all else on stderr.
type runReport struct {
	a         *app
	display   progressDisplay
	lines     io.Writer
	namespace string
	flags     *runFlags
	dry       bool
	// pending holds the lines of unchanged objects until another event. They come in runs, and one write is much quicker than many.
	pending []byte
}

func (a *app) startReport(title string, total int, namespace string, f *runFlags) *runReport {
	r := &runReport{a: a, display: a.startProgress(title, total), namespace: namespace, flags: f, dry: f.options.DryRun != apply.DryRunNone}
	r.lines = r.display.Writer(a.out)
	return r
}

func (r *runReport) event(e apply.Event) {
	shown := progress.Event{Namespace: e.ID.Namespace, Object: e.ID.KindName(), Action: string(e.Phase), Reason: e.Reason}
	switch e.Phase {
	case apply.PhaseApplying, apply.PhaseDeleting:
		shown.Phase = progress.Running
	case apply.PhaseWaiting:
		if shown.Phase = progress.Waiting; e.Change != nil {
			shown.Log = e.Change.Log
		}
	case apply.PhaseReady:
		shown.Phase = progress.Done
	case apply.PhaseNotReady:
		shown.Phase, shown.Log = progress.Failed, e.Change.Log
	case apply.PhaseDone:
		shown.Phase, shown.Action = progress.Done, string(e.Change.Action)
		if e.Change.Err != nil {
			shown.Phase, shown.Reason = progress.Failed, causeOf(e.Change)
		}
		if r.a.output == "" {
			r.pending = append(r.pending, r.line(e.Change)...)
		}
	}
	if e.Phase != apply.PhaseDone || e.Change.Action != apply.Unchanged {
		r.flush()
	}
	r.display.Update(shown)
}

func (r *runReport) flush() {
	if len(r.pending) > 0 {
		_, _ = r.lines.Write(r.pending) // A closed stdout is reported when the command ends.
		r.pending = r.pending[:0]
	}
}

func (r *runReport) line(c *apply.Change) string {
	text := c.KindName() + " " + string(c.Action)
	if c.Namespace != "" && c.Namespace != r.namespace {
		text += " in " + c.Namespace
	}
	if r.dry {
		text += " (dry run)"
	}
	if c.Note != "" {
		text += ": " + noteOf(c)
	}
	return screen.Safe(text) + "\n"
}

func (r *runReport) end(result *apply.Result, err error) error {
	r.flush()
	r.display.Stop()
	if result == nil {
		return r.flags.advise(err)
	}
	if r.a.output != "" {
		document := runDocumentOf(result, r.dry)
		if err != nil || r.flags.options.Wait && !r.dry {
			document.setReadiness(result)
		}
		r.a.document = document
	}
	r.a.notef("%s", runSummary(result, r.dry))
	if result.RolledBack != nil {
		r.a.notef("the rollback: %s", runSummary(result.RolledBack, r.dry))
	}
	for i := range result.Changes {
		if c := &result.Changes[i]; len(c.Log) > 0 {
			r.a.notef("the last lines of a container of %s:", c.ID)
			for _, line := range c.Log {
				r.a.notef("  | %s", screen.Line(line))
			}
		}
	}
	return r.flags.advise(err)
}

func runSummary(result *apply.Result, dry bool) string {
	var parts []string
	for _, action := range []apply.Action{
		apply.Created, apply.Updated, apply.Recreated, apply.Ran, apply.Unchanged, apply.Pruned, apply.Deleted,
		apply.Absent, apply.Kept, apply.Ignored, apply.Skipped, apply.Failed,
	} {
		if n := result.Count(action); n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, action))
		}
	}
	if len(parts) == 0 {
		return "no objects"
	}
	text, ready := strings.Join(parts, ", "), 0
	for i := range result.Changes {
		if result.Changes[i].Ready && result.Changes[i].Hook == "" {
			ready++
		}
	}
	if ready > 0 {
		text += fmt.Sprintf("; %d ready", ready)
	}
	if dry {
		text += " (dry run)"
	}
	return text
}

// runDocument is the output of -o, for apply, diff and delete.
type runDocument struct {
	DryRun  bool                 `json:"dryRun"`
	Ready   bool                 `json:"ready,omitempty"` // printDocument makes it false for a failure
	Objects []objectDocument     `json:"objects"`
	Counts  map[apply.Action]int `json:"counts"`

	Revision   int          `json:"revision,omitempty"`
	Hold       *apply.Hold  `json:"hold,omitempty"`
	RolledBack *runDocument `json:"rolledBack,omitempty"`
}

type objectDocument struct {
	apply.ID
	APIVersion string           `json:"apiVersion,omitempty"`
	UID        types.UID        `json:"uid,omitempty"`
	Source     manifest.Source  `json:"source,omitzero"`
	Action     apply.Action     `json:"action"`
	Hook       string           `json:"hook,omitempty"`
	Note       string           `json:"note,omitempty"`
	Ready      *bool            `json:"ready,omitempty"`
	Error      string           `json:"error,omitempty"`
	Conflicts  []apply.Conflict `json:"conflicts,omitempty"`
	Log        []string         `json:"log,omitempty"`
	Diff       string           `json:"diff,omitempty"`
	Lines      *lineCounts      `json:"lines,omitempty"`
	Local      bool             `json:"computedLocally,omitempty"`
}

func runDocumentOf(result *apply.Result, dry bool) runDocument {
	doc := runDocument{DryRun: dry, Objects: []objectDocument{}, Counts: map[apply.Action]int{}, Revision: result.Revision, Hold: result.Hold}
	if result.RolledBack != nil {
		doc.RolledBack = new(runDocumentOf(result.RolledBack, dry))
	}
	for i := range result.Changes {
		c := &result.Changes[i]
		object := objectDocument{
			ID: c.ID, APIVersion: c.APIVersion, UID: c.UID, Source: c.Source, Action: c.Action, Hook: c.Hook,
			Note: noteOf(c), Log: c.Log, Diff: c.Diff(), Local: c.Local,
		}
		if c.Err != nil {
			object.Error = causeOf(c)
		}
		if conflict, ok := errors.AsType[*apply.ConflictError](c.Err); ok {
			object.Conflicts = conflict.Conflicts
		}
		doc.Objects = append(doc.Objects, object)
		doc.Counts[c.Action]++
	}
	return doc
}

// setReadiness is for a run that waited or failed. It says of each object of the input whether it was seen ready.
func (d *runDocument) setReadiness(result *apply.Result) {
	d.Ready = true
	for i := range result.Changes {
		switch c := &result.Changes[i]; c.Action {
		case apply.Pruned, apply.Deleted, apply.Absent, apply.Kept, apply.Ignored:
		default:
			if c.Hook == "" {
				d.Objects[i].Ready, d.Ready = &c.Ready, d.Ready && c.Ready
			}
		}
	}
}
