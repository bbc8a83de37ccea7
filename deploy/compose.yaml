# The daemon, Kafka, Redis, Prometheus and Grafana on one machine. Every port is published on
# loopback only. See docs/deployment.md.
name: hnstream

services:
  hnstream:
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      HNSTREAM_KAFKA: kafka:19092
      HNSTREAM_RESULTS_TOPIC: "{pool}-results"
      HNSTREAM_REDIS: redis://redis:6379
      HNSTREAM_WRITE_TOKEN: ${HNSTREAM_TOKEN:?set HNSTREAM_TOKEN to a long random string}
    ports: ["127.0.0.1:8400:8400"]
    read_only: true
    volumes: ["hnstream:/data"]
    depends_on: [kafka, redis]
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped

  redis:
    image: redis:7
    ports: ["127.0.0.1:6379:6379"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${HNSTREAM_TOKEN}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/hnstream.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/hnstream.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/hnstream.json:ro
    restart: unless-stopped

volumes:
  hnstream:
  kafka:
