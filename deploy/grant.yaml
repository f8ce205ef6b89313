# Lets the sync manage applications in one namespace: thole apply -n NAMESPACE -f deploy/grant.yaml
# Keep the kinds that your repository holds, or has held and is yet to prune.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: thole-sync-apps
rules:
- apiGroups: [""]
  resources: [configmaps, secrets, services, serviceaccounts, persistentvolumeclaims]
  verbs: &manage [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: *manage
- apiGroups: [batch]
  resources: [jobs, cronjobs]
  verbs: *manage
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: *manage
- apiGroups: [networking.k8s.io]
  resources: [ingresses, networkpolicies]
  verbs: *manage
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: *manage
# For the logs of hooks, and to say why something is not ready.
- apiGroups: [""]
  resources: [pods, pods/log]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: thole-sync-apps
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: thole-sync-apps
subjects:
- kind: ServiceAccount
  name: thole-sync
  namespace: thole
