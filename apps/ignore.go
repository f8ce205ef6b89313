package apps

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/spec"
)

// perObject is the type of the options Yield and YieldTo.
type perObject = func(*unstructured.Unstructured) []string

// adding returns what base gives, which may be nil, and for the objects that match also what more does.
func adding(base perObject, matches func(*unstructured.Unstructured) bool, more perObject) perObject {
	return func(o *unstructured.Unstructured) (all []string) {
		if base != nil {
			all = base(o)
		}
		if matches(o) {
			return slices.Concat(all, more(o))
		}
		return all
	}
}

// yield leaves fields of some objects to whoever else sets them. The path "" stands for the whole object.
func (x *expanding) yield(matches func(*unstructured.Unstructured) bool, paths []string) {
	x.addOption(func(options *apply.Options) {
		options.Yield = adding(options.Yield, matches, func(o *unstructured.Unstructured) (all []string) {
			if !slices.Contains(paths, "") {
				return paths
			}
			for key := range o.Object {
				all = append(all, step(key))
			}
			return all
		})
	})
}

func (x *expanding) addFluxIgnores(field string, rules []spec.IgnoreRule) error {
	for _, rule := range rules {
		paths, pathErr := pointerPaths(field+".paths", rule.Paths)
		matches, targetErr := selecting(rule.Target)
		if targetErr != nil {
			targetErr = fmt.Errorf("%s.target: %w", field, targetErr)
		}
		if err := cmp.Or(pathErr, targetErr); err != nil {
			return err
		}
		x.yield(matches, paths)
	}
	return nil
}

// selecting returns the test of a kustomize selector, whose texts are regular expressions.
func selecting(target *types.Selector) (func(*unstructured.Unstructured) bool, error) {
	if target == nil {
		target = &types.Selector{}
	}
	identity, identityErr := types.NewSelectorRegex(target)
	byLabels, labelsErr := labels.Parse(target.LabelSelector)
	byAnnotations, annotationsErr := labels.Parse(target.AnnotationSelector)
	return func(o *unstructured.Unstructured) bool {
		kind := o.GroupVersionKind()
		return identity.MatchGvk(resid.Gvk{Group: kind.Group, Version: kind.Version, Kind: kind.Kind}) &&
			identity.MatchName(o.GetName()) && identity.MatchNamespace(o.GetNamespace()) &&
			byLabels.Matches(labels.Set(o.GetLabels())) && byAnnotations.Matches(labels.Set(o.GetAnnotations()))
	}, cmp.Or(identityErr, labelsErr, annotationsErr)
}

func (x *expanding) addArgoIgnores(rules []spec.IgnoreDifferences) error {
	for i, rule := range rules {
		field := fmt.Sprintf("spec.ignoreDifferences[%d]", i)
		paths, err := pointerPaths(field+".jsonPointers", rule.JSONPointers)
		for _, expression := range rule.JQPathExpressions {
			path, ok := jqPath(expression)
			if paths = append(paths, path); !ok {
				err = cmp.Or(err, spec.OneOf(field+".jqPathExpressions", cmp.Or(expression, " ")))
			}
		}
		if err != nil {
			return err
		}
		matches := func(o *unstructured.Unstructured) bool {
			return wildcard(rule.Group, o.GroupVersionKind().Group) && wildcard(rule.Kind, o.GetKind()) &&
				cmp.Or(rule.Name, o.GetName()) == o.GetName() && cmp.Or(rule.Namespace, o.GetNamespace()) == o.GetNamespace()
		}
		x.yield(matches, paths)
		x.addOption(func(options *apply.Options) {
			options.YieldTo = adding(options.YieldTo, matches, func(*unstructured.Unstructured) []string { return rule.ManagedFieldsManagers })
		})
	}
	return nil
}

// step writes a key, or an index, as a step of one of apply's paths.
func step(key string) string {
	if _, err := strconv.ParseUint(key, 10, 31); err == nil {
		return "[" + key + "]"
	}
	return "[" + strconv.Quote(key) + "]"
}

func pointerPaths(field string, pointers []string) (paths []string, err error) {
	unescape := strings.NewReplacer("~1", "/", "~0", "~")
	for _, pointer := range pointers {
		if pointer != "" && pointer[0] != '/' {
			return nil, fmt.Errorf("%s: %q is no JSON pointer, which begins with a slash", field, pointer)
		}
		var path strings.Builder
		for _, key := range strings.Split(pointer, "/")[1:] {
			path.WriteString(step(unescape.Replace(key)))
		}
		paths = append(paths, path.String())
	}
	return paths, nil
}

// jqStep matches one step of a path in jq: .key, ."key", ["key"], [0], [], or [] | select(.key == "value").
var jqStep = regexp.MustCompile(`^\s*(?:\|\s*)?(?:\.([A-Za-z_]\w*)|\."([^"\\]*)"|\.?\["([^"\\]*)"\]|\.?\[(\d+)\]|` +
	`\.?\[\]\??\s*\|\s*select\(\s*\.([A-Za-z_]\w*)\s*==\s*("[^"\\]*"|\d+)\s*\)|\.?(\[\]))\??\s*`)

// jqPath translates the expressions of jq that are only paths.
func jqPath(expression string) (path string, ok bool) {
	for rest := expression; rest != ""; {
		m := jqStep.FindStringSubmatch(rest)
		switch {
		case m == nil:
			return "", false
		case m[5] != "":
			path += "[" + m[5] + "=" + m[6] + "]"
		case m[7] != "":
			path += "[*]"
		default:
			path += step(m[1] + m[2] + m[3] + m[4])
		}
		rest = rest[len(m[0]):]
	}
	return path, path != ""
}
