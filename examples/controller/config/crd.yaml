apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: campaigns.shop.example.com
spec:
  group: shop.example.com
  scope: Namespaced
  names: {kind: Campaign, listKind: CampaignList, plural: campaigns, singular: campaign}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: Campaign is a discount, handed out as a fixed number of vouchers.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [discountPercent]
              properties:
                discountPercent: {type: integer, format: int32, minimum: 1, maximum: 100}
                vouchers: {type: integer, format: int32, minimum: 0, default: 10}
                active:
                  description: A campaign that is not active has no vouchers.
                  type: boolean
                  default: true
                endsAt:
                  description: EndsAt is when the campaign is made inactive.
                  type: string
                  format: date-time
            status:
              type: object
              required: [issued]
              properties:
                issued: {type: integer, format: int32}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [lastTransitionTime, message, reason, status, type]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, minLength: 1, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                      lastTransitionTime: {type: string, format: date-time}
