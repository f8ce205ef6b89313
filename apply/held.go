package apply

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apply/internal/fields"
)

// textsAt returns the values that the paths lead to, as text.
func textsAt(object map[string]any, paths ...string) (texts []string, places []fields.Location) {
	for _, path := range paths {
		for _, l := range fields.MustPath(path).Find(object) {
			value, _ := l.Get(object)
			texts, places = append(texts, fmt.Sprint(value)), append(places, l)
		}
	}
	return texts, places
}

// withoutHeldAddresses returns a Service without the node ports and addresses
// that the old one will give back. The server allocates before it validates,
// so a refusal over them would hide every other fault.
func (w *write) withoutHeldAddresses(ctx context.Context, body map[string]any) (map[string]any, error) {
	portPaths := []string{"spec.ports[*].nodePort", "spec.healthCheckNodePort"}
	heldPorts, _ := textsAt(w.live.object(), portPaths...)
	ports, places := textsAt(body, portPaths...)
	for i, port := range ports {
		if slices.Contains(heldPorts, port) && textAt(body, "spec", "type") != string(corev1.ServiceTypeClusterIP) {
			body = places[i].Without(body)
		}
	}
	held, _ := textsAt(w.live.object(), "spec.clusterIPs[*]")
	chosen, _ := textsAt(body, "spec.clusterIP", "spec.clusterIPs[*]")
	for _, text := range slices.Compact(chosen) {
		ip, err := netip.ParseAddr(text)
		switch {
		case err != nil: // "None", or a fault that the server will name
		case slices.Contains(held, text):
			body = fields.At("spec", "clusterIP").Without(fields.At("spec", "clusterIPs").Without(body))
		default:
			if err := w.run.checkClusterIP(ctx, ip); err != nil {
				return nil, err
			}
		}
	}
	return body, nil
}

// checkClusterIP does what a dry run leaves out.
func (r *run) checkClusterIP(ctx context.Context, ip netip.Addr) error {
	services := listing{kind: wellKnown(serviceKind, "services", true), selectors: url.Values{"fieldSelector": {"spec.clusterIP=" + ip.String()}}}
	users, _, err := r.api.listMetadata(ctx, services)
	if err != nil {
		return fmt.Errorf("it cannot be checked that the cluster IP %s is free: %w", ip, err)
	}
	if len(users) > 0 {
		return fmt.Errorf("the cluster IP %s is already allocated to service/%s in %s", ip, users[0].Name, users[0].Namespace)
	}
	cidrKind := wellKnown(schema.GroupKind{Group: networkingv1.GroupName, Kind: "ServiceCIDR"}, "servicecidrs", false)
	ranges, _, err := list[networkingv1.ServiceCIDR](ctx, r.api, listing{kind: cidrKind})
	if err != nil {
		return fmt.Errorf("it cannot be checked that the cluster IP %s is in range: %w", ip, err)
	}
	var known []string
	for _, cidr := range ranges {
		for _, text := range cidr.Spec.CIDRs {
			prefix, err := netip.ParsePrefix(text)
			// The first address of a range is not given out, nor the last of an IPv4 one.
			if err == nil && prefix.Contains(ip.Prev()) && prefix.Contains(ip) && (ip.Is6() || prefix.Contains(ip.Next())) {
				return nil
			}
			known = append(known, text)
		}
	}
	if len(known) == 0 {
		return nil // a server too old to say
	}
	return fmt.Errorf("the cluster IP %s is not in the range of services (%s)", ip, strings.Join(known, ", "))
}

var quotaRefusal = regexp.MustCompile(`exceeded quota: \S+, requested: (\S+), used: (\S+), limited: (\S+)`)

// quotaFigures reads a refusal by a quota, which names only the resources that ran out.
func quotaFigures(err error) (requested, used, limited map[string]resource.Quantity) {
	status, _ := refusalOf(err)
	m := quotaRefusal.FindStringSubmatch(status.Message)
	if m == nil {
		return nil, nil, nil
	}
	parse := func(text string) map[string]resource.Quantity {
		figures := map[string]resource.Quantity{}
		for pair := range strings.SplitSeq(text, ",") {
			name, amount, _ := strings.Cut(pair, "=")
			figures[name], _ = resource.ParseQuantity(amount) // the server printed it
		}
		return figures
	}
	return parse(m[1]), parse(m[2]), parse(m[3])
}

// fitsQuota reports whether a refusal is a quota's, and would end with the old object.
// Quotas are asked after validation, so the replacement is otherwise valid.
func (w *write) fitsQuota(ctx context.Context, refusal error) bool {
	requested, used, limited := quotaFigures(refusal)
	if requested == nil {
		return false
	}
	old := content(w.item.kind, w.live.object())
	if w.item.id.GroupKind() == serviceKind {
		old, _ = w.withoutHeldAddresses(ctx, old) // it chooses no address but its own
	}
	// Asking to create the old object again makes the server say what that takes.
	_, err := w.run.api.tryCreate(ctx, w.item.address, old)
	share, _, _ := quotaFigures(err)
	for name, total := range requested {
		freed, named := share[name]
		if !named {
			freed = plainShare(old, name)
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
func plainShare(object map[string]any, name string) resource.Quantity {
	section, key, qualified := strings.Cut(name, ".")
	if !qualified {
		section, key = "requests", name
	}
	var total resource.Quantity
	for _, holder := range append(listAt(object, "spec", "containers"), mapAt(object, "spec")) {
		if amount, err := resource.ParseQuantity(textAt(holder, "resources", section, key)); err == nil {
			total.Add(amount)
		}
	}
	return total
}
