# Its metric comes from prometheus-adapter, set up with ops/prometheus/adapter-values.yml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: turnstream-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: turnstream-worker}
  minReplicas: 2
  maxReplicas: 8  # TURNSTREAM_PARTITIONS: a worker beyond that gets nothing to do
  metrics:
    - type: External
      external:
        metric:
          name: turnstream_consumer_lag_records
          selector:
            matchLabels: {group: turnstream}  # TURNSTREAM_APP_ID
        target: {type: AverageValue, averageValue: "500000"}
  # Each change moves partitions, and lag rises while they are restored. So change seldom.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 180
      policies:
        - {type: Pods, value: 2, periodSeconds: 300}
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies:
        - {type: Pods, value: 1, periodSeconds: 900}
