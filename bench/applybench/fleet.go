package main

import (
	"bytes"
	"fmt"

	manifests "github.com/thole-dev/thole/bench/internal/fleet"
)

const (
	appsPerNamespace = manifests.PerNamespace
	changedApps      = 10
	// crowdPerApp gives 20,000 ConfigMaps beside the usual 250 applications.
	crowdPerApp = 80
)

// fleet returns applications of four objects each, with their Namespaces.
func fleet(prefix string, apps, revision int) []byte {
	var text bytes.Buffer
	for i := range apps {
		name, namespace, image := fleetApp(prefix, i, revision)
		if i%appsPerNamespace == 0 {
			fmt.Fprintf(&text, manifests.Namespace, namespace)
		}
		fmt.Fprintf(&text, manifests.Application, name, namespace, image)
	}
	return text.Bytes()
}

// fleetApp describes one application. Only the first few change with the revision.
func fleetApp(prefix string, i, revision int) (name, namespace, image string) {
	if i >= changedApps {
		revision = 0
	}
	name = fmt.Sprintf("app-%d", i)
	return name, fmt.Sprintf("%s-%d", prefix, i/appsPerNamespace), fmt.Sprintf("registry.invalid/%s:1.%d", name, revision)
}

func configMap(name string, revision int) []byte {
	return fmt.Appendf(nil, "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: %s\n  namespace: default\ndata:\n  revision: \"%d\"\n", name, revision)
}

func crowd(size int) []byte {
	var text []byte
	for i := range size {
		text = append(text, configMap(fmt.Sprintf("other-%d", i), 0)...)
	}
	return text
}
