apiVersion: v1
kind: Namespace
metadata:
  name: thole
  labels:
    pod-security.kubernetes.io/enforce: restricted
