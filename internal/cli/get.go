package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// getQuery is what `get` was asked for.
type getQuery struct {
	targets        []kindArg
	allNamespaces  bool
	labels, fields string

	wide, noHeaders, showLabels, showManagedFields, ignoreNotFound bool
}

func getCommand(a *app) *cobra.Command {
	var q getQuery
	var watch bool
	cmd := &cobra.Command{
		Use:   "get KIND[,KIND…] [NAME…] | KIND/NAME…",
		Short: "Show objects, once or as they change",
		Example: `  thole get pods
  thole get deploy,svc -A -l tier=web
  thole get deploy/web -o yaml
  thole get all -w`,
		ValidArgsFunction: completeKindArgs(a),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usagef("say what to get, such as 'pods'; 'thole kinds' lists the kinds")
			}
			if _, err := conn.ParseOptions(q.options(), conn.Selectors); err != nil {
				return usagef("%w", err)
			}
			ctx := cmd.Context()
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			if q.targets, err = resolveKindArgs(ctx, c, args); err != nil {
				return err
			}
			q.wide = a.output == "wide"
			switch named := q.targets[0].name != ""; {
			case named && (q.labels != "" || q.fields != ""):
				return usagef("give either names or a selector")
			case named && q.allNamespaces && q.namespaced():
				return usagef("an object is got by name from one namespace; use -n, or -A with --field-selector metadata.name=NAME")
			case watch:
				return watchObjects(ctx, a, c, q)
			case a.output == "" || q.wide:
				return getTables(ctx, a, c, q)
			default:
				return getObjects(ctx, a, c, q)
			}
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&q.allNamespaces, "all-namespaces", "A", false, "Look in all namespaces")
	flags.StringVarP(&q.labels, "selector", "l", "", "Label selector, such as tier=web")
	flags.StringVar(&q.fields, "field-selector", "", "Field selector, such as status.phase=Running")
	flags.BoolVarP(&watch, "watch", "w", false, "Keep showing changes: a live table on a terminal, JSON lines in a pipe")
	flags.BoolVar(&q.noHeaders, "no-headers", false, "Leave out the table's headings")
	flags.BoolVar(&q.showLabels, "show-labels", false, "Add a column of labels")
	flags.BoolVar(&q.showManagedFields, "show-managed-fields", false, "Keep managedFields in JSON and YAML")
	flags.BoolVar(&q.ignoreNotFound, "ignore-not-found", false, "Succeed when a named object is absent")
	a.addOutputFlag(cmd, "json", "yaml", "name", "wide")
	return cmd
}

func (q getQuery) options() []thole.Option {
	return []thole.Option{thole.Labels(q.labels), thole.Fields(q.fields)}
}

func (q getQuery) namespaced() bool {
	return slices.ContainsFunc(q.targets, func(t kindArg) bool { return t.kind.Namespaced })
}

func (q getQuery) resource(c *thole.Client, kind thole.Kind) thole.Resource[unstructured.Unstructured] {
	r := thole.ForGVK[unstructured.Unstructured](c, kind.GroupVersionKind())
	if q.allNamespaces {
		return r.AllNamespaces()
	}
	return r
}

// each reads every target, so that one failure does not hide the others' results.
func (q getQuery) each(ctx context.Context, read func(kindArg) error) error {
	var errs []error
	for _, target := range q.targets {
		err := read(target)
		if apierrors.IsNotFound(err) && (q.ignoreNotFound || target.byCategory) {
			continue
		}
		errs = append(errs, err)
		if ctx.Err() != nil || errors.Is(err, thole.ErrUnreachable) || errors.Is(err, thole.ErrUnauthorized) {
			break
		}
	}
	return errors.Join(errs...)
}

func getObjects(ctx context.Context, a *app, c *thole.Client, q getQuery) error {
	items := []map[string]any{}
	failed := q.each(ctx, func(target kindArg) error {
		r := q.resource(c, target.kind)
		if a.output == "name" {
			found, err := fetch(ctx, r.Metadata(), target.name, q.options()...)
			for _, object := range found {
				a.println(kindSlash(target.kind, object.Name))
			}
			return err
		}
		found, err := fetch(ctx, r, target.name, q.options()...)
		for _, object := range found {
			if !q.showManagedFields {
				object.SetManagedFields(nil)
			}
			items = append(items, object.Object)
		}
		return err
	})
	single := len(q.targets) == 1 && q.targets[0].name != ""
	switch {
	case a.output == "name" || len(items) == 0 && (single || failed != nil):
	case single:
		a.document = items[0]
	default:
		a.document = map[string]any{"apiVersion": "v1", "kind": "List", "metadata": map[string]string{"resourceVersion": ""}, "items": items}
	}
	return failed
}

// fetch gets the object of that name, or without a name lists them all.
func fetch[T any](ctx context.Context, r thole.Resource[T], name string, options ...thole.Option) ([]*T, error) {
	if name != "" {
		object, err := r.Get(ctx, name)
		if err != nil {
			return nil, err
		}
		return []*T{object}, nil
	}
	list, err := r.List(ctx, options...)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
