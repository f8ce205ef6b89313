apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  lables: {} #! metadata.lables: unknown field; did you mean "labels"?
spec: #! spec.selector: required field is missing
  replicas: "3" #! spec.replicas: expected a whole number, got text
  template:
    spec:
      containers:
      - name: app
        imagePullPolicy: Sometimes #! spec.template.spec.containers[0].imagePullPolicy: "Sometimes" is not one of [Always IfNotPresent Never]
        resources:
          limits:
            cpu: 0.5
            memory: 1GB #! spec.template.spec.containers[0].resources.limits.memory: "1GB" is not a quantity such as 250m or 1Gi
      - name: app #! spec.template.spec.containers[1]: repeats item 0
---
apiVersion: v1
kind: Service
metadata: {name: dns}
spec:
  ports: [{name: a, port: 53, targetPort: dns}, {name: b, port: 53, protocol: UDP}]
---
apiVersion: v1
kind: Service
metadata: {name: twice}
spec:
  ports:
  - {name: a, port: 53}
  - {name: b, port: 53, protocol: TCP} #! spec.ports[1]: repeats item 0
---
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  tls.key: not base64 s3cret #! data[tls.key]: the value is not base64
---
apiVersion: v1
kind: Namespace
metadata: {name: a.b} #! metadata.name: Invalid value: "a.b": must not contain dots
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "shop:Reader", namespace: ignored}
---
apiVersion: v1 #! spec.containers: Required value
kind: Pod
metadata: {name: empty}
---
apiVersion: v1
kind: Pod
metadata: {name: nothing}
spec: {containers: [null]} #! spec.containers[0].name: required field is missing
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: a123456789b123456789c123456789d123456789e123456789f12} #! metadata.name: Invalid value: "a123456789b123456789c123456789d123456789e123456789f12": must be no more than 52 characters
spec:
  schedule: "0 0 * * *"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: labelled}
spec:
  template:
    metadata:
      labels: {/a: b} #! spec.template.metadata.labels: Invalid value: "/a": prefix part must be non-empty
    spec: {restartPolicy: Never, containers: [{name: a, image: a}]}
---
apiVersion: v1
kind: Servise #! kind: Kubernetes has no kind "Servise" in v1; did you mean "Service"?
metadata: {name: a}
---
apiVersion: v1
kind: Deployment #! kind: Kubernetes has no kind "Deployment" in v1; it is in apps/v1
metadata: {name: a}
---
apiVersion: test.thole.dev/v1
kind: Crate
metadata: {name: sound}
spec: {size: 3, code: null, notes: {anything: [goes]}, ports: [{port: 1}, {port: 1, protocol: UDP}]}
status: {}
---
apiVersion: test.thole.dev/v1
kind: Crate
metadata:
  name: misspelt
  anotations: {} #! metadata.anotations: unknown field; did you mean "annotations"?
spec:
  size: 3
  prots: [] #! spec.prots: unknown field; did you mean "ports"?
---
apiVersion: test.thole.dev/v1
kind: Crate
metadata: {name: out-of-range}
spec:
  size: 11 #! spec.size: Invalid value: 11: should be less than or equal to 10
  code: abc #! spec.code: Invalid value: "abc": should match '^[A-Z]+$'
  limits:
    a.b/c: -1 #! spec.limits[a.b/c]: Invalid value: -1: should be greater than or equal to 0
  copies: -1 #! spec.copies: Invalid value: should be a non-negative integer of 32 bits
---
apiVersion: test.thole.dev/v1
kind: Crate
metadata: {name: same-by-default}
spec:
  size: 3
  ports:
  - {port: 1}
  - {port: 1, protocol: TCP} #! spec.ports[1]: Duplicate value: {"port":1,"protocol":"TCP"}
---
apiVersion: test.thole.dev/v1 #! : Invalid value: this name is taken
kind: Crate
metadata: {name: forbidden}
spec: {size: 1} #! spec.lid: Invalid value: the lid must fit
---
apiVersion: test.thole.dev/v1
kind: Crate
metadata: {name: incomplete}
spec: #! spec.size: Required value
  inner: {apiVersion: v1} #! spec.inner.kind: Required value
---
apiVersion: test.thole.dev/v2 #! apiVersion: the CRD of Crate at testdata/crd.yaml:1 does not serve version v2
kind: Crate
metadata: {name: two}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: box.test.thole.dev} #! metadata.name: Invalid value: "box.test.thole.dev": must be spec.names.plural+"."+spec.group
spec:
  group: test.thole.dev
  scope: Cluster
  names: {kind: Box, plural: boxes}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {description: It has no type.} #! spec.versions[0].schema.openAPIV3Schema.properties.spec.type: Required value: must not be empty for specified object fields
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: blank}
spec:
  selector: #! spec.selector: required field is missing
  template:
    spec:
      containers: [{name: app, image: app}]
