apiVersion: apps/v1
kind: Deployment
metadata:
  name: turnstream-lag
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream-lag}
  template:
    metadata:
      labels: {app.kubernetes.io/name: turnstream-lag}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "6067"}
    spec:
      # A Service named turnstream-kafka would otherwise inject variables that read as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: lag
          image: turnstream
          args: [lag, --serve, "6067"]
          envFrom:
            - configMapRef: {name: turnstream}
            - secretRef: {name: turnstream-monitor, optional: true}
          ports:
            - {name: metrics, containerPort: 6067}
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
