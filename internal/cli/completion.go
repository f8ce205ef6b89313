package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/thole-dev/thole"
)

// completionTimeout keeps a dead cluster from freezing the shell.
const completionTimeout = 5 * time.Second

// completeKindArgs completes KIND[,KIND…] [NAME…] and KIND/NAME….
func completeKindArgs(a *app) cobra.CompletionFunc {
	return completeFromCluster(a, func(ctx context.Context, c *thole.Client, args []string, typed string) []string {
		if kind, _, ok := strings.Cut(typed, "/"); ok {
			return objectNames(ctx, c, kind, kind+"/")
		}
		if len(args) > 0 && !strings.Contains(args[0], "/") {
			return objectNames(ctx, c, args[0], "")
		}
		return kindNames(ctx, c, typed[:strings.LastIndex(typed, ",")+1])
	})
}

// completeNamesOf completes KIND/NAME, or the bare name of an object of that kind.
func completeNamesOf(a *app, kind string) cobra.CompletionFunc {
	return completeFromCluster(a, func(ctx context.Context, c *thole.Client, _ []string, typed string) []string {
		if other, _, ok := strings.Cut(typed, "/"); ok {
			return objectNames(ctx, c, other, other+"/")
		}
		return objectNames(ctx, c, kind, "")
	})
}

func completeFromCluster(a *app, candidates func(ctx context.Context, c *thole.Client, args []string, typed string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		c, err := a.client(ctx)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return slices.DeleteFunc(candidates(ctx, c, args, typed), func(word string) bool {
			return !strings.HasPrefix(word, typed) || slices.Contains(args, word)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func kindNames(ctx context.Context, c *thole.Client, prefix string) []string {
	kinds, _ := c.PreferredKinds(ctx)
	var names []string
	for _, k := range kinds {
		name := prefix + k.Plural
		if slices.Contains(names, name) {
			name += "." + k.Group
		}
		if k.Supports("list") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func objectNames(ctx context.Context, c *thole.Client, kind, prefix string) []string {
	var names []string
	for object, err := range thole.ForKind[metav1.PartialObjectMetadata](c, kind).All(ctx) {
		if err == nil {
			names = append(names, prefix+object.Name)
		}
	}
	return names
}

func completeGlobalFlags(a *app, root *cobra.Command) {
	_ = root.RegisterFlagCompletionFunc("namespace", completeNamesOf(a, "namespaces"))
	_ = root.RegisterFlagCompletionFunc("allow-namespace", completeNamesOf(a, "namespaces"))
	_ = root.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		rules.ExplicitPath, rules.MigrationRules = a.config.Kubeconfig, nil
		config, err := rules.Load()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
}
