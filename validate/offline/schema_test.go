package offline

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
	"github.com/thole-dev/thole/validate/internal/openapi"
)

// comparison walks our schema of a kind beside the one that the server publishes.
type comparison struct {
	t       *testing.T
	named   map[string]*openapi.Node
	visited map[*openapi.Node]bool
}

func (c comparison) compare(at string, ours, theirs *openapi.Node) {
	if ours == nil || c.visited[ours] || ours.Ref != "" || ours.IntOrString {
		return
	}
	c.visited[ours] = true
	if len(theirs.AllOf) == 1 {
		theirs = theirs.AllOf[0]
	}
	if theirs.Ref != "" {
		theirs = c.named[theirs.Ref[strings.LastIndex(theirs.Ref, "/")+1:]]
	}
	testkit.Equal(c.t, at+": type", ours.Type, theirs.Type)
	testkit.Equal(c.t, at+": fields", fmt.Sprint(slices.Sorted(maps.Keys(ours.Properties))), fmt.Sprint(slices.Sorted(maps.Keys(theirs.Properties))))
	if ours.Enum != nil {
		testkit.Equal(c.t, at+": values", fmt.Sprint(ours.Enum), strings.Replace(fmt.Sprint(theirs.Enum), "[ ", "[", 1))
	}
	if ours.ListType != "" {
		testkit.Equal(c.t, at+": list keys", fmt.Sprint(ours.ListType, ours.ListKeys), fmt.Sprint(theirs.ListType, theirs.ListKeys))
	}
	for _, name := range ours.Required {
		testkit.Equal(c.t, at+"."+name+": required by the server", slices.Contains(theirs.Required, name), true)
	}
	for name, property := range ours.Properties {
		if theirs.Properties[name] != nil {
			c.compare(at+"."+name, property, theirs.Properties[name])
		}
	}
	c.compare(at+"[]", ours.Items, theirs.Items)
	if ours.Additional != nil {
		c.compare(at+"[]", ours.Additional.Schema, theirs.Additional.Schema)
	}
}

// This test does not run beside the others, which add kinds to the server.
func TestTheBuiltInSchemaAsksNothingThatTheServersDoesNot(t *testing.T) {
	c := testkit.Must(thole.Connect(thole.Config{REST: sandboxtest.RESTConfig(t)}))
	server := testkit.Must(c.Version(t.Context()))
	testkit.Equal(t, "the server's version", version.MustParseGeneric(server.GitVersion).Minor(), newest)
	visited, documents := map[*openapi.Node]bool{}, map[schema.GroupVersion]map[string]*openapi.Node{}
	for _, served := range testkit.Must(c.Kinds(t.Context())) {
		kind := served.GroupVersionKind()
		goType := typeOf(kind)
		if goType == nil {
			t.Errorf("%s has no schema", kind)
			continue
		}
		testkit.Equal(t, "why "+kind.String()+" is not served", release(newest).unserved(kind), "")
		if documents[kind.GroupVersion()] == nil {
			var document struct {
				Components struct{ Schemas map[string]*openapi.Node }
			}
			testkit.Check(t, json.Unmarshal(testkit.Must(c.OpenAPIV3(t.Context(), kind.GroupVersion())), &document))
			documents[kind.GroupVersion()] = document.Components.Schemas
		}
		named := documents[kind.GroupVersion()]
		for name, theirs := range named {
			if strings.HasSuffix(name, "."+kind.Version+"."+kind.Kind) && theirs.GroupVersionKinds != nil && theirs.GroupVersionKinds[0]["group"] == kind.Group {
				comparison{t, named, visited}.compare(kind.Kind, schemaOf(goType).Root, theirs)
			}
		}
	}
	testkit.Equal(t, "more than 1,000 fields were compared", len(visited) > 1000, true)
}
