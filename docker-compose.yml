# The whole system on one machine, for trying it out: one broker and no TLS.
# Every published port is on loopback. See docs/guides/deploy.md.
name: turnstream

x-turnstream: &turnstream
  build:
    context: .
    dockerfile: ops/Dockerfile
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 30s
  environment: &settings
    TURNSTREAM_BROKERS: kafka:19092
    TURNSTREAM_SCHEMA_REGISTRY_URL: http://schema-registry:8081
    TURNSTREAM_REDIS_URL: redis://redis:6379/0
    TURNSTREAM_TEMPORAL_HOST: temporal:7233
    TURNSTREAM_TEMPORAL_NAMESPACE: default
    TURNSTREAM_TEMPORAL_TASK_QUEUE: turnstream

x-checked: &checked
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

services:
  worker:
    <<: *turnstream
    command: [worker]
    # Unnamed, so that each replica of `--scale worker=N` has a data folder of its own.
    volumes: [/var/lib/turnstream]
    depends_on:
      kafka: {condition: service_healthy}
      schema-registry: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/readyz')"]

  gateway:
    <<: *turnstream
    command: [gateway]
    environment:
      <<: *settings
      TURNSTREAM_GATEWAY_PORT: "4318"
      TURNSTREAM_GATEWAY_TOKEN: ${TURNSTREAM_GATEWAY_TOKEN:?set it to a secret, such as the output of openssl rand -hex 16}
    ports: ["127.0.0.1:4318:4318"]
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/readyz')"]

  serve:
    <<: *turnstream
    command: [serve]
    environment:
      <<: *settings
      TURNSTREAM_SERVE_PORT: "6068"
      TURNSTREAM_SERVE_TOKEN: ${TURNSTREAM_SERVE_TOKEN:?set it to a secret, such as the output of openssl rand -hex 16}
      TURNSTREAM_ARCHIVE_URL: /var/lib/turnstream-archive
      TURNSTREAM_WEBHOOK_URL: ${TURNSTREAM_WEBHOOK_URL:-}
      TURNSTREAM_WEBHOOK_SECRET: ${TURNSTREAM_WEBHOOK_SECRET:-}
    ports: ["127.0.0.1:6068:6068"]
    volumes: [store:/var/lib/turnstream, archive:/var/lib/turnstream-archive:ro]
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6068/readyz')"]

  archive:
    <<: *turnstream
    command: [archive]
    environment:
      <<: *settings
      TURNSTREAM_ARCHIVE_PORT: "6069"
      TURNSTREAM_ARCHIVE_URL: /var/lib/turnstream-archive
    volumes: [archive:/var/lib/turnstream-archive]
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6069/readyz')"]

  trajectory-worker:
    <<: *turnstream
    command: [trajectory-worker]
    depends_on:
      temporal: {condition: service_healthy}
    healthcheck:
      <<: *checked
      interval: 30s
      test: [CMD, turnstream, doctor, --only, temporal]

  lag-exporter:
    <<: *turnstream
    command: [lag, --serve, "6067"]
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6067/metrics')"]

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://:9092,DOCKER://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,DOCKER://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,DOCKER:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: DOCKER
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # The defaults ask for three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *checked
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]

  schema-registry:
    image: confluentinc/cp-schema-registry:7.9.2
    restart: unless-stopped
    ports: ["127.0.0.1:8081:8081"]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: schema-registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:19092
      SCHEMA_REGISTRY_KAFKASTORE_TOPIC_REPLICATION_FACTOR: 1
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8081/subjects"]

  redis:
    image: redis:8.2.2-alpine
    restart: unless-stopped
    # It holds only the relay's schedule, which is worthless a second later.
    command: [redis-server, --save, ""]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *checked
      test: [CMD, redis-cli, ping]

  temporal:
    image: temporalio/temporal:1.8.2
    restart: unless-stopped
    # Its user can write only at home.
    command: [server, start-dev, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: [temporal:/home/temporal]
    healthcheck:
      <<: *checked
      test: [CMD, temporal, operator, cluster, health, --address, "127.0.0.1:7233"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: [./ops/prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./ops/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/grafana/dashboards:/etc/grafana/dashboards:ro
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a secret, for Grafana's user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/turnstream.json
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  store:
  archive:
  kafka:
  temporal:
  prometheus:
