apiVersion: 1
providers:
  - {name: hnstream, type: file, options: {path: /etc/grafana/dashboards}}
