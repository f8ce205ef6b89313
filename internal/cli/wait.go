package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/cli/internal/progress"
	"github.com/thole-dev/thole/internal/cli/internal/screen"
	"github.com/thole-dev/thole/status"
	"github.com/thole-dev/thole/status/cel"
)

// waitQuery is what `wait` was asked for.
type waitQuery struct {
	in                 inputs
	set                string
	all, allNamespaces bool
	timeout            time.Duration
	goal               status.Goal
}

func waitCommand(a *app) *cobra.Command {
	var q waitQuery
	var goals []string
	cmd := &cobra.Command{
		Use:   "wait (KIND/NAME… | KIND -l SELECTOR | -f FILE | -k DIR | --applyset NAME)",
		Short: "Wait until objects are ready, meet a condition or are gone",
		Long: `Wait until objects are ready, meet a condition or are gone, and say why while they are not.

The wait ends early when an object has failed for good, such as a Job that is out
of retries. An object that does not exist yet is waited for.`,
		Example: `  thole wait deploy/web job/migrate
  thole wait --applyset shop --timeout 10m
  thole wait pods -l app=web --for=condition=Ready
  thole wait svc/web --for='jsonpath={.status.loadBalancer.ingress}'
  thole wait -f deploy --for=delete`,
		ValidArgsFunction: completeKindArgs(a),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(goals) != 1 {
				return usagef("give --for once")
			}
			if q.goal, err = status.ParseGoal(goals[0]); err != nil {
				return usagef("--for: %w", err)
			}
			if err := q.check(args); err != nil {
				return err
			}
			c, targets, err := q.targets(cmd.Context(), a, args)
			if err != nil {
				return err
			}
			if len(targets) == 0 && q.goal != status.Deleted() {
				return errors.New("no objects match, so there is nothing to wait for")
			}
			return q.wait(cmd.Context(), a, c, targets)
		},
	}
	q.in.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&goals, "for", []string{"ready"}, "The `goal`: ready, create, delete, condition=TYPE[=STATUS] or jsonpath={PATH}[=VALUE]")
	flags.StringVar(&q.set, "applyset", "", "Wait for the members of the set of this `name`")
	flags.BoolVar(&q.all, "all", false, "Wait for all objects of the kind")
	flags.BoolVarP(&q.allNamespaces, "all-namespaces", "A", false, "With -l or --all, look in all namespaces")
	flags.DurationVar(&q.timeout, "timeout", 5*time.Minute, "Give up after this long; 0 checks once")
	a.addOutputFlag(cmd, "json", "yaml")
	_ = cmd.RegisterFlagCompletionFunc("for", cobra.FixedCompletions([]string{"ready", "create", "delete", "condition=", "jsonpath="}, cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveNoSpace))
	return cmd
}

func (q *waitQuery) check(args []string) error {
	switch _, err := labels.Parse(q.in.selector); {
	case !exactlyOne(len(args) > 0, q.in.given(), q.set != ""):
		return usagef("say what to wait for in one way: KIND/NAME, -f or -k, or --applyset")
	case len(args) == 0 && (q.all || q.allNamespaces):
		return usagef("--all and -A go with a kind, as in 'pods --all'")
	case q.timeout < 0:
		return usagef("--timeout must not be negative")
	case err != nil:
		return usagef("-l: %w", err)
	}
	return nil
}

func (q *waitQuery) targets(ctx context.Context, a *app, args []string) (*thole.Client, []status.Target, error) {
	var targets []status.Target
	if q.in.given() {
		objects, err := q.in.loadWithin(ctx, a, &q.timeout)
		if err != nil {
			return nil, nil, err
		}
		for _, obj := range objects {
			if obj.GetName() == "" {
				return nil, nil, fmt.Errorf("%s: an object without a name cannot be waited for", obj.Source)
			}
			if own := obj.GetNamespace(); a.namespaceGiven() && own != "" && own != a.config.Namespace {
				return nil, nil, fmt.Errorf("%s: %s is in namespace %q, but -n says %q", obj.Source, status.TargetOf(obj.Unstructured), own, a.config.Namespace)
			}
			targets = append(targets, status.TargetOf(obj.Unstructured))
		}
	}
	c, err := a.client(ctx)
	switch {
	case err != nil:
	case q.set != "":
		targets, err = q.setTargets(ctx, c)
	case len(args) > 0:
		targets, err = q.namedTargets(ctx, c, args)
	}
	return c, targets, err
}

