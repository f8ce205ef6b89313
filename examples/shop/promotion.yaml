apiVersion: shop.example.com/v1
kind: Promotion
metadata:
  name: spring-sale
  namespace: shop
  annotations:
    thole.dev/status: optional # The shop also runs without examples/controller, which writes the status.
spec:
  discountPercent: 15
  vouchers: 3
