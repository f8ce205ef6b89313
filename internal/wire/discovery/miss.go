package discovery

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/spelling"
)

// ErrUnknownKind marks a name that the server does not serve.
var ErrUnknownKind = errors.New("unknown kind")

type unknownError struct{ name, hint string }

func (e *unknownError) Error() string {
	text := "the server has no kind " + e.name
	if e.hint != "" {
		text += "; " + e.hint
	}
	return text
}

// Is also answers meta.IsNoMatchError, which code written for a REST mapper asks.
func (e *unknownError) Is(target error) bool {
	_, noMatch := target.(*meta.NoKindMatchError)
	return noMatch || target == ErrUnknownKind
}

func unavailable(gv schema.GroupVersion) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("the API %s is registered but not answering; see APIService %s.%s", gv, gv.Version, gv.Group))
}

func (c *Catalog) unknownGVK(gvk schema.GroupVersionKind) error {
	err := &unknownError{name: fmt.Sprintf("%q in %s", gvk.Kind, strings.TrimSuffix(gvk.GroupVersion().String(), "/"))}
	if gvk.Group == "" && gvk.Version == "" {
		err.name = fmt.Sprintf("%q in the core group", gvk.Kind)
	}
	var versions, neighbours []string
	for _, k := range c.Kinds {
		if strings.EqualFold(k.Kind, gvk.Kind) && !slices.Contains(versions, k.APIVersion()) {
			versions = append(versions, k.APIVersion())
		}
		if k.Group == gvk.Group {
			neighbours = append(neighbours, k.Kind)
		}
	}
	if len(versions) > 0 {
		err.hint = "did you mean apiVersion " + strings.Join(versions, " or ") + "?"
	} else if near, ok := spelling.Nearest(gvk.Kind, neighbours); ok {
		err.hint = fmt.Sprintf("did you mean %q?", near)
	}
	return err
}

func (c *Catalog) unknownName(text, name string) error {
	err := &unknownError{name: fmt.Sprintf("%q", text)}
	var names []string
	meant := map[string]string{}
	for _, k := range c.Kinds {
		for _, spelt := range append([]string{k.Plural, k.Singular}, k.ShortNames...) {
			if _, taken := meant[spelt]; !taken {
				meant[spelt] = k.GroupResource().String()
				names = append(names, spelt)
			}
		}
	}
	if near, ok := spelling.Nearest(name, names); ok {
		err.hint = fmt.Sprintf("did you mean %q?", meant[near])
	} else if len(c.Broken) > 0 {
		err.hint = fmt.Sprintf("it may belong to %s, which is not answering", c.Broken[0])
	}
	return err
}
