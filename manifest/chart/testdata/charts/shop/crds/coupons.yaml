# Not a template: {{ .Values.replicas }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: coupons.shop.example
spec:
  group: shop.example
  scope: Namespaced
  names: {kind: Coupon, plural: coupons}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Takes {{ placeholders }}.
          properties:
            percent: {type: number, maximum: 99.5, default: 10}
