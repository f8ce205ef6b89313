apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: helmreleases.helm.toolkit.fluxcd.io}
spec:
  group: helm.toolkit.fluxcd.io
  scope: Namespaced
  names: {kind: HelmRelease, plural: helmreleases}
  versions:
    - {name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: cache}
spec: {values: {image: {repository: r.invalid/cache, tag: 7}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      initContainers: [{name: setup, image: r.invalid/setup}]
      containers: [{name: web, image: r.invalid/web}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dns, namespace: kube-system, labels: {addonmanager.kubernetes.io/mode: Reconcile}}
spec:
  replicas: 0
  selector: {matchLabels: {app: dns}}
  template: {metadata: {labels: {app: dns}}, spec: {containers: [{name: dns, image: r.invalid/dns}]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, labels: {kubernetes.io/cluster-service: "true"}}
spec:
  selector: {matchLabels: {app: agent}}
  template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: agent, image: r.invalid/agent}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: r.invalid/db}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: "@yearly"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: report, image: r.invalid/report}]}}}}
