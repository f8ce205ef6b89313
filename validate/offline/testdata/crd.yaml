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
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.copies, statusReplicasPath: .status.copies}
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-validations:
        - {rule: "self.metadata.name != 'forbidden'", message: this name is taken}
        properties:
          status:
            type: object
            required: [copies]
            properties: {copies: {type: integer}}
          spec:
            type: object
            required: [size, lid]
            x-kubernetes-validations:
            - {rule: self.lid < self.size, message: the lid must fit, fieldPath: .lid}
            - {rule: self.size == oldSelf.size, message: the size cannot change}
            properties:
              size: {type: integer, maximum: 10}
              lid: {type: integer, default: 2}
              copies: {type: integer}
              code: {type: string, pattern: "^[A-Z]+$"}
              limits: {type: object, additionalProperties: {type: integer, minimum: 0}}
              notes: {type: object, x-kubernetes-preserve-unknown-fields: true}
              inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
              ports:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [port, protocol]
                items:
                  type: object
                  required: [port]
                  properties: {port: {type: integer}, protocol: {type: string, default: TCP}}
