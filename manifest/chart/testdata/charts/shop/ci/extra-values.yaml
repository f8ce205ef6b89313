global: {registry: mirror.example}
queue:
  port: &port 5672
  service: {port: *port}
extraObjects:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: "{{ .Release.Name }}-extra"}
    data: {mode: "0644", switch: "on", text: "größe\n\n"}
