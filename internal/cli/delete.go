package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/manifest"
)

func deleteCommand(a *app) *cobra.Command {
	var f runFlags
	var wait bool
	cmd := &cobra.Command{
		Use:   "delete (-f FILE|FOLDER|URL|- | -k FOLDER | KIND/NAME... | --applyset NAME)",
		Short: "Delete objects, or a whole set",
		Long: `Delete objects, in the reverse of the order of applying, and wait until they are gone.

What is named by file or as KIND/NAME is deleted whatever it holds. --applyset
prunes the set to nothing, so it keeps data as pruning does, and runs its delete
hooks. Deleting what is absent succeeds.`,
		Example: `  thole delete -f deploy
  thole delete deploy/web svc/web
  thole delete --applyset shop`,
		ValidArgsFunction: completeKindArgs(a),
		Annotations:       map[string]string{changesCluster: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if err := f.check(a); err != nil {
				return err
			}
			objects, err := objectsToDelete(ctx, a, &f, args)
			if err != nil {
				return err
			}
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			report := a.startReport("Deleting", len(objects), c.Namespace(), &f)
			defer report.display.Stop()
			o := f.options
			options := apply.DeleteOptions{
				Namespace: o.Namespace, AllowDataLoss: o.AllowDataLoss, FieldManager: o.FieldManager,
				DryRun: o.DryRun == apply.DryRunServer, ClientDryRun: o.DryRun == apply.DryRunClient,
				NoWait: !wait, Timeout: o.Timeout, Concurrency: o.Concurrency, LeaseDuration: o.LeaseDuration, Progress: report.event,
				SkipHooks: o.Hooks == apply.HooksSkip, HookLog: o.HookLog, Status: o.Status,
			}
			if o.Set == "" {
				return report.end(apply.Delete(ctx, c, objects, options))
			}
			result, err := apply.DeleteSet(ctx, c, o.Set, options)
			if errors.Is(err, apply.ErrNoSet) {
				a.notef("warning: %v", err)
				result, err = &apply.Result{}, nil
			}
			return report.end(result, err)
		},
	}
	f.addRunFlags(a, cmd, "Delete the members of this set, and then its record")
	addHooksFlag(cmd, &f.options.Hooks, "Whether a set's delete hooks run: always, or skip", "always", "skip")
	cmd.Flags().BoolVar(&wait, "wait", true, "Wait for each stage to be gone before the next, and for the last")
	cmd.Flags().Bool("ignore-not-found", true, "Accepted for kubectl's sake: deleting what is absent always succeeds")
	return cmd
}

func objectsToDelete(ctx context.Context, a *app, f *runFlags, args []string) ([]manifest.Object, error) {
	switch {
	case !exactlyOne(f.given(), len(args) > 0, f.options.Set != ""):
		return nil, usagef("say what to delete in one way: by -f or -k, as KIND/NAME, or by --applyset NAME")
	case f.given():
		return f.loadWithin(ctx, a, &f.options.Timeout)
	case f.selector != "":
		return nil, usagef("-l picks among the objects of -f and -k, and cannot be used without them")
	case len(args) == 0:
		return nil, nil
	}
	c, err := a.client(ctx)
	if err != nil {
		return nil, err
	}
	named, err := resolveKindArgs(ctx, c, args)
	if err != nil {
		return nil, err
	}
	objects := make([]manifest.Object, len(named))
	for i, arg := range named {
		if arg.name == "" {
			return nil, usagef("name the objects to delete, as in %s", kindSlash(arg.kind, "NAME"))
		}
		objects[i].Unstructured = &unstructured.Unstructured{}
		objects[i].SetGroupVersionKind(arg.kind.GroupVersionKind())
		objects[i].SetName(arg.name)
	}
	return objects, nil
}
