package gitops_test

import (
	"strings"
	"testing"

	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
	"github.com/thole-dev/thole/manifest/oci"
)

func TestAnArtifactIsDownloadedOnlyWhenItsTagHasMoved(t *testing.T) {
	t.Parallel()
	registry := registrytest.Start(t)
	push := func(name string) string {
		return registry.PushArtifact(t, "shop:prod", map[string]string{"a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}"})
	}
	source := gitops.Artifact{Source: oci.Source{URL: "oci://" + registry.Host + "/shop:prod"}, Access: oci.Loader{Isolated: true}}
	testkit.Equal(t, "name", source.String(), source.URL)
	first := push("one")
	same := testkit.Must(source.Fetch(t.Context(), first))
	testkit.Equal(t, "revision", same.ID, first)
	testkit.Equal(t, "a layer was fetched", strings.Contains(registry.Log(), "GET /v2/shop/blobs/sha256"), false)
	second := push("two")
	next := testkit.Must(source.Fetch(t.Context(), first))
	testkit.Equal(t, "next revision", next.ID+" "+next.Objects[0].GetName(), second+" two")
}
