package crd_test

import (
	"reflect"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

func TestServed(t *testing.T) {
	for text, want := range map[string][]crd.Version{
		`spec:
  group: example.com
  scope: Namespaced
  names: {kind: Crate, plural: crates}
  versions:
  - {name: v1alpha1, served: false}
  - {name: v1beta1, served: true, subresources: {status: null}}
  - name: v1
    served: true
    schema: {openAPIV3Schema: {type: object}}
    subresources: {status: {}, scale: {specReplicasPath: .spec.size}}`: {
			{Kind: discovery.Kind{Group: "example.com", Version: "v1beta1", Kind: "Crate", Plural: "crates", Namespaced: true}},
			{
				Kind:   discovery.Kind{Group: "example.com", Version: "v1", Kind: "Crate", Plural: "crates", Namespaced: true, Subresources: []string{"scale", "status"}},
				Schema: map[string]any{"type": "object"}, Replicas: []string{"spec", "size"},
			},
		},
		`spec: {scope: Cluster, names: [], versions: [7, null, {served: "yes"}, {name: v1, served: true, schema: 3}]}`: {{Kind: discovery.Kind{Version: "v1"}}},
		`spec: {versions: {name: v1}}`: nil,
		`spec: null`:                   nil,
	} {
		var object map[string]any
		if err := yaml.Unmarshal([]byte(text), &object); err != nil {
			t.Fatal(err)
		}
		if got := crd.Served(object); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngot  %#v\nwant %#v", text, got, want)
		}
	}
}
