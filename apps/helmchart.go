package apps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"helm.sh/helm/v4/pkg/strvals"

	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/yamltext"
	"github.com/thole-dev/thole/manifest/chart"
)

// releaseChart finds the chart that a HelmRelease names.
func (x *expanding) releaseChart(ctx context.Context, r *spec.HelmRelease) (*chart.Chart, error) {
	if r.Chart != nil {
		return x.helmChart(ctx, &r.Chart.Spec, x.app.Namespace)
	}
	id := referenced(*r.ChartRef, x.app.Namespace)
	if id.Kind == kindArtifact {
		fsys, err := x.sourceFiles(ctx, id)
		if err != nil {
			return nil, err
		}
		return x.localChart(ctx, fsys, chartFolder(fsys))
	}
	d, err := x.declaration(ctx, id)
	if err != nil {
		return nil, err
	}
	if id.Kind == kindHelmChart {
		var template spec.HelmChart
		if err := decodeDeclared(d, &template); err != nil {
			return nil, err
		}
		x.Suspended = x.Suspended || template.Suspend
		return x.helmChart(ctx, &template, d.Namespace)
	}
	artifact, oci, err := x.ociArtifact(ctx, d, RemoteChart)
	if err != nil {
		return nil, err
	}
	c, err := x.chartOf(ctx, artifact, Remote{URL: oci.URL, Chart: path.Base(oci.URL), Semver: cmp.Or(oci.Ref.Semver, oci.Ref.Tag)})
	switch {
	case err != nil || x.preview():
		return c, err
	case artifact.Chart == nil: // A folder has no digest.
		return x.withDeployedSuffix(ctx, c)
	}
	return withDigest(c, artifact.Revision)
}

