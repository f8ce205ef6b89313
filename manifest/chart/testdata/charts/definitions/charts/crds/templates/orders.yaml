---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: orders.shop.example
  creationTimestamp: null
  annotations:
    {{- with .Values.annotations }}{{ toYaml . | nindent 4 }}{{ end }}
    generator: by-hand
spec:
  group: shop.example
  scope: Namespaced
  names: {kind: Order, plural: orders}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: |-
            Takes {{`{{ placeholders }}`}}.
            ---
            That line is no marker.
          properties:
            match: {type: string, enum: ["!=", =, =~]}
