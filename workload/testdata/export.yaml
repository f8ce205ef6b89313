apiVersion: v1
kind: Namespace
metadata: {name: moving}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: moving
  finalizers: [example.com/keep]
  labels: {applyset.kubernetes.io/part-of: some-set}
  annotations: {thole.dev/digest: abc, thole.dev/yield: data.mode, kubectl.kubernetes.io/last-applied-configuration: "{}"}
data: {mode: "0644", enabled: "yes", text: "one\n  two\n"}
---
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: moving}
data: {password: aHVudGVyMg==}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: moving}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: r.invalid/web}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: moving}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: once, image: r.invalid/once}]}}
---
apiVersion: v1
kind: Service
metadata: {name: assigned, namespace: moving}
spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: chosen, namespace: moving}
spec: {type: NodePort, clusterIP: 10.96.0.7, selector: {app: web}, ports: [{name: a, port: 80, nodePort: 30007}, {name: b, port: 81}]}
---
apiVersion: v1
kind: Service
metadata: {name: headless, namespace: moving}
spec: {clusterIP: None, selector: {app: web}}
---
apiVersion: v1
kind: Pod
metadata: {name: bare, namespace: moving}
spec: {containers: [{name: bare, image: r.invalid/bare}]}
