apiVersion: apps/v1
kind: Deployment
metadata:
  name: turnstream-trajectory-worker
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream-trajectory-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: turnstream-trajectory-worker}
    spec:
      # A Service named turnstream-kafka would otherwise inject variables that read as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trajectory-worker
          image: turnstream
          args: [trajectory-worker]
          envFrom:
            - configMapRef: {name: turnstream}
            - secretRef: {name: turnstream-worker, optional: true}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
