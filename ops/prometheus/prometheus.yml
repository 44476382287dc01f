# For docker-compose.yml. Elsewhere, keep alerts.yml and find the targets your own way.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: turnstream-worker
    dns_sd_configs:  # the service's name resolves to every replica
      - {names: [worker], type: A, port: 6066}
  - job_name: turnstream-lag
    static_configs:
      - targets: ["lag-exporter:6067"]
  - job_name: turnstream-gateway
    static_configs:
      - targets: ["gateway:4318"]
  - job_name: turnstream-serve
    static_configs:
      - targets: ["serve:6068"]
  - job_name: turnstream-archive
    static_configs:
      - targets: ["archive:6069"]
