// Package observe is the second step of an apply. It reads what the planner
// needs to know of the cluster, as little as will do, and writes nothing.
package observe

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// Cluster is what was seen of the cluster.
type Cluster struct {
	// Record is nil outside a set. Adopting is set if it has just been widened to a kubectl ApplySet.
	Record   *set.Record
	Adopting bool
	// Newest is how the input compares with the set's newest revision.
	Newest Match
	// Objects has an entry for each of the input's objects, hooks and deletions. A hook may not have been looked for.
	Objects map[object.ID]*Object
	// Leaving lists the set's other members, if the run prunes.
	Leaving []*Object
	// Unlisted holds the kinds that may have members which were not seen.
	Unlisted map[schema.GroupKind]error
}

// Object is what was seen of one object.
type Object struct {
	object.Address
	// Live is nil if the object is absent, or if Err says why that is not known.
	Live *object.Stored
	Err  error

	// These are set for an object of the input.
	Owners *fields.Owners
	// Adopted is set for a member of the kubectl ApplySet that the set has adopted.
	Adopted bool
	// Verified is set if the object is as it was when a run of the set found all of its manifest in it.
	Verified bool
	// Replicas is the path of the field that scales the object. Autoscaled is looked up only where it matters.
	Replicas   []string
	Autoscaled bool
	JobEnd     JobEnd

	// These are set for an object that is to be deleted. Applier is empty if it is not a member.
	Applier  string
	Holdings *Holdings
}

// Observer reads for one run. What it has learned of autoscalers, schemas and volume claims, it does not read again.
type Observer struct {
	Client *thole.Client
	API    *api.Client
	Input  *input.Input
	// Due, if set, lets the lists that other runs have made since then show that an object is absent.
	Due *time.Time

	autoscalers parallel.Memo[struct{}, autoscalers]
	schemas     parallel.Memo[schema.GroupVersion, map[string]fields.Schema]
	claims      parallel.Memo[string, claimOwners]
}

// Cluster reads the input's objects, the deletions and, if the run prunes, all members.
func (r *Observer) Cluster(ctx context.Context, record *set.Record) (*Cluster, error) {
	ctx, span := r.API.Conn.Tracer().Start(ctx, "apply.observe")
	defer span.End()
	in, c := r.Input, &Cluster{Record: record, Objects: map[object.ID]*Object{}}
	members, err := r.members(ctx, c)
	if err != nil {
		return nil, err
	}
	var unknown []*Object
	for _, o := range in.Objects {
		if c.Objects[o.ID] = members[o.ID]; members[o.ID] != nil {
			continue
		}
		if c.Objects[o.ID] = (&Object{Address: o.Address}); o.Served != nil {
			c.Objects[o.ID].Kind, unknown = *o.Served, append(unknown, c.Objects[o.ID])
		}
	}
	for _, o := range in.Hooks {
		if c.Objects[o.ID] != nil {
			continue
		}
		if c.Objects[o.ID] = cmp.Or(members[o.ID], &Object{Address: o.Address}); o.Served != nil && onlyWitness(o, record) {
			c.Objects[o.ID].Kind, unknown = *o.Served, append(unknown, c.Objects[o.ID])
		}
	}
	for _, d := range in.Deletions {
		if c.Objects[d.ID] = (&Object{Address: d.Address}); d.Kind.Plural != "" {
			unknown = append(unknown, c.Objects[d.ID])
		}
	}
	if err := r.lookUp(ctx, unknown, lookup{whole: r.needsValues}); err != nil {
		return nil, err
	}
	r.findLeaving(c, members)
	if err := r.readValues(ctx, c); err != nil {
		return nil, err
	}
	parallel.Each(r.API.Concurrency, in.Objects, func(o *input.Object) {
		r.Complete(ctx, o, c.Objects[o.ID])
		seen := c.Objects[o.ID]
		seen.JobEnd = r.jobEnd(ctx, o, c)
		seen.Adopted = c.Record != nil && seen.Live != nil && seen.Live.Meta.Labels[marked.MemberLabel] == c.Record.Adopted
	})
	parallel.Each(r.API.Concurrency, c.Leaving, func(member *Object) {
		if !in.AllowDataLoss && !member.Is(builtin.Namespace, builtin.CRD) {
			member.Holdings = r.Holdings(ctx, member, nil)
		}
	})
	if record != nil {
		if c.Newest, err = r.Compare(ctx, record.History.Newest(), c.Objects); err != nil {
			return nil, err
		}
	}
	return c, r.confirmKinds(ctx, c)
}

// needsValues reports whether only its values can show that the object is unchanged. Outside a set nothing
// remembers its version, and a custom resource loses fields with its schema, with no change of version.
func (r *Observer) needsValues(at object.Address) bool {
	o := r.Input.ByID[at.ID]
	if o == nil {
		return slices.ContainsFunc(r.Input.Hooks, func(hook *input.Object) bool { return hook.ID == at.ID && hook.Hook.RunsOnce })
	}
	return r.Input.Set == nil || o.Kept || at.Custom()
}

