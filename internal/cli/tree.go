package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/owners"
	"github.com/thole-dev/thole/status"
	"github.com/thole-dev/thole/status/cel"
)

func treeCommand(a *app) *cobra.Command {
	var set string
	cmd := &cobra.Command{
		Use:   "tree (KIND/NAME… | KIND[,KIND…] [NAME…] | --applyset NAME)",
		Short: "Show objects with everything that they own, and each one's readiness",
		Example: `  thole tree deploy/web
  thole tree --applyset shop -o json`,
		ValidArgsFunction: completeKindArgs(a),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (len(args) > 0) == (set != "") {
				return usagef("name either objects, such as deploy/web, or a set with --applyset")
			}
			ctx := cmd.Context()
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			var roots []*unstructured.Unstructured
			if set != "" {
				roots, err = setMembers(ctx, c, set)
			} else {
				roots, err = treeRoots(ctx, c, args)
			}
			if err != nil {
				return err
			}
			nodes, unread, err := owners.Tree(ctx, c, roots)
			if err != nil {
				return err
			}
			if n := len(unread); n > 3 {
				a.notef("warning: dependants may be missing: %s and %d more kinds could not be listed", strings.Join(unread[:2], ", "), n-2)
			} else if n > 0 {
				a.notef("warning: dependants may be missing: %s could not be listed", strings.Join(unread, ", "))
			}
			branches := judged(ctx, c, nodes)
			switch {
			case a.output != "":
				a.document = map[string][]branch{"objects": branches}
				return nil
			case len(branches) == 0:
				a.notef("No objects found.")
				return nil
			}
			return printTable(a.out, treeTable(branches))
		},
	}
	cmd.Flags().StringVar(&set, "applyset", "", "Show the members of the set of this `name`")
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

// treeRoots leaves out of a whole kind what another root owns, which shows beneath that one.
func treeRoots(ctx context.Context, c *thole.Client, args []string) ([]*unstructured.Unstructured, error) {
	named, err := resolveKindArgs(ctx, c, args)
	if err != nil {
		return nil, err
	}
	var roots []*unstructured.Unstructured
	for _, arg := range named {
		found, err := fetch(ctx, thole.ForGVK[unstructured.Unstructured](c, arg.kind.GroupVersionKind()), arg.name)
		if err != nil {
			return nil, err
		}
		roots = append(roots, found...)
	}
	isRoot := map[types.UID]bool{}
	for _, root := range roots {
		isRoot[root.GetUID()] = true
	}
	return slices.DeleteFunc(roots, func(obj *unstructured.Unstructured) bool {
		owner := metav1.GetControllerOfNoCopy(obj)
		return named[0].name == "" && owner != nil && isRoot[owner.UID]
	}), nil
}

// branch is an object of a tree, as it is printed.
type branch struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	status.Status
	Cause string   `json:"cause,omitempty"`
	Owns  []branch `json:"owns,omitempty"`

	label string
}

func judged(ctx context.Context, c *thole.Client, roots []*owners.Node) []branch {
	var objects []*unstructured.Unstructured
	for _, root := range roots {
		for node := range root.All() {
			objects = append(objects, node.Object)
		}
	}
	results := status.ExplainBy(ctx, c, objects, cel.Annotations)
	// The results are in the order in which this visits the nodes: owners first.
	var grow func([]*owners.Node) []branch
	grow = func(nodes []*owners.Node) []branch {
		branches := make([]branch, len(nodes))
		for i, node := range nodes {
			obj, r := node.Object, results[0]
			results = results[1:]
			branches[i] = branch{
				APIVersion: obj.GetAPIVersion(), Kind: obj.GetKind(), Namespace: obj.GetNamespace(), Name: obj.GetName(),
				Status: r.Status, Cause: r.Cause, Owns: grow(node.Owned), label: r.Target.String(),
			}
		}
		return branches
	}
	return grow(roots)
}

func treeTable(roots []branch) [][]string {
	rows := [][]string{{"NAMESPACE", "OBJECT", "STATUS", "REASON"}}
	namespaces := map[string]bool{"": true}
	var add func(b branch, lead, indent string)
	add = func(b branch, lead, indent string) {
		namespaces[b.Namespace] = true
		if len(b.Owns) > 0 && strings.HasPrefix(b.Cause, "pod ") {
			b.Cause = "" // The pod has a row of its own.
		}
		rows = append(rows, []string{b.Namespace, lead + b.label, string(b.State), status.Result{Status: b.Status, Cause: b.Cause}.Why()})
		for i, owned := range b.Owns {
			if i < len(b.Owns)-1 {
				add(owned, indent+"├─ ", indent+"│  ")
			} else {
				add(owned, indent+"└─ ", indent+"   ")
			}
		}
	}
	for _, root := range roots {
		add(root, "", "")
	}
	if len(namespaces) <= 2 {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return withoutEmptyLastColumn(rows)
}
