apiVersion: 1
providers:
  - name: evenscore
    type: file
    options: { path: /provisioned/dashboards }
