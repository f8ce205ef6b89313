apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: base
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./fleet/base
  prune: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: web
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./fleet/web
  prune: true
  targetNamespace: fleet
  dependsOn:
  - name: base
  postBuild:
    substitute:
      GREETING: Hello
