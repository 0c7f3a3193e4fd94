apiVersion: 1

providers:
  - name: glasspool
    type: file
    folder: Glasspool
    options:
      path: /etc/grafana/dashboards
