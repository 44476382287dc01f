apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: turnstream-worker
spec:
  # No `replicas`: autoscaler.yml owns the number.
  serviceName: turnstream-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: turnstream-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "6066"}
    spec:
      # A Service named turnstream-kafka would otherwise inject variables that read as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: turnstream-worker}
      containers:
        - name: worker
          image: turnstream
          args: [worker]
          envFrom:
            - configMapRef: {name: turnstream}
            - secretRef: {name: turnstream-worker, optional: true}
          ports:
            - {name: metrics, containerPort: 6066}
          # It listens once it has reached Kafka. Restoring comes later, and fails only readiness.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/turnstream}
            - {name: tmp, mountPath: /tmp}
      volumes:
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
kind: Service
metadata:
  name: turnstream-worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # a worker that is restoring is worth scraping
  selector: {app.kubernetes.io/name: turnstream-worker}
  ports:
    - {name: metrics, port: 6066}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: turnstream-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: turnstream-worker}
