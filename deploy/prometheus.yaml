global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [/provisioned/rules.yaml]
alerting:
  alertmanagers:
    - static_configs: [{ targets: ["alertmanager:9093"] }]
scrape_configs:
  - job_name: evenscore-service
    static_configs: [{ targets: ["service:3000"] }]
  - job_name: evenscore-stream
    static_configs: [{ targets: ["stream:3000"] }]
  - job_name: evenscore-monitor
    static_configs: [{ targets: ["monitor:9464"] }]
