package apps

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

func (s *argoSource) kustomize(ctx context.Context, file string) ([]manifest.Object, error) {
	keys := s.ownKeys()
	b := build{fsys: s.got.Files, dir: s.dir, file: file, keys: keys, charts: s.helmCharts(), remotes: s.remoteBases(s.of.Project)}
	if s.Kustomize != nil {
		b.edit = func(k *types.Kustomization) error {
			return cmp.Or(s.editKustomization(k), b.addComponents(k, s.Kustomize.Components, s.Kustomize.IgnoreMissingComponents))
		}
	}
	// Argo CD tells charts of the cluster. Few kustomizations have any, so the cluster is asked only once one has shown up.
	options := cmp.Or(s.Kustomize, &spec.ArgoKustomize{})
	b.charts.Cluster = sync.OnceValues(func() (chart.Cluster, error) {
		cluster, err := s.cluster(ctx)
		if cluster.KubeVersion = cmp.Or(options.KubeVersion, cluster.KubeVersion); len(options.APIVersions) > 0 {
			cluster.APIVersions = options.APIVersions
		}
		return cluster, err
	})
	objects, err := manifest.Loader{Decrypter: keys}.Load(ctx, b)
	return objects, s.settle(keys, err)
}

// editKustomization does what Argo CD does with "kustomize edit".
//
//nolint:staticcheck // That command still writes commonLabels.
func (s *argoSource) editKustomization(k *types.Kustomization) error {
	options := s.Kustomize
	k.NamePrefix, k.NameSuffix, k.Namespace = cmp.Or(options.NamePrefix, k.NamePrefix), cmp.Or(options.NameSuffix, k.NameSuffix), cmp.Or(options.Namespace, k.Namespace)
	k.Patches = append(k.Patches, options.Patches...)
	for _, text := range options.Images {
		k.Images = withImage(k.Images, s.expand(text))
	}
	for _, replica := range options.Replicas {
		count, err := strconv.ParseInt(replica.Count.String(), 10, 32)
		if err != nil {
			return fmt.Errorf("%s.kustomize.replicas: the count of %s must be a whole number", s.at, replica.Name)
		}
		k.Replicas = append(slices.DeleteFunc(k.Replicas, func(other types.Replica) bool { return other.Name == replica.Name }), types.Replica{Name: replica.Name, Count: count})
	}
	labels := &k.CommonLabels
	if options.LabelWithoutSelector && len(options.CommonLabels) > 0 {
		i := slices.IndexFunc(k.Labels, func(l types.Label) bool {
			return !l.IncludeSelectors && l.IncludeTemplates == options.LabelIncludeTemplates
		})
		if i < 0 {
			i, k.Labels = len(k.Labels), append(k.Labels, types.Label{IncludeTemplates: options.LabelIncludeTemplates})
		}
		labels = &k.Labels[i].Pairs
	}
	return cmp.Or(s.addPairs("commonLabels", labels, options.CommonLabels, options.ForceCommonLabels, true),
		s.addPairs("commonAnnotations", &k.CommonAnnotations, options.CommonAnnotations, options.ForceCommonAnnotations, options.CommonAnnotationsEnvsubst))
}

func (s *argoSource) addPairs(field string, to *map[string]string, pairs map[string]string, force, withVariables bool) error {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if _, taken := (*to)[key]; taken && !force {
			return fmt.Errorf("%s.kustomize.%s: the kustomization sets %s already, and force%s is not set", s.at, field, key, strings.ToUpper(field[:1])+field[1:])
		}
		if *to == nil {
			*to = map[string]string{}
		}
		if (*to)[key] = pairs[key]; withVariables {
			(*to)[key] = s.expand(pairs[key])
		}
	}
	return nil
}

// withImage sets an image that is written as [NAME=]IMAGE[:TAG][@DIGEST]. A * keeps that part of the kustomization's own entry.
func withImage(images []types.Image, text string) []types.Image {
	var image types.Image
	name, rest, renamed := strings.Cut(text, "=")
	if !renamed {
		rest = text
	}
	rest, image.Digest, _ = strings.Cut(rest, "@")
	if i := strings.LastIndex(rest, ":"); i > strings.LastIndex(rest, "/") {
		rest, image.NewTag = rest[:i], rest[i+1:]
	}
	if image.Name = rest; renamed {
		image.Name, image.NewName = name, rest
	}
	i := slices.IndexFunc(images, func(other types.Image) bool { return other.Name == image.Name })
	if i < 0 {
		i, images = len(images), append(images, types.Image{})
	}
	for _, part := range [][2]*string{{&image.NewName, &images[i].NewName}, {&image.NewTag, &images[i].NewTag}, {&image.Digest, &images[i].Digest}} {
		if *part[0] == "*" {
			*part[0] = *part[1]
		}
	}
	images[i] = image
	return images
}
