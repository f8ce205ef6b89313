apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: campaign-controller
rules:
  - apiGroups: [shop.example.com]
    resources: [campaigns]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [shop.example.com]
    resources: [campaigns/status]
    verbs: [update, patch]
  - apiGroups: [shop.example.com]
    resources: [campaigns/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
