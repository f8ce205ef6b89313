package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

// validateApps gives the validate command --apps. The objects of all applications are checked together,
// since one may have the CRDs of another, and no two may have one object in different ways.
func validateApps(a *app, cmd *cobra.Command, in *inputs) {
	var flags appFlags
	flags.addFlags(cmd)
	validate := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if given, err := flags.given(); err != nil {
			return err
		} else if !given {
			return validate(cmd, args)
		}
		r, err := flags.open(a, in)
		if err != nil {
			return err
		}
		defer r.close()
		in.instead = r.allObjects
		err = validate(cmd, args)
		if exit, coded := errors.AsType[*exitError](err); coded && !exit.usage && r.err() != nil {
			err = exit.err
		}
		if len(r.documents) == 0 {
			return err
		}
		return errors.Join(r.err(), err)
	}
}

func (r *appRun) allObjects(ctx context.Context) (all []manifest.Object, err error) {
	env, namespace := r.complete(r.checkout.Env()), r.a.config.Namespace
	if env.Fetch != nil {
		c, err := r.a.client(ctx)
		if err != nil {
			return nil, err
		}
		cluster, err := chart.ClusterOf(ctx, c)
		if err != nil {
			return nil, err
		}
		env.KubeVersion, env.APIVersions, namespace = cmp.Or(env.KubeVersion, cluster.KubeVersion), append(cluster.APIVersions, env.APIVersions...), c.Namespace()
	}
	earlier := map[[sha256.Size]byte]bool{}
	for e, err := range apps.Walk(ctx, r.entry(namespace), env, r.flags.names...) {
		if !r.noteExpansion(e, err) {
			continue
		}
		objects := e.Placed()
		if len(e.Incomplete) > 0 {
			objects = slices.DeleteFunc(objects, hasVariable)
		}
		if n := len(e.Objects) - len(objects); n > 0 {
			r.a.notef("note: %s: objects not checked, for lack of their variables: %d", e.Application.ID, n)
		}
		// Applications may share an object while they have it alike.
		own := map[[sha256.Size]byte]bool{}
		for _, o := range objects {
			text, _ := o.MarshalJSON() // It was read from JSON.
			if key := sha256.Sum256(text); !earlier[key] {
				all, own[key] = append(all, o), true
			}
		}
		maps.Copy(earlier, own)
	}
	r.a.notef("%s", r.summary())
	return all, nil
}

// hasVariable reports whether the object still has a ${NAME}, which may stand for a number or a name.
func hasVariable(o manifest.Object) (found bool) {
	decrypted.Walk(o.Object, nil, func(_ []string, value any) {
		text, _ := value.(string)
		found = found || strings.Contains(text, "${")
	})
	return found
}
