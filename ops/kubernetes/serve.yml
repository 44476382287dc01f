apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: turnstream-serve
spec:
  replicas: 1
  serviceName: turnstream-serve
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: turnstream-serve}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "6068"}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: serve
          image: turnstream
          args: [serve]
          envFrom:
            - configMapRef: {name: turnstream}
            # It must hold TURNSTREAM_SERVE_TOKEN. Add TURNSTREAM_WEBHOOK_URL and TURNSTREAM_WEBHOOK_SECRET for
            # alerts, and AWS_* keys that may read the archive.
            - secretRef: {name: turnstream-serve}
          env:
            - {name: TURNSTREAM_BUDGETS_FILE, value: /etc/turnstream/budgets.toml}
          ports:
            - {name: http, containerPort: 6068}
          # Not /readyz: while it reads the topic for the first time, the page says how far it is.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 12
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/turnstream}
            - {name: budgets, mountPath: /etc/turnstream, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: budgets, configMap: {name: turnstream-budgets}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: turnstream-budgets
data:
  budgets.toml: |
    # [[budget]]
    # label = "customer"
    # period = "month"
    # amount = 500
---
apiVersion: v1
kind: Service
metadata:
  name: turnstream-serve
spec:
  selector: {app.kubernetes.io/name: turnstream-serve}
  ports:
    - {name: http, port: 6068}
