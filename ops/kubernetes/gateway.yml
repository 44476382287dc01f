apiVersion: apps/v1
kind: Deployment
metadata:
  name: turnstream-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: turnstream-gateway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "4318"}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: turnstream
          args: [gateway]
          envFrom:
            - configMapRef: {name: turnstream}
            # It must hold TURNSTREAM_GATEWAY_TOKEN.
            - secretRef: {name: turnstream-gateway}
          ports:
            - {name: http, containerPort: 4318}
          # Not /readyz: with Kafka down, clients should get the gateway's 503 and its Retry-After.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: turnstream-gateway
spec:
  selector: {app.kubernetes.io/name: turnstream-gateway}
  ports:
    - {name: http, port: 4318}
