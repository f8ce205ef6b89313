apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "common.name" . }}
  labels: {{- include "common.labels" . | nindent 4 }}
  annotations:
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: &selector
      app: {{ .Release.Name }}
  template:
    metadata:
      labels:
        <<: *selector
        {{- toYaml .Values.labels | nindent 8 }}
      annotations:
        checksum: {{ include (print $.Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      containers:
        - name: web
          image: {{ include "shop.image" . }}
          resources: {limits: {memory: {{ .Values.memory | int64 }}, cpu: 0.5}}
      volumes:
        - {name: config, configMap: {name: {{ include "common.name" . }}, defaultMode: 0644}}
{{- if .Values.ingress.enabled }}
---
apiVersion: v1
kind: List
items:
{{- range $i, $host := .Values.ingress.hosts }}
  - apiVersion: {{ ternary "networking.k8s.io/v1" "extensions/v1beta1" (semverCompare ">=1.19-0" $.Capabilities.KubeVersion.Version) }}
    kind: Ingress
    metadata: {name: {{ $.Release.Name }}-{{ $i }}}
    spec: {rules: [{host: {{ quote $host }}}]}
{{- end }}
{{- end }}
---
# Nothing but a comment.
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1" }}
--- # A marker with a comment.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: {{ .Release.Name }}}
spec: {endpoints: [{port: http, honorLabels: yes}]}
{{- end }}
