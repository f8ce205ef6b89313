global:
  registry: registry.example
replicas: 2
memory: 134217728
image: {name: shop, tag: ""}
labels: {tier: web, owner: retail}
greeting: "Welcome to {{ .Release.Name }} in {{ .Release.Namespace }}"
ingress: {enabled: false, hosts: []}
extraObjects: []
cache: {enabled: true}
tags: {background: true}
