package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/release"
)

// checkChart is check for a source with --chart.
func (s *syncSource) checkChart(cmd *cobra.Command) error {
	switch {
	case len(s.folders) > 0:
		return usagef("--chart excludes -f, which names manifests; a file of values goes in --values")
	case s.git.Path != "":
		return usagef("--chart excludes --path; with --git, --chart is itself the path in the repository")
	case slices.Contains(s.chart.values.Files, "-"):
		return usagef("sync reads its values again and again, so --values must be a file or a URL")
	case s.git.URL == "":
		return checkNoGitFlags(cmd)
	}
	return nil
}

// openChart returns the source for --chart. With git, the paths of the chart and its values are in the repository.
func (s *syncSource) openChart(ctx context.Context, a *app, c *thole.Client, takeOver []string) (gitops.Source, error) {
	f, loader := &s.chart, manifest.Loader{}
	if err := cmp.Or(f.readAccess(), s.resolve.configure(ctx, a, &loader)); err != nil {
		return nil, err
	}
	var git *gitops.Git
	if s.git.URL != "" {
		source, err := s.openGit(c)
		if err != nil {
			return nil, err
		}
		git = &source
	}
	options := f.options
	f.loader.Access.PlainHTTP = s.plainHTTP
	options.Release, options.Decrypter = *f.release, loader.Decrypter
	return &gitops.Chart{
		Client: c, Source: f.source, Loader: f.loader, Values: f.values, Git: git,
		Release: release.Options{
			Render: options, FromHelm: slices.Contains(takeOver, "helm"),
			Process: substituting(ctx, loader), ProcessKey: processKey(s.resolve.variables, ""),
		},
		Prepared: func(r *release.Release) {
			for _, warning := range r.Warnings {
				a.notef("warning: %s", warning)
			}
			f.notes = r.Notes
		},
	}, nil
}
