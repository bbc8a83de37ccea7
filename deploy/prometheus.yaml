global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: hnstream
    static_configs:
      - targets: ["hnstream:8400"]
