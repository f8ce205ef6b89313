package release

import (
	"cmp"
	"context"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// mostProbes bounds the objects that every install asks for, to learn whether it is one.
const mostProbes = 4

// readFormer returns the past of another set in the namespace that has the same release, as after
// a HelmRelease is renamed, or nil. That set is found by the objects which the install has rendered.
func readFormer(ctx context.Context, c *thole.Client, opts Options, install *Release) (*past, error) {
	owner, err := install.firstOwner(ctx, c)
	name, beside := strings.CutPrefix(owner, opts.SetNamespace+"/")
	if !beside || name == opts.Set {
		return nil, err
	}
	set, err := apply.ReadSet(ctx, c, opts.SetNamespace, name)
	if errors.Is(err, apply.ErrNoSet) {
		return nil, nil
	} else if err != nil || set.Newest == nil || set.Newest.Source.Release != opts.release() {
		return nil, err
	}
	p, err := pastOf(ctx, c, set, opts)
	p.next, p.former = 1, owner
	return p, err
}

// firstOwner returns the set of the first of the objects that is a member of one, or "".
func (r *Release) firstOwner(ctx context.Context, c *thole.Client) (string, error) {
	probes := 0
	for _, o := range r.Objects {
		id := idOf(o)
		namespace := cmp.Or(o.GetNamespace(), r.detail.Namespace)
		if id.Name == "" || len(rest.IsValidPathSegmentName(id.Name))+len(rest.IsValidPathSegmentName(namespace)) > 0 {
			continue // The run says what is wrong with it.
		}
		if id.GroupKind() == builtin.Namespace || id.GroupKind() == builtin.CRD || o.GetAnnotations()["helm.sh/hook"] != "" {
			continue
		}
		if probes++; probes > mostProbes {
			break
		}
		live, err := thole.ForGVK[metav1.PartialObjectMetadata](c, o.GroupVersionKind()).In(namespace).Get(ctx, id.Name)
		switch {
		case err == nil && live.Annotations[marked.MemberAnnotation] != "":
			return live.Annotations[marked.MemberAnnotation], nil
		case err != nil && !conn.Refused(err) && !errors.Is(err, thole.ErrUnknownKind):
			return "", err
		}
	}
	return "", nil
}
