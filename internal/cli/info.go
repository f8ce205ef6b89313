package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/cluster"
)

// infoReport is what -o prints. A fact that is unknown is null, with its reason in Unknown.
type infoReport struct {
	Server    string             `json:"server"`
	Context   string             `json:"context,omitempty"`
	Namespace string             `json:"namespace"`
	Version   *string            `json:"version"`
	User      *cluster.User      `json:"user"`
	Flavour   *cluster.Flavour   `json:"flavour"`
	Local     *bool              `json:"local"`
	Runtimes  *[]cluster.Runtime `json:"runtimes"`
	Registry  **cluster.Registry `json:"registry"`
	Unknown   map[string]string  `json:"unknown,omitempty"`

	rows [][]string
}

func infoCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "info",
		Short: "Show what cluster this is, and who you are on it",
		Long: `Show what cluster this is, and who you are on it.

What you may not read is shown as unknown, with the reason.`,
		Example: "  thole info\n  thole info -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			info, err := cluster.Describe(cmd.Context(), c)
			if err != nil {
				return err
			}
			r := &infoReport{Server: info.Server, Context: c.Context(), Namespace: c.Namespace(), Unknown: map[string]string{}}
			r.rows = [][]string{{"Server:", r.Server}, {"Namespace:", r.Namespace}}
			if r.Context != "" {
				r.rows = append([][]string{{"Context:", r.Context}}, r.rows...)
			}
			r.Version = reportFact(r, "Version", info.Version, func(v string) string { return v })
			r.User = reportFact(r, "User", info.User, func(u cluster.User) string {
				return fmt.Sprintf("%s (%s)", u.Name, strings.Join(u.Groups, ", "))
			})
			r.Flavour = reportFact(r, "Flavour", info.Flavour, func(f cluster.Flavour) string { return string(f) })
			r.Local = reportFact(r, "Local", info.Local, func(local bool) string { return map[bool]string{true: "yes", false: "no"}[local] })
			r.Runtimes = reportFact(r, "Runtimes", info.Runtimes, describeRuntimes)
			r.Registry = reportFact(r, "Registry", info.Registry, describeRegistry)
			return a.show(r, r.rows)
		},
	}
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

func reportFact[T any](r *infoReport, name string, fact cluster.Fact[T], describe func(T) string) *T {
	if fact.Err != nil {
		r.Unknown[strings.ToLower(name)] = fact.Err.Error()
		r.rows = append(r.rows, []string{name + ":", "unknown (" + fact.Err.Error() + ")"})
		return nil
	}
	r.rows = append(r.rows, []string{name + ":", describe(fact.Value)})
	return &fact.Value
}

func describeRuntimes(runtimes []cluster.Runtime) string {
	var names []string
	for _, r := range runtimes {
		names = append(names, strings.TrimSpace(r.Name+" "+r.Version))
	}
	return strings.Join(names, ", ")
}

func describeRegistry(r *cluster.Registry) string {
	if r == nil {
		return "none"
	}
	text := r.Host
	if text == "" {
		text = "not set up"
	}
	for _, part := range [][2]string{{"for the runtime", r.HostFromContainerRuntime}, {"for pods", r.HostFromClusterNetwork}, {"see", r.Help}} {
		if part[1] != "" {
			text += ", " + part[0] + " " + part[1]
		}
	}
	return text
}
