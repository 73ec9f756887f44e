# Prometheus rules for evenscore. Scrape each monitor, or each fleet of replicas, as a job of its own.
groups:
  - name: evenscore-thresholds
    rules:
      - { record: "evenscore:min_impact_ratio", expr: vector(0.8) }
      - { record: "evenscore:max_drift_psi", expr: vector(0.25) }
      - { record: "evenscore:min_drift_rows", expr: vector(1000) }
      - { record: "evenscore:min_group_rows", expr: vector(30) }
      - { record: "evenscore:min_group_coverage", expr: vector(0.8) }
      - { record: "evenscore:max_lag_messages", expr: vector(10000) }
      - { record: "evenscore:max_rejected_ratio", expr: vector(0.05) }
      - { record: "evenscore:max_error_ratio", expr: vector(0.01) }
      - { record: "evenscore:max_latency_seconds", expr: vector(0.5) }
      # How many standard errors a figure must be past its limit. 2.6 is wrong in under 1% of windows.
      - { record: "evenscore:standard_errors", expr: vector(2.6) }

  # W1 does not average, so replicas' histograms are added first, and W1 is measured on the sum.
  - name: evenscore-fleet
    rules:
      - record: job:evenscore_group_rows:sum
        expr: sum by (job, bundle, window, attribute, group, role) (evenscore_group_rows)
      - record: job:evenscore_replicas:count
        expr: count by (job) (count by (job, instance) (evenscore_fleet_grid_step))
      - record: job:evenscore_score_distribution:ratio
        expr: |
          sum by (job, bundle, window, attribute, group, role, score) (evenscore_fleet_cumulative_rows)
          / ignoring (score) group_left () (job:evenscore_group_rows:sum >= scalar(evenscore:min_group_rows))
      - record: job:evenscore_score_distribution:variance
        expr: |
          clamp_min(job:evenscore_score_distribution:ratio * (1 - job:evenscore_score_distribution:ratio), 0)
          * ignoring (score) group_left () (
            sum by (job, bundle, window, attribute, group, role) (evenscore_fleet_squared_weight)
            / job:evenscore_group_rows:sum ^ 2
          )
      - record: job:evenscore_bias_w1:merged
        expr: |
          sum by (job, bundle, window, attribute, group) (abs(
            job:evenscore_score_distribution:ratio{role="compared"}
            - on (job, bundle, window, attribute, score) group_left
            job:evenscore_score_distribution:ratio{role="reference"}
          ))
          * on (job, bundle, window) group_left max by (job, bundle, window) (evenscore_fleet_grid_step)
          and on (job) job:evenscore_replicas:count > 1
      - record: job:evenscore_bias_w1:margin
        expr: |
          sum by (job, bundle, window, attribute, group) (sqrt(
            job:evenscore_score_distribution:variance{role="compared"}
            + on (job, bundle, window, attribute, score) group_left
            job:evenscore_score_distribution:variance{role="reference"}
          ))
          * on (job, bundle, window) group_left max by (job, bundle, window) (evenscore_fleet_grid_step)
          * scalar(evenscore:standard_errors)

      # What the alerts and dashboards read: the fleet's figures, or a lone monitor's own.
      - record: job:evenscore_bias_w1:value
        expr: job:evenscore_bias_w1:merged or max by (job, bundle, window, attribute, group) (evenscore_bias_w1)
      - record: job:evenscore_bias_w1:lower
        expr: |
          clamp_min(job:evenscore_bias_w1:merged - job:evenscore_bias_w1:margin, 0)
          or max by (job, bundle, window, attribute, group) (evenscore_bias_w1_lower)
      - record: job:evenscore_bias_w1:upper
        expr: |
          job:evenscore_bias_w1:merged + job:evenscore_bias_w1:margin
          or max by (job, bundle, window, attribute, group) (evenscore_bias_w1_upper)
      - record: job:evenscore_bias_w1:limit
        expr: min by (job, bundle, window, attribute, group) (evenscore_bias_w1_limit)
      - record: job:evenscore_driver_bias_w1:rise
        expr: |
          max by (job, bundle, window, attribute, group, driver) (
            evenscore_driver_bias_w1 - evenscore_driver_bias_w1_baseline
          )
      - record: job:evenscore_group_decided_rows:sum
        expr: |
          sum by (job, bundle, window, attribute, group, role) (evenscore_group_decided_rows)
          >= scalar(evenscore:min_group_rows)
      - record: job:evenscore_approval:ratio
        expr: |
          sum by (job, bundle, window, attribute, group, role) (evenscore_group_approved_rows)
          / job:evenscore_group_decided_rows:sum
      - record: job:evenscore_approval:variance
        expr: |
          clamp_min(job:evenscore_approval:ratio * (1 - job:evenscore_approval:ratio), 0)
          / job:evenscore_group_decided_rows:sum
      - record: job:evenscore_disparate_impact:ratio
        expr: |
          job:evenscore_approval:ratio{role="compared"}
          / on (job, bundle, window, attribute) group_left () (job:evenscore_approval:ratio{role="reference"} > 0)
      - record: job:evenscore_join_coverage:ratio
        expr: |
          sum by (job, bundle, window, stream) (
            evenscore_join_coverage_ratio * ignoring (stream) group_left evenscore_window_rows
          )
          / ignoring (stream) group_left sum by (job, bundle, window) (evenscore_window_rows)

  - name: evenscore-fairness
    rules:
      - alert: EvenscoreBiasOverLimit
        expr: job:evenscore_bias_w1:value and job:evenscore_bias_w1:lower > job:evenscore_bias_w1:limit
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: >-
            W1 bias for {{ $labels.attribute }} {{ $labels.group }} is {{ printf "%.3f" $value }} over the last
            {{ $labels.window }}, which is over its limit.
            {{- with printf "topk(1, job:evenscore_driver_bias_w1:rise{job=%q,bundle=%q,window=%q,attribute=%q,group=%q} > 0)"
            $labels.job $labels.bundle $labels.window $labels.attribute $labels.group | query }}
            The driver whose bias rose most is {{ . | first | label "driver" }}.{{ end }}
          runbook_url: docs/runbook.md#evenscorebiasoverlimit
      - alert: EvenscoreDisparateImpact
        expr: |
          job:evenscore_disparate_impact:ratio
          and
            job:evenscore_approval:ratio{role="compared"}
            + scalar(evenscore:standard_errors) * sqrt(
              job:evenscore_approval:variance{role="compared"}
              + on (job, bundle, window, attribute) group_left
              job:evenscore_approval:variance{role="reference"} * scalar(evenscore:min_impact_ratio) ^ 2
            )
            < on (job, bundle, window, attribute) group_left
            job:evenscore_approval:ratio{role="reference"} * scalar(evenscore:min_impact_ratio)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            The approval rate for {{ $labels.attribute }} {{ $labels.group }} is {{ printf "%.2f" $value }} of the
            reference group's over the last {{ $labels.window }}.
          runbook_url: docs/runbook.md#evenscoredisparateimpact
      - alert: EvenscoreDrift
        expr: |
          max by (job, bundle, window, driver) (
            (evenscore_driver_drift_psi or on (job, instance, bundle, window, driver) evenscore_score_drift_psi)
            and ignoring (driver) evenscore_window_rows >= scalar(evenscore:min_drift_rows)
          ) > scalar(evenscore:max_drift_psi)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            The distribution of {{ or $labels.driver "the score" }} has moved from the bundle's reference:
            its PSI is {{ printf "%.2f" $value }} over the last {{ $labels.window }}.
          runbook_url: docs/runbook.md#evenscoredrift
      - alert: EvenscoreJoinCoverageLow
        # In every window, since a short one is never well covered when groups take a while to come.
        expr: |
          max by (job, bundle) (job:evenscore_join_coverage:ratio{stream="groups"})
          < scalar(evenscore:min_group_coverage)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Only {{ humanizePercentage $value }} of the rows at {{ $labels.job }} have a group.
          runbook_url: docs/runbook.md#evenscorejoincoveragelow

  - name: evenscore-monitor
    rules:
      - alert: EvenscoreMonitorAbsent
        expr: |
          (up == 0 and on (job, instance) last_over_time(evenscore_monitor_ready[1d]))
          or on () absent(evenscore_monitor_ready)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot scrape {{ or $labels.instance "any evenscore monitor" }}.
          runbook_url: docs/runbook.md#evenscoremonitorabsent
      - alert: EvenscoreMonitorNotReading
        expr: evenscore_monitor_connected * evenscore_monitor_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The monitor {{ $labels.instance }} cannot reach its events, or has not caught up with them.
          runbook_url: docs/runbook.md#evenscoremonitornotreading
      - alert: EvenscoreMonitorStale
        expr: sum by (job) (increase(evenscore_monitor_events_total{stream="scores"}[15m])) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The job {{ $labels.job }} has counted no score for 15 minutes.
          runbook_url: docs/runbook.md#evenscoremonitorstale
      - alert: EvenscoreMonitorLagging
        expr: evenscore_monitor_lag_messages > scalar(evenscore:max_lag_messages)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The monitor {{ $labels.instance }} is {{ humanize $value }} messages behind.
          runbook_url: docs/runbook.md#evenscoremonitorlagging
      - alert: EvenscoreEventsRejected
        expr: |
          sum by (job, stream, reason) (rate(evenscore_monitor_rejected_events_total[5m]))
          / ignoring (reason) group_left () (
            sum by (job, stream) (rate(evenscore_monitor_rejected_events_total[5m]))
            + sum by (job, stream) (rate(evenscore_monitor_events_total[5m]))
          ) > scalar(evenscore:max_rejected_ratio)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ humanizePercentage $value }} of the {{ $labels.stream }} are left out as {{ $labels.reason }}."
          runbook_url: docs/runbook.md#evenscoreeventsrejected

  - name: evenscore-service
    rules:
      - record: job:evenscore_request_errors:ratio_rate5m
        expr: |
          (
            sum by (job) (rate(evenscore_requests_total{status=~"5.."}[5m]))
            or 0 * sum by (job) (rate(evenscore_requests_total[5m]))
          ) / (sum by (job) (rate(evenscore_requests_total[5m])) > 0)
      - record: job:evenscore_request_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum by (job, route, le) (rate(evenscore_request_duration_seconds_bucket[5m])))
      - alert: EvenscoreEventsDropped
        expr: sum by (job, reason) (rate(evenscore_events_dropped_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The service drops {{ humanize $value }} score events a second ({{ $labels.reason }}).
          runbook_url: docs/runbook.md#evenscoreeventsdropped
      - alert: EvenscoreServiceErrors
        expr: job:evenscore_request_errors:ratio_rate5m > scalar(evenscore:max_error_ratio)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ humanizePercentage $value }} of the requests to {{ $labels.job }} fail."
          runbook_url: docs/runbook.md#evenscoreserviceerrors
      - alert: EvenscoreServiceSlow
        expr: job:evenscore_request_duration_seconds:p99_5m{route!="explain"} > scalar(evenscore:max_latency_seconds)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One {{ $labels.route }} request in a hundred takes over {{ humanizeDuration $value }}.
          runbook_url: docs/runbook.md#evenscoreserviceslow
      - alert: EvenscoreUpstreamChanged
        expr: max by (job) (evenscore_upstream_changed) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The model behind {{ $labels.job }} no longer gives the scores that its bundle was fitted on.
          runbook_url: docs/runbook.md#evenscoreupstreamchanged
