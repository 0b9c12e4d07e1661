# Scrapes one cluster. Paths start at this file's directory.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager.example:9093]

scrape_configs:
  # The rules take each job whose name starts with "streambook" for one store or cluster.
  - job_name: streambook
    scheme: https
    tls_config: {ca_file: cert.pem}
    authorization: {credentials_file: prometheus.token}
    static_configs:
      - targets: [node-1.example:7420, node-2.example:7420, node-3.example:7420]
