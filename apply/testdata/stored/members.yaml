# The members, as the field manager thole applied them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: stored-shop
  labels:
    applyset.kubernetes.io/part-of: applyset-uAepUYXz3xciUpPnOd-1iZTHl8MU3BPwCbefQ7hloWw-v1
  annotations:
    thole.dev/set: stored-shop/shop
    thole.dev/digest: fd212e2c.09ca824a216d0d50a4db52e28efddba8
data:
  colour: red
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: old
  namespace: stored-other
  labels:
    applyset.kubernetes.io/part-of: applyset-uAepUYXz3xciUpPnOd-1iZTHl8MU3BPwCbefQ7hloWw-v1
  annotations:
    thole.dev/set: stored-shop/shop
    thole.dev/digest: 29e517fe.5d5ec28bdc1365ac07b3187a0f0aeeb2
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stored-old
  labels:
    applyset.kubernetes.io/part-of: applyset-uAepUYXz3xciUpPnOd-1iZTHl8MU3BPwCbefQ7hloWw-v1
  annotations:
    thole.dev/set: stored-shop/shop
    thole.dev/digest: 9451b94b.9e8c5f8366f71b0c75e5a28ebe1cf66c
