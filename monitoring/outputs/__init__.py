"""What people and Prometheus see: metrics, the status page, rules and dashboards."""
