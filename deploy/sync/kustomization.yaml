apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: thole
resources:
- namespace.yaml
- rights.yaml
- deployment.yaml
configMapGenerator:
- name: thole-sync
  literals:
  - GIT_URL=ssh://git@git.invalid/shop.git
  - GIT_REF=main
  - GIT_PATH=.
  - INTERVAL=1m
  # The git server's lines from ssh-keyscan, once you have checked their fingerprints.
  - known_hosts=
