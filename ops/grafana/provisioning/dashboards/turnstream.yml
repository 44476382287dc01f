apiVersion: 1
providers:
  - name: turnstream
    type: file
    options:
      path: /etc/grafana/dashboards
