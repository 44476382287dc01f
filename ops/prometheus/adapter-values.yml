# Helm values for prometheus-adapter: they give ops/kubernetes/autoscaler.yml its metric.
rules:
  external:
    - seriesQuery: turnstream_consumer_lag_records
      resources: {namespaced: false}
      name: {as: turnstream_consumer_lag_records}
      metricsQuery: sum by (group) (max by (group, topic, partition) (<<.Series>>{<<.LabelMatchers>>}))
