# What is still wanted.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  colour: red
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  ttlSecondsAfterFinished: 0
  suspend: false
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: migrate
        image: registry.invalid/migrate:1
