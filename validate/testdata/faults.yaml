apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  lables: {} #! metadata.lables: unknown field; did you mean "labels"?
spec: #! spec.selector: required field is missing
  replicas: "3" #! spec.replicas: expected a whole number, got text
  minReadySeconds: 3000000000 #! spec.minReadySeconds: 3000000000 does not fit in 32 bits
  template:
    metadata:
      creationTimestamp: null
    spec:
      containers:
      - name: app
        imagePullPolicy: Sometimes #! spec.template.spec.containers[0].imagePullPolicy: "Sometimes" is not one of [Always IfNotPresent Never]
        args: --serve #! spec.template.spec.containers[0].args: expected a list, got text
        resources:
          limits:
            cpu: 0.5
            memory: 1GB #! spec.template.spec.containers[0].resources.limits.memory: "1GB" is not a quantity such as 250m or 1Gi
        readinessProbe:
          tcpSocket: {port: true} #! spec.template.spec.containers[0].readinessProbe.tcpSocket.port: expected a whole number or text, got true or false
      - name: app #! spec.template.spec.containers[1]: repeats item 0
      - image: a #! spec.template.spec.containers[2].name: required field is missing
---
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  tls.key: not base64 s3cret #! data[tls.key]: the value is not base64
---
apiVersion: v1
kind: Secret
metadata: {name: db, namespace: default} #! metadata.name: the object is also defined at testdata/faults.yaml:26
---
apiVersion: v1
kind: Servise #! kind: the server has no kind "Servise" in v1; did you mean "Service"?
metadata: {name: a}
---
apiVersion: v1
kind: service #! kind: the server spells this Service in v1
metadata: {name: a}
---
apiVersion: test.thole.dev/v1
kind: Crate
metadata:
  name: one
  anotations: {} #! metadata.anotations: unknown field; did you mean "annotations"?
spec:
  size: 11 #! spec.size: 11 is too large; the upper limit is 10
  code: abc #! spec.code: "abc" does not match ^[A-Z]+$
  tags: [a, b, a] #! spec.tags[2]: repeats item 0
  owners: [] #! spec.owners: has 0 items, and needs at least 1
  source: {} #! spec.source: none of the allowed forms: url: required field is missing; or path: required field is missing
  notes: {anything: [goes]}
  colour: red #! spec.colour: unknown field
---
apiVersion: test.thole.dev/v2
kind: Crate #! kind: the CRD of Crate in the input does not serve version v2
metadata: {name: two}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: crates.test.thole.dev}
spec:
  group: test.thole.dev
  scope: Namespaced
  names: {kind: Crate, plural: crates}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            required: [size, lid]
            properties:
              size: {type: integer, maximum: 10}
              lid: {type: integer, default: 0}
              code: {type: string, pattern: "^[A-Z]+$"}
              tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
              owners: {type: array, items: {type: string}, minItems: 1}
              notes: {type: object, x-kubernetes-preserve-unknown-fields: true}
              source:
                type: object
                properties: {url: {type: string}, path: {type: string}}
                oneOf: [{required: [url]}, {required: [path]}]
