package workload

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/nested"
)

// releaseImages finds the images in a HelmRelease's values, at any depth, in the spellings that charts use:
//
//	image: repo:tag
//	image: repo            beside tag, and perhaps registry
//	image: {registry, repository or name, tag, digest}
//
// under the key "image" or one that ends in "Image". A tag without a repository names no image.
func releaseImages(release *unstructured.Unstructured) []Container {
	return imagesIn(nested.Map(release.Object, "spec", "values"), "")
}

func imagesIn(value any, path string) []Container {
	var found []Container
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			found = append(found, imagesIn(item, fmt.Sprintf("%s[%d]", path, i))...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			at := strings.TrimPrefix(path+"."+key, ".")
			if image := imageAt(value, key); image != "" {
				found = append(found, Container{Name: at, Image: image, Init: strings.Contains(strings.ToLower(path), "initcontainer")})
			} else {
				found = append(found, imagesIn(value[key], at)...)
			}
		}
	}
	return found
}

func imageAt(parent map[string]any, key string) string {
	if key != "image" && !strings.HasSuffix(key, "Image") {
		return ""
	}
	switch value := parent[key].(type) {
	case string:
		if key != "image" {
			return reference(value, nil)
		}
		return reference(value, parent)
	case map[string]any:
		return reference(scalar(value, "repository", "name", "image"), value)
	}
	return ""
}

// reference completes a repository with the registry, tag and digest that stand beside it.
func reference(repository string, beside map[string]any) string {
	if repository == "" {
		return ""
	}
	image := repository
	if registry := strings.TrimSuffix(scalar(beside, "registry"), "/"); registry != "" && !strings.HasPrefix(image, registry+"/") {
		image = registry + "/" + image
	}
	pinned := strings.ContainsAny(repository[strings.LastIndex(repository, "/")+1:], ":@")
	if tag := scalar(beside, "tag", "imageTag"); tag != "" && !pinned {
		image += ":" + tag
	}
	if digest := scalar(beside, "digest"); digest != "" && !strings.Contains(image, "@") {
		image += "@" + digest
	}
	return image
}

// scalar returns the first of the keys that has a value. An unquoted tag is a number.
func scalar(fields map[string]any, keys ...string) string {
	for _, key := range keys {
		switch value := fields[key].(type) {
		case string:
			if value != "" {
				return value
			}
		case int64:
			return strconv.FormatInt(value, 10)
		case float64:
			return strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
	return ""
}
