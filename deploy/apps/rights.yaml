# As Flux's and Argo CD's controllers do, the sync administers the cluster. A tenant is held to its own service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: thole-sync
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-admin
subjects:
- kind: ServiceAccount
  name: thole-sync
  namespace: thole
