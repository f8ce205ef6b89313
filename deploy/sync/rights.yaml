apiVersion: v1
kind: ServiceAccount
metadata:
  name: thole-sync
---
# Empty until the key is made.
apiVersion: v1
kind: Secret
metadata:
  name: thole-deploy-key
---
# What the sync of the set "main" needs for itself. A right to create cannot be limited by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: thole-sync
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [thole-deploy-key]
  verbs: [get, update]
# The set's history. With --history=0 it can go.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [thole-set-main]
  verbs: [get, update]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [thole-sync-main]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# Pruning looks for members in the set's own namespace too. These are the kinds of grant.yaml.
- apiGroups: [""]
  resources: [configmaps, secrets, services, serviceaccounts, persistentvolumeclaims]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [list]
- apiGroups: [batch]
  resources: [jobs, cronjobs]
  verbs: [list]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list]
- apiGroups: [networking.k8s.io]
  resources: [ingresses, networkpolicies]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: thole-sync
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: thole-sync
subjects:
- kind: ServiceAccount
  name: thole-sync