func (q *waitQuery) setTargets(ctx context.Context, c *thole.Client) ([]status.Target, error) {
	set, err := apply.ReadSet(ctx, c, c.Namespace(), q.set)
	if errors.Is(err, apply.ErrNoSet) && q.goal == status.Deleted() {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	members, err := membersOf(ctx, c, set)
	selector, _ := labels.Parse(q.in.selector)
	var targets []status.Target
	for _, m := range members {
		if selector.Matches(labels.Set(m.GetLabels())) {
			targets = append(targets, status.TargetOf(m))
		}
	}
	// A Job that has deleted itself is no member any more, but may have failed.
	for _, job := range set.UnfinishedJobs {
		listed := slices.ContainsFunc(targets, func(t status.Target) bool { return t.UID == job.UID })
		if !listed && selector.Empty() && q.goal == (status.Goal{}) {
			targets = append(targets, job)
		}
	}
	return targets, err
}

func (q *waitQuery) namedTargets(ctx context.Context, c *thole.Client, args []string) ([]status.Target, error) {
	named, err := resolveKindArgs(ctx, c, args)
	if err != nil {
		return nil, err
	}
	var targets []status.Target
	for _, arg := range named {
		gvk, selecting := arg.kind.GroupVersionKind(), q.all || q.in.selector != ""
		switch {
		case arg.name != "" && (selecting || q.allNamespaces):
			return nil, usagef("give either names, or -l, --all and -A")
		case arg.name != "":
			targets = append(targets, status.Target{Kind: gvk, Name: arg.name})
			continue
		case !selecting:
			return nil, usagef("say which %s to wait for: by name, with -l, or --all", arg.kind.Plural)
		}
		r := thole.ForGVK[metav1.PartialObjectMetadata](c, gvk)
		if q.allNamespaces {
			r = r.AllNamespaces()
		}
		for obj, err := range r.All(ctx, thole.Labels(q.in.selector)) {
			if err != nil {
				return nil, err
			}
			// One that is on its way out can meet no other goal.
			if obj.DeletionTimestamp == nil || q.goal == status.Deleted() {
				targets = append(targets, status.Target{Kind: gvk, Namespace: obj.Namespace, Name: obj.Name, UID: obj.UID})
			}
		}
	}
	return targets, nil
}

// outcome is the word for an object that has met the goal.
func (q *waitQuery) outcome() string {
	switch q.goal.String() {
	case "ready":
		return "ready"
	case "delete":
		return "deleted"
	case "create":
		return "exists"
	}
	return "condition met"
}

func (q *waitQuery) wait(ctx context.Context, a *app, c *thole.Client, targets []status.Target) error {
	ctx, cancel := context.WithTimeout(ctx, q.timeout)
	defer cancel()
	display := a.startProgress("Waiting", len(targets))
	defer display.Stop()
	results, err := status.Wait(ctx, c, targets, status.WaitOptions{For: q.goal, Rule: cel.Annotations, Progress: func(_ int, r status.Result) {
		event := progress.Event{Namespace: r.Target.Namespace, Object: r.Target.String(), Phase: progress.Waiting, Reason: r.Why(), Log: r.Log}
		if r.Met {
			event.Phase, event.Action = progress.Done, q.outcome()
		} else if r.State == status.Failed && q.goal == (status.Goal{}) {
			event.Phase = progress.Failed
		}
		display.Update(event)
	}})
	display.Stop()
	if a.output != "" {
		a.document = waitReport(results)
		return err
	}
	return q.print(a, results, err)
}

func (q *waitQuery) print(a *app, results []status.Result, waitErr error) error {
	namespaces := map[string]bool{"": true}
	for _, r := range results {
		namespaces[r.Target.Namespace] = true
	}
	name := func(r status.Result) string {
		if len(namespaces) > 2 && r.Target.Namespace != "" {
			return r.Target.String() + " in " + r.Target.Namespace
		}
		return r.Target.String()
	}
	var unmet []status.Result
	for _, r := range results {
		if !r.Met {
			unmet = append(unmet, r)
		} else {
			a.println(name(r) + " " + q.outcome())
		}
	}
	if waitErr == nil {
		return nil
	}
	// What keeps every object from being read is said once.
	if first := unmet[0]; first.State == status.Unknown && len(unmet) > 1 && !slices.ContainsFunc(unmet, func(r status.Result) bool { return r.Status != first.Status }) {
		return waitErr
	}
	const listed = 30
	quiet := func(r status.Result) int {
		switch {
		case r.State == status.Failed:
			return 0
		case r.Cause != "" || r.State == status.Unknown:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(unmet, func(x, y status.Result) int { return quiet(x) - quiet(y) })
	for i, r := range unmet {
		if i == listed {
			a.notef("and %d more; -o json lists them all", len(unmet)-i)
			break
		}
		a.notef("%s %s: %s", name(r), r.State, screen.Line(r.Why()))
		for _, line := range r.Log {
			a.notef("  | %s", screen.Line(line))
		}
	}
	count := fmt.Sprintf("%d of %d did not meet the goal %q", len(unmet), len(results), q.goal)
	switch {
	case errors.Is(waitErr, context.DeadlineExceeded):
		return fmt.Errorf("timed out after %s: %s", q.timeout, count)
	case errors.Is(waitErr, context.Canceled):
		return errors.New("interrupted: " + count)
	}
	return errors.New(count)
}

type waitedObject struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	Met        bool   `json:"met"`
	status.Status
	Cause string   `json:"cause,omitempty"`
	Log   []string `json:"log,omitempty"`
}

func waitReport(results []status.Result) map[string][]waitedObject {
	objects := make([]waitedObject, len(results))
	for i, r := range results {
		t := r.Target
		objects[i] = waitedObject{t.Kind.GroupVersion().String(), t.Kind.Kind, t.Namespace, t.Name, r.Met, r.Status, r.Cause, r.Log}
	}
	return map[string][]waitedObject{"objects": objects}
}