func (x *expanding) helmChart(ctx context.Context, template *spec.HelmChart, namespace string) (c *chart.Chart, err error) {
	source := referenced(template.SourceRef, namespace)
	// The paths of values files begin at the root of a repository, or else of the chart.
	read := func(name string) ([]byte, error) { return c.File(name) }
	if source.Kind == kindHelmRepo {
		c, err = x.repositoryChart(ctx, source, template)
	} else {
		var fsys fs.FS
		var dir string
		if fsys, err = x.sourceFiles(ctx, source); err == nil {
			dir, err = files.Join(".", template.Chart)
		}
		if err == nil {
			c, err = x.localChart(ctx, fsys, dir)
		}
		read = func(name string) ([]byte, error) { return files.Read(fsys, name) }
	}
	if err == nil && (len(template.ValuesFiles) > 0 || template.ReconcileStrategy == "Revision" && source.Kind != kindHelmRepo) {
		c, err = x.withDeployedSuffix(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	var defaults map[string]any
	for _, name := range template.ValuesFiles {
		values, err := x.readValues(ctx, ".", name, read)
		if err != nil && (!template.IgnoreMissingValuesFiles || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fmt.Errorf("valuesFiles: %w", err)
		}
		defaults = spec.Merge(defaults, values)
	}
	if len(defaults) == 0 {
		return c, nil
	}
	// They take the place of the chart's own values.
	text, err := yamltext.Marshal(defaults)
	if err != nil {
		return nil, err
	}
	return c.WithFile("values.yaml", text)
}

func (x *expanding) repositoryChart(ctx context.Context, id ID, template *spec.HelmChart) (*chart.Chart, error) {
	d, err := x.declaration(ctx, id)
	if err != nil {
		return nil, err
	}
	var repository spec.HelmRepository
	fault := decodeDeclared(d, &repository)
	x.Suspended = x.Suspended || repository.Suspend
	remote := Remote{
		Kind: RemoteChart, URL: repository.URL, Chart: template.Chart, Semver: template.Version,
		Insecure: repository.Insecure, PassCredentials: repository.PassCredentials,
	}
	artifact, err := x.fluxArtifact(ctx, d, remote, remote, fault, func(r *Remote) error {
		return cmp.Or(d.fault(repository.CheckFetch(spec.Network{})), x.addCredentials(ctx, d, r, repository.SecretRef, repository.CertSecretRef))
	})
	if err != nil {
		return nil, err
	}
	return x.chartOf(ctx, artifact, remote)
}

// readValues reads a file of values, which may be encrypted, by its path from a folder.
func (x *expanding) readValues(ctx context.Context, dir, name string, read func(string) ([]byte, error)) (map[string]any, error) {
	name, err := files.Join(dir, name)
	if err != nil {
		return nil, err
	}
	text, err := read(name)
	if err != nil {
		return nil, err
	}
	keys := x.ownKeys()
	text, values, err := keys.DecryptFile(ctx, name, text)
	if err := x.settle(keys, err); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	x.secrets.add(values...)
	return chart.ParseValues(name, text)
}

// releaseValues merges valuesFrom in order, and then values. As in Flux, a single value with a targetPath is set on top of those too,
// so that it can go into one of their lists.
func (x *expanding) releaseValues(ctx context.Context, r *spec.HelmRelease) (merged map[string]any, err error) {
	own, err := chart.ParseValues("spec.values", r.Values)
	if err != nil {
		return nil, err
	}
	for i, from := range r.ValuesFrom {
		id, key := ID{from.Kind, x.app.Namespace, from.Name}, cmp.Or(from.ValuesKey, "values.yaml")
		data, err := x.data(ctx, id, x.Application.Account)
		text, found := data[key]
		switch {
		case from.Optional && (err == nil && !found || isAbsent(err)):
			continue
		case err != nil:
			return nil, fmt.Errorf("spec.valuesFrom[%d]: %w", i, err)
		case !found:
			return nil, fmt.Errorf("spec.valuesFrom[%d]: %s has no key %s", i, id, key)
		}
		var values map[string]any
		if from.TargetPath == "" {
			values, err = chart.ParseValues(id.String()+", key "+key, text)
			merged = spec.Merge(merged, values)
		} else {
			values, merged = map[string]any{}, spec.Merge(merged, own)
			if setValue(values, from, string(text)) != nil || setValue(merged, from, string(text)) != nil {
				err = fmt.Errorf("the value of %s, key %s, cannot be set at %s; literal: true takes it as it is", id, key, from.TargetPath)
			}
			own = shapedLike(own, merged)
		}
		if err != nil {
			return nil, fmt.Errorf("spec.valuesFrom[%d]: %w", i, err)
		}
		if from.Kind == kindSecret || x.secrets.has(string(text)) {
			var texts []string
			decrypted.Walk(values, nil, func(_ []string, value any) { texts = append(texts, fmt.Sprint(value)) })
			x.secrets.add(texts...)
		}
	}
	return spec.Merge(merged, own), nil
}

// shapedLike returns those of the values that the shape has keys for.
func shapedLike(shape, values map[string]any) map[string]any {
	kept := make(map[string]any, len(shape))
	for key, item := range shape {
		innerShape, isMap := item.(map[string]any)
		if inner, both := values[key].(map[string]any); isMap && both {
			kept[key] = shapedLike(innerShape, inner)
		} else {
			kept[key] = values[key]
		}
	}
	return kept
}

// setValue reads the text as Helm's --set does, unless it is in quotes or marked as literal.
func setValue(values map[string]any, from spec.ValuesReference, text string) error {
	switch {
	case from.Literal:
		return strvals.ParseIntoString(from.TargetPath+"="+strings.NewReplacer(`\`, `\\`, `,`, `\,`, `{`, `\{`).Replace(text), values)
	case text != "" && strings.ContainsRune(`'"`, rune(text[0])) && text[0] == text[len(text)-1]:
		return strvals.ParseIntoString(from.TargetPath+"="+strings.Trim(text, `'"`), values)
	}
	return strvals.ParseInto(from.TargetPath+"="+text, values)
}