// onlyWitness reports whether nothing but the hook itself can show with which manifest it has run:
// in a set from before there were revisions, and for a Secret if the history is not stored.
func onlyWitness(hook *input.Object, record *set.Record) bool {
	if record == nil || len(record.Scope.Kinds) == 0 {
		return false
	}
	newest := record.History.Newest()
	return newest == nil || !newest.Stored && hook.Is(builtin.Secret)
}

func (r *Observer) findLeaving(c *Cluster, members map[object.ID]*Object) {
	if c.Record == nil {
		return
	}
	for _, d := range r.Input.Deletions {
		if seen := c.Objects[d.ID]; d.Member {
			seen.Applier = r.Input.Manager
		} else if seen.Live != nil {
			seen.Applier = c.Record.Applier(d.ID, seen.Live.Meta, r.Input.Manager)
		}
	}
	for id, member := range members {
		if r.Input.Prune && c.Objects[id] == nil {
			if member.Applier = c.Record.Applier(id, member.Live.Meta, r.Input.Manager); member.Applier != "" {
				c.Leaving = append(c.Leaving, member)
			}
		}
	}
	slices.SortFunc(c.Leaving, func(a, b *Object) int { return object.Compare(a.ID, b.ID) })
}

// readValues reads those members whole of which the metadata does not tell enough.
func (r *Observer) readValues(ctx context.Context, c *Cluster) error {
	in := r.Input
	if in.Set == nil {
		return nil
	}
	var wanted []*Object
	newService := false
	for _, o := range in.Objects {
		seen := c.Objects[o.ID]
		member := seen.Live != nil && seen.Live.Meta.Labels[marked.MemberLabel] == in.SetID
		same := member && seen.Live.Meta.Annotations[in.DigestKey] == o.Digest
		seen.Verified = same && c.Record.Verified.Has(set.Version(seen.Live.Meta, in.Manager))
		newService = newService || !same && o.Is(builtin.Service)
		needsStatus := o.Is(builtin.Job, builtin.Pod) && in.RerunFailed
		if member && seen.Live.JSON == nil && (same && !seen.Verified || needsStatus || o.Kept) {
			wanted = append(wanted, seen)
		}
	}
	newest := c.Record.History.Newest()
	for _, member := range c.Leaving {
		mayRun := newest != nil && newest.Outcome != set.Deployed && member.IsHook() && member.Is(builtin.Job, builtin.Pod)
		if mayRun || newService && member.Is(builtin.Service) { // A Service may have an address that the new one wants.
			wanted = append(wanted, member)
		}
	}
	err := r.lookUp(ctx, wanted, lookup{labels: c.Record.Selector(), whole: func(object.Address) bool { return true }})
	c.Leaving = slices.DeleteFunc(c.Leaving, func(member *Object) bool { return member.Live == nil && member.Err == nil })
	return err
}

// Complete fills in who owns the fields of an object of the input, and whether it is autoscaled.
func (r *Observer) Complete(ctx context.Context, o *input.Object, seen *Object) {
	seen.Owners = r.Input.Owners(o, seen.Live)
	if seen.Live != nil && seen.Live.JSON != nil && slices.Contains(o.Kind.Subresources, "scale") {
		seen.Err = r.findAutoscaler(ctx, o, seen)
	}
}

// confirmKinds keeps a cached catalog from hiding, until after the first write, that a CRD is gone.
func (r *Observer) confirmKinds(ctx context.Context, c *Cluster) error {
	checked := map[schema.GroupKind]bool{}
	for _, o := range r.Input.Objects {
		if c.Objects[o.ID].Live != nil || o.CRD != nil || checked[o.ID.GroupKind()] {
			continue
		}
		if checked[o.ID.GroupKind()] = true; !o.Custom() {
			continue
		}
		catalog, err := r.API.Conn.Kinds().Catalog(ctx)
		if err != nil {
			return err
		}
		if _, err := catalog.ByGVK(o.Kind.GroupVersionKind()); err != nil {
			return o.Fail(err)
		}
	}
	return nil
}

// Schema returns the schema of a custom kind. It is nil for other kinds, and if it cannot be had.
func (r *Observer) Schema(ctx context.Context, o *input.Object) fields.Schema {
	if o.CRD != nil {
		return o.CRD.Schema
	}
	if !o.Custom() {
		return nil
	}
	gv := o.Kind.GroupVersionKind().GroupVersion()
	return r.schemas.Get(gv, func() map[string]fields.Schema {
		var document struct {
			Components struct{ Schemas map[string]fields.Schema }
		}
		data, err := r.Client.OpenAPIV3(ctx, gv)
		if err = cmp.Or(err, json.Unmarshal(data, &document)); err != nil {
			r.API.Conn.Logger().DebugContext(ctx, "no schema, so no rule counts as immutable", "api", gv, "error", err)
		}
		byKind := map[string]fields.Schema{}
		for _, s := range document.Components.Schemas {
			for _, gvk := range nested.Maps(s, "x-kubernetes-group-version-kind") {
				if gvk["group"] == gv.Group && gvk["version"] == gv.Version {
					byKind[nested.Text(gvk, "kind")] = s
				}
			}
		}
		return byKind
	})[o.Kind.Kind]
}
