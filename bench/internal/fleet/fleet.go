// Package fleet holds the manifests that the benchmarks deploy.
package fleet

// PerNamespace is how many applications share a namespace.
const PerNamespace = 25

// Namespace takes a name.
const Namespace = "---\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: %s\n"

// Application takes a name, a namespace and an image.
const Application = `---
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
