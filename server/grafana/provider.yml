apiVersion: 1
providers:
  - {name: griffin-serve, options: {path: /var/lib/grafana/dashboards}}
