apiVersion: v2
name: shop
version: 1.4.0+build.7
appVersion: "2.10"
kubeVersion: ">=1.25.0-0"
annotations: {team: retail}
dependencies:
  - {name: common, version: 1.x}
  - {name: store, version: ~2.1, alias: cache, condition: cache.enabled}
  - name: store
    version: ~2.1
    alias: queue
    tags: [background]
    import-values:
      - {child: service, parent: queueService}
