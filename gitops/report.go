package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/recorder"
)

const (
	reportTimeout = 30 * time.Second
	// maxObjectEvents keeps a commit that breaks everything from flooding the namespace.
	maxObjectEvents = 10
)

// finish makes a round known: in the status, Events, the log and the metrics.
func (t *term) finish(ctx context.Context, round Round) Round {
	if ctx.Err() != nil {
		return round
	}
	round.Application = t.application
	fights := t.ledger.fights(time.Now())
	status, err := t.store(ctx, round, t.status(round, fights))
	if round.Err == nil {
		round.Err = err
	}
	if ctx.Err() != nil {
		return round
	}
	t.logRound(round, status)
	t.reported = status
	t.record(round, status, len(fights))
	if t.opts.Report != nil {
		t.opts.Report(round)
	}
	return round
}

func (t *term) store(ctx context.Context, round Round, status Status) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	var before Status
	news := status
	update := func(set *apply.Set) string {
		stored := StatusOf(set)
		if before, status = stored, news; set.Status == t.hoped && t.hoped != "" {
			before = t.stored
		}
		if status.Revision = cmp.Or(status.Revision, stored.Revision); status.Attempted == status.Revision {
			status.Attempted = ""
		}
		if status.sameAs(stored) {
			return set.Status
		}
		return status.encode()
	}
	set := cmp.Or(round.Result, &apply.Result{}).Set
	if set == nil || round.Result.RolledBack != nil || update(set) != set.Status {
		var err error
		if set, err = apply.UpdateSetStatus(ctx, t.client, t.opts.Namespace, t.opts.Set, update); err != nil {
			return status, fmt.Errorf("store the status: %w", err)
		}
	}
	t.stored, t.hoped = status, ""
	if err := t.raise(ctx, set, events(round, before, status)); err != nil && !errors.Is(err, context.Canceled) {
		t.log.Warn("cannot raise an Event", "error", err.Error())
	}
	return status, nil
}

// events returns those that a round gives rise to. A state that lasts raises none after its first.
func events(round Round, before, after Status) []thole.Event {
	var all []thole.Event
	changes := summary(round.Result)
	if before.Hold != nil && after.Hold == nil {
		all = append(all, thole.Event{Reason: "HoldEnded", Message: "The set follows its source again"})
	}
	switch {
	case after.Paused != "" && after.Error == "":
		if after.Paused != before.Paused {
			all = append(all, thole.Event{Reason: "Paused", Message: "It is not applied: " + after.Paused})
		}
	case after.Hold != nil && (before.Hold == nil || before.Hold.At != after.Hold.At):
		all = append(all, thole.Event{Warning: true, Reason: "Held", Message: fmt.Sprintf("Revision %s is not applied: %s", round.Revision, holdMessage(*after.Hold))})
	case after.Hold != nil && after.Error == holdMessage(*after.Hold):
		if changes != "" {
			all = append(all, thole.Event{Reason: "DriftRepaired", Message: changes})
		}
	case after.Error == "" && (after.Revision != before.Revision || before.Error != "" || before.Paused != ""):
		all = append(all, thole.Event{Reason: "Synced", Message: fmt.Sprintf("Revision %s: %s", after.Revision, cmp.Or(changes, "nothing to change"))})
	case after.Error != "" && (after.Error != before.Error || after.Attempted != before.Attempted):
		message := after.Error
		if after.Attempted != "" {
			message = fmt.Sprintf("Revision %s: %s", after.Attempted, message)
		}
		all = append(all, thole.Event{Warning: true, Reason: "SyncFailed", Message: message})
	case changes != "" && round.Revision == after.Revision:
		all = append(all, thole.Event{Reason: "DriftRepaired", Message: changes})
	}
	for _, object := range after.Objects {
		if len(all) <= maxObjectEvents && !slices.Contains(before.Objects, object) {
			message := strings.TrimPrefix(fmt.Sprintf("%s: %s: %s", object.Source, object.ID, object.Error), ": ")
			all = append(all, thole.Event{Warning: true, Reason: "ObjectFailed", Message: message})
		}
	}
	return all
}

// summary names the first few changes, and is empty if there were none.
func summary(result *apply.Result) string {
	if result == nil {
		return ""
	}
	const named = 8
	var parts []string
	for _, change := range result.Changes {
		if change.Action.Modifies() {
			parts = append(parts, fmt.Sprintf("%s %s", change.Action, change.ID))
		}
	}
	if len(parts) > named {
		parts = append(parts[:named], fmt.Sprintf("and %d more", len(parts)-named))
	}
	return strings.Join(parts, ", ")
}

// raise puts Events on the set's record, since a failed object may not exist. It waits for the server and
// applies no rate limit: a round has few Events, each tells of a change, and the process may end right after.
func (t *term) raise(ctx context.Context, set *apply.Set, events []thole.Event) error {
	for _, event := range events {
		event.Object = corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: set.Namespace, Name: "thole-set-" + set.Name, UID: set.UID}
		if err := recorder.Store(ctx, (*conn.Conn)(t.client), recorder.Event(event)); err != nil {
			return err
		}
	}
	return nil
}

func (t *term) logRound(round Round, status Status) {
	log := t.log
	if round.Revision != "" {
		log = log.With("revision", round.Revision)
	}
	news := !status.sameAs(t.reported)
	changed := logChanges(log, round.Result, news)
	for _, object := range status.Objects {
		if !slices.Contains(t.reported.Objects, object) {
			log.Error("object failed", "object", object.String(), "source", object.Source, "error", object.Error)
		}
	}
	took := round.Duration.Round(time.Millisecond).String()
	switch {
	case round.Err != nil:
		log.Error("sync failed", "error", cmp.Or(status.Error, round.Err.Error()))
	case status.Paused != "":
		log.Info("not applied", "reason", status.Paused)
	case status.Hold != nil && news:
		log.Warn("held after a rollback", "at", status.Hold.At, "from", status.Hold.From, "changed", changed)
	case (round.Repair || status.Hold != nil) && changed > 0:
		log.Info("repaired drift", "changed", changed, "took", took)
	case !round.Repair && (changed > 0 || news):
		log.Info("synced", "changed", changed, "took", took)
	default:
		log.Debug("nothing to do", "took", took)
	}
}

// logChanges returns how many objects were changed. Those that were kept are logged only if that is news.
func logChanges(log *slog.Logger, result *apply.Result, news bool) (changed int) {
	if result == nil {
		return 0
	}
	for _, change := range result.Changes {
		if change.Action.Modifies() {
			changed++
			log.Info(string(change.Action), "object", change.String())
		} else if change.Action == apply.Kept && news {
			log.Warn("kept", "object", change.String(), "reason", change.Note)
		}
	}
	return changed
}
