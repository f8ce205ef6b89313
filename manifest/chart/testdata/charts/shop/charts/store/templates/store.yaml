apiVersion: v1
kind: Service
metadata:
  name: {{ include "common.name" . }}
  annotations: {registry: {{ .Values.global.registry }}}
spec:
  ports: [{port: {{ .Values.service.port }}, targetPort: {{ .Values.port }}}]
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "common.name" . }}
data:
  password: {{ randAlphaNum 24 | b64enc }}
