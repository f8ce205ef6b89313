apiVersion: v1
kind: ConfigMap
metadata:
  name: greeter
data:
  greeting: {{ .Values.greeting | quote }}
---
apiVersion: example.invalid/v1
kind: Greeting
metadata:
  name: greeter
text: {{ .Values.greeting | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
spec:
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      containers:
      - name: greeter
        image: registry.invalid/greeter:1
        args: [{{ .Values.greeting | quote }}]
