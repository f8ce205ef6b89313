apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  namespace: shop
  annotations:
    config.kubernetes.io/depends-on: apps/namespaces/shop/StatefulSet/db
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: registry.invalid/shop/web:1.4.2
          args: [migrate]
          envFrom:
            - configMapRef: {name: web}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sales-report
  namespace: shop
spec:
  schedule: "30 2 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: report
              image: registry.invalid/shop/report:0.9.0
              envFrom:
                - configMapRef: {name: web}
