package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

var (
	ages      = regexp.MustCompile(`\b(\d+[smhd]){1,2}\b *`)
	headings  = regexp.MustCompile(`(?m)^(NAME|LAST SEEN|NAMESPACE) .*$`)
	spaceRuns = regexp.MustCompile(` +`)
)

func TestGetPrintsWhatKubectlPrints(t *testing.T) {
	kubectl := testkit.Peer(t, "kubectl")
	t.Parallel()
	kubeconfig := sandboxtest.Kubeconfig(t)
	newProcess(t, kubeconfig, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: registry.invalid/web:1}]}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}`, "thole", "apply", "-f", "-", "--wait").succeed(t)
	both := func(args ...string) (ours, theirs string) {
		ours = newProcess(t, kubeconfig, "", append([]string{"thole", "get"}, args...)...).succeed(t)
		return ours, newProcess(t, kubeconfig, "", append([]string{kubectl, "get"}, args...)...).succeed(t)
	}
	for _, args := range []string{
		"pods", "all -o wide", "deploy,svc --show-labels", "deploy/web svc/web", "deploy web -o yaml", "svc -o json", "all -o name",
		"svc -A --field-selector metadata.name=kubernetes", "nodes -o wide --no-headers",
	} {
		if ours, theirs := both(strings.Fields(args)...); ages.ReplaceAllString(ours, "") != ages.ReplaceAllString(theirs, "") {
			t.Errorf("get %s:\n%s\nkubectl:\n%s", args, ours, theirs)
		}
	}

	// Other tests change the cluster's rows meanwhile, so of the other kinds only the headings are compared.
	kinds, _ := sandboxtest.Client(t).PreferredKinds(t.Context())
	kinds = slices.DeleteFunc(kinds, func(k thole.Kind) bool {
		return k.Namespaced || !k.Supports("list") || !slices.Contains([]string{"rbac.authorization.k8s.io", "scheduling.k8s.io", "flowcontrol.apiserver.k8s.io", "apiregistration.k8s.io"}, k.Group)
	})
	var names []string
	for _, kind := range kinds {
		names = append(names, kind.GroupResource().String())
	}
	// Namespaced kinds go last: after one, kubectl gives every kind a NAMESPACE column.
	ours, theirs := both(strings.Join(names, ",")+",ns,roles,rolebindings,sa,cm,leases,events", "-A", "-o", "wide")
	got, want := headings.FindAllString(spaceRuns.ReplaceAllString(ours, " "), -1), headings.FindAllString(spaceRuns.ReplaceAllString(theirs, " "), -1)
	if !slices.Equal(got, want) || len(got) < 10 {
		t.Errorf("headings:\n%s\nkubectl's:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
