apiVersion: apps/v1
kind: Deployment
metadata:
  name: thole-sync
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: thole-sync
  template:
    metadata:
      labels:
        app.kubernetes.io/name: thole-sync
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: thole-sync
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: thole-sync
      containers:
      - name: sync
        image: registry.invalid/thole:devel
        args:
        - sync
        - --applyset=main
        - --git=$(GIT_URL)
        - --ref=$(GIT_REF)
        - --path=$(GIT_PATH)
        - --interval=$(INTERVAL)
        - --known-hosts=/etc/thole/known_hosts
        - --listen=:8080
        - --log-format=json
        envFrom:
        - configMapRef:
            name: thole-sync
        env:
        - name: THOLE_GIT_TOKEN
          valueFrom:
            secretKeyRef:
              name: thole-git-token
              key: token
              optional: true
        - name: THOLE_WEBHOOK_SECRET
          valueFrom:
            secretKeyRef:
              name: thole-webhook
              key: token
              optional: true
        ports:
        - name: http
          containerPort: 8080
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 50m
            memory: 64Mi
          limits:
            memory: 1Gi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - name: settings
          mountPath: /etc/thole
          readOnly: true
        - name: scratch
          mountPath: /tmp
      volumes:
      - name: settings
        configMap:
          name: thole-sync
      - name: scratch
        emptyDir:
          sizeLimit: 2Gi
