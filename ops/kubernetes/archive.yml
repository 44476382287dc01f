apiVersion: apps/v1
kind: Deployment
metadata:
  name: turnstream-archive
spec:
  replicas: 1  # two at once, as in a rollout, are safe
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream-archive}
  template:
    metadata:
      labels: {app.kubernetes.io/name: turnstream-archive}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "6069"}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: archive
          image: turnstream
          args: [archive]
          envFrom:
            - configMapRef: {name: turnstream}
            # Kafka's credentials, and the AWS_* keys of the bucket unless the pod has a role.
            - secretRef: {name: turnstream-archive, optional: true}
          ports:
            - {name: metrics, containerPort: 6069}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
