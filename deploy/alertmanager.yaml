route:
  receiver: on-call
  group_by: [alertname, job]
receivers:
  # Alerts show in Alertmanager's own page until this receiver is given a webhook, mail or pager.
  - name: on-call
