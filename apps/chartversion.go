package apps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/yamltext"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
)

// Flux adds a suffix to the versions of some charts. Charts put their version into the labels of their pods,
// which would all restart if a release that Flux has deployed were to lose it.

// withDigest adds the digest of the chart's artifact to its version.
func withDigest(c *chart.Chart, revision string) (*chart.Chart, error) {
	version, _, _ := strings.Cut(c.Version(), "+")
	return withVersion(c, fmt.Sprintf("%s+%.12s", version, revision[strings.LastIndex(revision, ":")+1:]))
}

func withVersion(c *chart.Chart, version string) (*chart.Chart, error) {
	var fields map[string]any
	text, err := c.File("Chart.yaml")
	if err := cmp.Or(err, yaml.Unmarshal(text, &fields)); err != nil {
		return nil, err
	}
	fields["version"], fields["appVersion"] = version, c.AppVersion()
	if text, err = yamltext.Marshal(fields); err != nil {
		return nil, err
	}
	return c.WithFile("Chart.yaml", text)
}

// withDeployedSuffix is for a suffix that only Flux can work out: the commit that it last saw, or the generation of
// its HelmChart. The release keeps the one that it has for as long as the rest of the version stays the same.
func (x *expanding) withDeployedSuffix(ctx context.Context, c *chart.Chart) (*chart.Chart, error) {
	if x.preview() {
		return c, nil
	}
	versions, err := x.deployedVersions(ctx)
	own, _, _ := strings.Cut(c.Version(), "+")
	for _, version := range slices.Backward(versions) {
		if base, _, has := strings.Cut(version, "+"); has && strings.TrimPrefix(base, "v") == strings.TrimPrefix(own, "v") {
			return withVersion(c, version)
		}
	}
	return c, err
}

// deployedVersions returns the chart's versions in the set's history or else in Helm's, oldest first.
func (x *expanding) deployedVersions(ctx context.Context) (versions []string, err error) {
	c, err := x.client(x.Application.Account)
	if err != nil {
		return nil, err
	}
	switch set, err := apply.ReadSet(ctx, c, x.app.Namespace, x.app.Set); {
	case err != nil && !errors.Is(err, apply.ErrNoSet):
		return nil, err
	case err == nil && set.Newest != nil:
		for _, revision := range append(set.Revisions, *set.Newest) {
			versions = append(versions, revision.Source.Version)
		}
		return versions, nil
	case !x.env.TakeOver:
		return nil, nil
	}
	return release.HelmVersions(ctx, c, x.app.Release.StorageNamespace, x.app.Release.Name)
}
