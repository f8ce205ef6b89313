apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.GROUP}
spec:
  group: GROUP
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
          spec:
            type: object
            properties:
              replicas: {type: integer}
              mode: {type: string, default: plain}
              settings: {type: object, additionalProperties: {type: string}}
              sealed: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
              steps: {type: array, items: {type: string}}
              tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
              free: {type: object, x-kubernetes-preserve-unknown-fields: true}
              parts:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    size: {type: integer}
                    notes: {type: object, additionalProperties: {type: string}}
---
apiVersion: GROUP/v1
kind: Gadget
metadata: {name: full, labels: {a: b}}
spec:
  replicas: 1
  mode: plain
  settings: {a: "1", b: "2"}
  sealed: {a: "1", b: "2"}
  steps: [a, b]
  tags: [a, b]
  free: {deep: {only: 1}, list: [{a: 1}], none: {}}
  parts: [{name: a, size: 1, notes: {only: one}}, {name: b}]
---
apiVersion: GROUP/v1
kind: Gadget
metadata: {name: lone-key}
spec: {settings: {only: one}}
---
apiVersion: GROUP/v1
kind: Gadget
metadata: {name: lone-item}
spec: {tags: [only], parts: [{name: only}]}
---
apiVersion: GROUP/v1
kind: Gadget
metadata: {name: hollow}
spec: {settings: {}, sealed: {}, free: {}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: map, annotations: {a: b}}
data: {only: one, blank: ""}
---
apiVersion: v1
kind: Secret
metadata: {name: secret}
stringData: {user: ours}
---
apiVersion: v1
kind: Service
metadata: {name: service}
spec:
  clusterIP: None
  selector: {app: web}
  ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: role}
rules: [{apiGroups: [""], resources: [pods], verbs: [get, list]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: policy}
spec: {podSelector: {}, ingress: [{}], policyTypes: [Ingress]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: deployment, labels: {app: web}}
spec:
  replicas: 0
  paused: true
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      hostNetwork: false
      nodeSelector: {disk: fast}
      tolerations: [{key: a, operator: Exists}]
      volumes: [{name: scratch, emptyDir: {}}]
      containers:
      - name: app
        image: registry.invalid/web:1
        args: [a, b]
        env: [{name: A, value: "1"}, {name: B, value: ""}]
        ports: [{containerPort: 8080}]
        resources: {limits: {cpu: 500m}}
