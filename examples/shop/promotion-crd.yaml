apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: promotions.shop.example.com
spec:
  group: shop.example.com
  scope: Namespaced
  names:
    kind: Promotion
    plural: promotions
    singular: promotion
    shortNames: [promo]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Discount, type: integer, jsonPath: .spec.discountPercent}
        - {name: Vouchers, type: integer, jsonPath: .spec.vouchers}
        - {name: Issued, type: integer, jsonPath: .status.issued}
      schema:
        openAPIV3Schema:
          description: A discount, handed out as a fixed number of vouchers.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [discountPercent, vouchers]
              properties:
                discountPercent:
                  description: What each voucher takes off an order.
                  type: integer
                  minimum: 1
                  maximum: 100
                vouchers:
                  description: How many vouchers should exist.
                  type: integer
                  minimum: 0
            status:
              type: object
              properties:
                observedGeneration:
                  type: integer
                  format: int64
                issued:
                  description: How many vouchers exist.
                  type: integer
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
