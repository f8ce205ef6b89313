package execute

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// recreate deletes the object and creates it anew, once it is sure that it can.
func (x *Executor) recreate(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	var holdings *observe.Holdings
	if !x.plan.Input.AllowDataLoss {
		holdings = x.observer.Holdings(ctx, w.Seen, nil)
	}
	if err := x.plan.MayRecreate(w, holdings); err != nil {
		return nil, err
	}
	if err := x.target.checkCreate(ctx, t, w, append(x.displaced(t), w.Seen.Live)...); refusal.WebhookDown(err) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("it stays as it is, since its replacement would be refused: %w", refusal.Bare(err))
	}
	return x.target.replace(ctx, t, w)
}

// displace deletes the leaving Services whose addresses the write needs, once it is sure that the write can then succeed.
func (x *Executor) displace(ctx context.Context, t *task, w *plan.Write) error {
	if len(t.Displaces) == 0 || x.troubled.Load() {
		return nil
	}
	if err := x.target.checkCreate(ctx, t, w, append(x.displaced(t), w.Seen.Live)...); err != nil {
		return err
	}
	if err := x.renewLease(ctx); err != nil {
		return err
	}
	_, deletions := plan.Split(x.plan.Steps)
	for _, id := range t.Displaces {
		x.startDelete(ctx, x.plan.Guard(deletions), x.byID[id])()
	}
	return nil
}

func (x *Executor) displaced(t *task) (old []*object.Stored) {
	for _, id := range t.Displaces {
		old = append(old, x.byID[id].Seen.Live)
	}
	return old
}

// askCreate asks the server whether the body could be created if the old objects, of
// which any may be nil, were gone. AlreadyExists comes last of all refusals, so it means yes.
func (x *Executor) askCreate(ctx context.Context, t *task, w *plan.Write, old []*object.Stored) (err error) {
	body := w.Body
	if t.Is(builtin.Service) {
		if body, err = x.withoutAddressesOf(ctx, body, old); err != nil {
			return err
		}
	}
	_, err = x.dryWriter().Create(ctx, t.Address, body)
	if apierrors.IsAlreadyExists(err) || x.fitsQuota(ctx, t, cmp.Or(old...), err) {
		return nil
	}
	return err
}

// withoutAddressesOf returns a Service without the node ports and cluster IPs that the old ones will
// give back. The server allocates before it validates, so a refusal over them would hide every other fault.
func (x *Executor) withoutAddressesOf(ctx context.Context, service map[string]any, old []*object.Stored) (map[string]any, error) {
	freed := map[string][]fields.Location{}
	for _, live := range old {
		maps.Copy(freed, plan.Addresses(live.Fields()))
	}
	for address, places := range plan.Addresses(service) {
		ip, notIP := netip.ParseAddr(address)
		switch {
		case freed[address] != nil && notIP == nil:
			service = fields.At("spec", "clusterIP").Without(fields.At("spec", "clusterIPs").Without(service))
		case freed[address] != nil && nested.Text(service, "spec", "type") != string(corev1.ServiceTypeClusterIP):
			for _, l := range places {
				service = l.Without(service)
			}
		case notIP == nil:
			if err := x.checkClusterIP(ctx, ip); err != nil {
				return nil, err
			}
		}
	}
	return service, nil
}

// checkClusterIP does what a dry run leaves out.
func (x *Executor) checkClusterIP(ctx context.Context, ip netip.Addr) error {
	users, _, err := x.API.Objects(ctx, api.Listing{Kind: builtin.V1(builtin.Service), Fields: "spec.clusterIP=" + ip.String()})
	if err != nil {
		return fmt.Errorf("it cannot be checked that the cluster IP %s is free: %w", ip, err)
	}
	if len(users) > 0 {
		return fmt.Errorf("the cluster IP %s is already allocated to service/%s in %s", ip, users[0].Meta.Name, users[0].Meta.Namespace)
	}
	ranges, _, err := api.List[networkingv1.ServiceCIDR](ctx, x.API, api.Listing{Kind: builtin.V1(builtin.ServiceCIDR)})
	if err != nil {
		return fmt.Errorf("it cannot be checked that the cluster IP %s is in range: %w", ip, err)
	}
	var known []string
	for _, cidr := range ranges {
		known = append(known, cidr.Spec.CIDRs...)
	}
	inRange := slices.ContainsFunc(known, func(text string) bool {
		prefix, err := netip.ParsePrefix(text)
		// The first address of a range is not given out, nor the last of an IPv4 one.
		return err == nil && prefix.Contains(ip.Prev()) && prefix.Contains(ip) && (ip.Is6() || prefix.Contains(ip.Next()))
	})
	if inRange || len(known) == 0 { // An older server does not tell its ranges.
		return nil
	}
	return fmt.Errorf("the cluster IP %s is not in the range of services (%s)", ip, strings.Join(known, ", "))
}

// fitsQuota reports whether a refusal is a quota's, and would end with the old object.
// Quotas are asked after validation, so the replacement is otherwise valid.
func (x *Executor) fitsQuota(ctx context.Context, t *task, old *object.Stored, refused error) bool {
	requested, used, limited := refusal.Quota(refused)
	if requested == nil {
		return false
	}
	again := object.Content(t.Kind, old.Fields())
	if t.Is(builtin.Service) {
		again, _ = x.withoutAddressesOf(ctx, again, []*object.Stored{old}) // It has no address but its own.
	}
	// Asking to create the old object again makes the server say what that takes.
	_, err := x.dryWriter().Create(ctx, t.Address, again)
	share, _, _ := refusal.Quota(err)
	for name, total := range requested {
		freed, named := share[name]
		if !named {
			freed = plainShare(again, name)
		}
		// A new quota may not have counted the old object, and cannot give back more than it has.
		if others := used[name]; others.Cmp(freed) > 0 {
			others.Sub(freed)
			total.Add(others)
		}
		if total.Cmp(limited[name]) > 0 {
			return false
		}
	}
	return true
}

// plainShare is at most what a pod or claim takes of a quota's resource.
func plainShare(object map[string]any, name string) (total resource.Quantity) {
	section, key, qualified := strings.Cut(name, ".")
	if !qualified {
		section, key = "requests", name
	}
	for _, holder := range append(nested.Maps(object, "spec", "containers"), nested.Map(object, "spec")) {
		if amount, err := resource.ParseQuantity(nested.Text(holder, "resources", section, key)); err == nil {
			total.Add(amount)
		}
	}
	return total
}
