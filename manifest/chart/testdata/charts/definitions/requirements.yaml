dependencies:
  - {name: crds, version: 0.0.0, condition: crds.enabled}
