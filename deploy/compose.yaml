# The whole stack on one machine, to try it out. Every port is on loopback, and nothing asks for a password.
#
#     BUNDLE=/path/to/bundle docker compose -f deploy/compose.yaml up --build
#
# Send requests to port 3000, or to the topic `requests` on port 9094. The decision log is in the volume `data`.
name: evenscore

x-evenscore: &evenscore
  build: { context: .., dockerfile: deploy/Dockerfile }
  environment:
    EVENSCORE_BUNDLE: /bundle
    EVENSCORE_HOST: 0.0.0.0
    EVENSCORE_EVENTS: kafka://kafka:9092/scores
    EVENSCORE_JSON_LOGS: "true"
  volumes: ["${BUNDLE:?Set BUNDLE to the absolute path of a bundle}:/bundle:ro", "data:/data"]
  depends_on:
    topics: { condition: service_completed_successfully }
  restart: unless-stopped

services:
  service:
    <<: *evenscore
    command: serve --log /data/decisions --spool /data/spool
    ports: ["127.0.0.1:3000:3000"]

  stream:
    <<: *evenscore
    command: stream --from kafka://kafka:9092/requests --to kafka://kafka:9092/results --log /data/decisions --port 3000

  monitor:
    <<: *evenscore
    command: monitor --group-events kafka://kafka:9092/groups --label-events kafka://kafka:9092/labels
    ports: ["127.0.0.1:9464:9464"]

  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9094:9094"]

  topics:
    image: apache/kafka:4.1.1
    depends_on: [kafka]
    entrypoint: [sh, -ec]
    command:
      - |
        for topic in requests requests.dead-letter results scores groups labels; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic $$topic --partitions 6
        done

  provision:
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: provision /provisioned --force
    user: root
    volumes: ["provisioned:/provisioned"]

  prometheus:
    image: prom/prometheus:v2.53.0
    depends_on:
      provision: { condition: service_completed_successfully }
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro", "provisioned:/provisioned:ro"]
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.27.0
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    volumes: ["./alertmanager.yaml:/etc/alertmanager/alertmanager.yml:ro"]
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:11.6.0
    depends_on:
      provision: { condition: service_completed_successfully }
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/evenscore.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/evenscore.yaml:ro
      - provisioned:/provisioned:ro
    ports: ["127.0.0.1:3001:3000"]

volumes:
  data:
  provisioned:
