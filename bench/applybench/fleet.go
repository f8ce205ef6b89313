package main

import (
	"bytes"
	"fmt"
)

const (
	appsPerNamespace = 25
	changedApps      = 10
	// crowdPerApp gives 20,000 ConfigMaps beside the usual 250 applications.
	crowdPerApp = 80
)

// application takes a name, a namespace and an image.
const application = `---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: %[1]s
  namespace: %[2]s
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: %[1]s
  namespace: %[2]s
data:
  LOG_LEVEL: info
  app.properties: |
    upstream=http://%[1]s.%[2]s.svc:8080
    timeout=30s
---
apiVersion: v1
kind: Service
metadata:
  name: %[1]s
  namespace: %[2]s
spec:
  clusterIP: None
  selector:
    app: %[1]s
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: %[1]s
  namespace: %[2]s
  labels:
    app: %[1]s
spec:
  replicas: 0
  selector:
    matchLabels:
      app: %[1]s
  template:
    metadata:
      labels:
        app: %[1]s
    spec:
      serviceAccountName: %[1]s
      containers:
      - name: app
        image: %[3]s
        ports:
        - containerPort: 8080
        envFrom:
        - configMapRef:
            name: %[1]s
        resources:
          requests:
            cpu: 100m
            memory: 64Mi
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
`

// fleet returns applications of four objects each, with their Namespaces.
func fleet(prefix string, apps, revision int) []byte {
	var text bytes.Buffer
	for i := range apps {
		name, namespace, image := fleetApp(prefix, i, revision)
		if i%appsPerNamespace == 0 {
			fmt.Fprintf(&text, "---\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: %s\n", namespace)
		}
		fmt.Fprintf(&text, application, name, namespace, image)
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
