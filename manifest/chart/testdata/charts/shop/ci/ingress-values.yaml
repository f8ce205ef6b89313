ingress:
  enabled: yes
  hosts: [shop.example, "*.shop.example"]
labels:
  owner: null
---
replicas: 0
