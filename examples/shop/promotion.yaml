apiVersion: shop.example.com/v1
kind: Promotion
metadata:
  name: spring-sale
  namespace: shop
spec:
  discountPercent: 15
  vouchers: 3
