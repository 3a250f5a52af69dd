# Scrapes the node on Prometheus's own machine. Make the token with
#   waypost token create prometheus --rights monitor > waypost.token
rule_files: [alerts.yml]

scrape_configs:
  - job_name: waypost
    authorization: { credentials_file: waypost.token }
    static_configs:
      - targets: ["127.0.0.1:18011"]
