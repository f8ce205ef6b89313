# deploy/sync, for a repository of Flux's or Argo CD's applications.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../sync
- rights.yaml
patches:
- target: {kind: Deployment, name: thole-sync}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --apps}
    - {op: replace, path: /spec/template/spec/containers/0/resources/requests/memory, value: 160Mi}
    - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: XDG_CACHE_HOME, value: /tmp/cache}}
