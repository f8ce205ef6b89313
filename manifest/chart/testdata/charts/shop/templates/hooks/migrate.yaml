apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: pre-install, pre-upgrade
    helm.sh/hook-weight: "-5"
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: "{{ include "shop.image" . }}"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test-{{ randAlphaNum 12 | lower }}
  annotations: {helm.sh/hook: test-success}
spec:
  containers: [{name: test, image: "{{ include "shop.image" . }}"}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: for-helm-2
  annotations: {helm.sh/hook: crd-install}
