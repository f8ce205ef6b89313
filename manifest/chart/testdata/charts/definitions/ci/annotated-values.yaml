crds:
  annotations: {helm.sh/resource-policy: keep}
