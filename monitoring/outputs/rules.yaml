# Prometheus rules for evenscore. Scrape each monitor, or each fleet of replicas, as a job of its own.
# To add an alert, add it to its group below, with any threshold named here. A test then asks for its entry in
# docs/runbook.md, and its case in tests/monitoring/outputs/rule_cases.yaml.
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
      # Scores that are out of range are no random sample, so few of them can flatter a figure.
      - { record: "evenscore:max_out_of_range_ratio", expr: vector(0.001) }
      - { record: "evenscore:max_stalled_seconds", expr: vector(120) }
      - { record: "evenscore:max_dead_letters", expr: vector(0) }
      - { record: "evenscore:max_spool_ratio", expr: vector(0.5) }
      - { record: "evenscore:max_error_ratio", expr: vector(0.01) }
      - { record: "evenscore:max_latency_seconds", expr: vector(0.5) }
      # The standard errors in a margin of W1 across replicas. 2.6 is wrong in under 1% of windows.
      - { record: "evenscore:standard_errors", expr: vector(2.6) }
      # How far chance reaches in a year of windows: for W1 in such margins, and for a ratio in standard errors.
      - { record: "evenscore:yearly_margins", expr: vector(1.75) }
      - { record: "evenscore:impact_standard_errors", expr: vector(4) }
      # How far from zero a driver's part must be, for an alert to name it.
      - { record: "evenscore:cause_standard_errors", expr: vector(3.2) }

  # W1 does not average, so replicas' histograms are added first, and W1 is measured on the sum.
  - name: evenscore-fleet
    rules:
      - record: job:evenscore_group_rows:sum
        expr: sum by (job, bundle, window, attribute, group, role) (evenscore_group_rows)
      # A replica has no histogram for a group of which it has too few rows.
      - record: job:evenscore_fleet_rows:sum
        expr: sum by (job, bundle, window, attribute, group, role) (evenscore_group_rows and evenscore_fleet_squared_weight)
      - record: job:evenscore_replicas:count
        expr: count by (job) (count by (job, instance) (evenscore_fleet_grid_step))
      - record: job:evenscore_score_distribution:ratio
        expr: |
          sum by (job, bundle, window, attribute, group, role, score) (evenscore_fleet_cumulative_rows)
          / ignoring (score) group_left () (job:evenscore_fleet_rows:sum >= scalar(evenscore:min_group_rows))
      - record: job:evenscore_score_distribution:variance
        expr: |
          clamp_min(job:evenscore_score_distribution:ratio * (1 - job:evenscore_score_distribution:ratio), 0)
          * ignoring (score) group_left () (
            sum by (job, bundle, window, attribute, group, role) (evenscore_fleet_squared_weight)
            / job:evenscore_fleet_rows:sum ^ 2
          )
      # A cell is one step wide, except beyond a regressor's usual range.
      - record: job:evenscore_cell_steps:max
        expr: |
          max by (job, bundle, window, score) (evenscore_fleet_cell_steps)
          or group by (job, bundle, window, score) (job:evenscore_score_distribution:ratio)
      - record: job:evenscore_bias_w1:merged
        expr: |
          sum by (job, bundle, window, attribute, group) (
            abs(
              job:evenscore_score_distribution:ratio{role="compared"}
              - on (job, bundle, window, attribute, score) group_left
              job:evenscore_score_distribution:ratio{role="reference"}
            )
            * on (job, bundle, window, score) group_left job:evenscore_cell_steps:max
          )
          * on (job, bundle, window) group_left max by (job, bundle, window) (evenscore_fleet_grid_step)
          and on (job) job:evenscore_replicas:count > 1
      - record: job:evenscore_bias_w1:margin
        expr: |
          sum by (job, bundle, window, attribute, group) (
            sqrt(
              job:evenscore_score_distribution:variance{role="compared"}
              + on (job, bundle, window, attribute, score) group_left
              job:evenscore_score_distribution:variance{role="reference"}
            )
            * on (job, bundle, window, score) group_left job:evenscore_cell_steps:max
          )
          * on (job, bundle, window) group_left max by (job, bundle, window) (evenscore_fleet_grid_step)
          * scalar(evenscore:standard_errors)

      # Each group's shift since the fit is averaged over the replicas, and a gap's change is their difference.
      - record: job:evenscore_shift:mean
        expr: |
          sum by (job, bundle, window, attribute, group, role, driver) (evenscore_fleet_shift)
          / ignoring (driver) group_left () (job:evenscore_fleet_rows:sum >= scalar(evenscore:min_group_rows))
          and on (job) job:evenscore_replicas:count > 1
      - record: job:evenscore_shift:variance
        expr: |
          sum by (job, bundle, window, attribute, group, role, driver) (evenscore_fleet_shift_variance)
          / ignoring (driver) group_left () job:evenscore_fleet_rows:sum ^ 2
          + max by (job, bundle, window, attribute, group, role, driver) (evenscore_fleet_baseline_variance)
          and job:evenscore_shift:mean
      # The sum of the group's mean score at the fit and now. Its lead over the reference says which way is wider.
      - record: job:evenscore_mean_scores:sum
        expr: |
          2 * max by (job, bundle, window, attribute, group, role) (evenscore_fleet_baseline_score)
          + sum without (driver) (job:evenscore_shift:mean)
      - record: job:evenscore_gap_change:merged
        expr: |
          sum without (role) (
            (
              job:evenscore_shift:mean{role="compared"}
              - on (job, bundle, window, attribute, driver) group_left job:evenscore_shift:mean{role="reference"}
            )
            * ignoring (driver) group_left sgn(
              job:evenscore_mean_scores:sum{role="compared"}
              - on (job, bundle, window, attribute) group_left job:evenscore_mean_scores:sum{role="reference"}
            )
          )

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
      - record: job:evenscore_bias_w1:baseline
        expr: max by (job, bundle, window, attribute, group) (evenscore_bias_w1_baseline)
      - record: job:evenscore_gap_change:value
        expr: |
          job:evenscore_gap_change:merged
          or max by (job, bundle, window, attribute, group, driver) (evenscore_gap_change)
      - record: job:evenscore_gap_change:error
        expr: |
          sqrt(sum without (role) (
            job:evenscore_shift:variance{role="compared"}
            + on (job, bundle, window, attribute, driver) group_left job:evenscore_shift:variance{role="reference"}
          ))
          or max by (job, bundle, window, attribute, group, driver) (evenscore_gap_change_error)
      - record: job:evenscore_gap_change:total
        expr: sum without (driver) (job:evenscore_gap_change:value)
      # The driver whose part of the change is largest beyond noise, if any stands out from it.
      - record: job:evenscore_gap_change:cause
        expr: |
          abs(job:evenscore_gap_change:value) and topk without (driver) (1,
            job:evenscore_gap_change:value * ignoring (driver) group_left sgn(job:evenscore_gap_change:total)
            - job:evenscore_gap_change:error * scalar(evenscore:cause_standard_errors) > 0
          )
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

  # A challenger decides nothing, so its figures raise no alert.
  - name: evenscore-fairness
    rules:
      - alert: EvenscoreBiasOverLimit
        # Some small window of a year passes the limit by chance. So W1 must also have clearly left its baseline.
        expr: |
          job:evenscore_bias_w1:value and job:evenscore_bias_w1:lower > job:evenscore_bias_w1:limit
          unless
            job:evenscore_bias_w1:value
            - scalar(evenscore:yearly_margins) * (job:evenscore_bias_w1:value - job:evenscore_bias_w1:lower)
            <= ((job:evenscore_bias_w1:baseline < job:evenscore_bias_w1:limit) + job:evenscore_bias_w1:limit) / 2
          unless on (job, bundle) evenscore_bundle_info{mode="challenger"}
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: >-
            W1 bias for {{ $labels.attribute }} {{ $labels.group }} is {{ printf "%.3f" $value }} over the last
            {{ $labels.window }}, which is over its limit.
            {{- $own := printf "job=%q,bundle=%q,window=%q,attribute=%q,group=%q"
            $labels.job $labels.bundle $labels.window $labels.attribute $labels.group }}
            {{- with printf "job:evenscore_gap_change:total{%s}" $own | query }}
            The gap for {{ $labels.group }} {{ if lt (. | first | value) 0.0 }}narrowed{{ else }}widened{{ end }} by
            {{ . | first | value | printf "%.3g" | reReplaceAll "^-" "" }} since the fit;
            {{- with printf "job:evenscore_gap_change:cause{%s}" $own | query }}
            {{- $driver := . | first | label "driver" }}
            {{ $driver }} accounts for {{ . | first | value | printf "%.3g" }}
            {{- range printf "topk(1, count by (how) (evenscore_gap_change_info{%s,driver=%q}))" $own $driver | query }},
            as {{ .Labels.how }}{{ end }}.
            {{- else }}
            {{ if printf "job:evenscore_gap_change:error{%s}" $own | query }}no driver stands out from noise.
            {{- else }}the drivers' values are not known.{{ end }}
            {{- end }}
            {{- else }}
            {{- range printf "topk(1, job:evenscore_driver_bias_w1:rise{%s} > 0)" $own | query }}
            The driver whose bias rose most is {{ .Labels.driver }}.
            The bundle lacks this group's baseline for saying more, until `evenscore fit --like` renews it.{{ end }}
            {{- end }}
          runbook_url: docs/runbook.md#evenscorebiasoverlimit
      - alert: EvenscoreDisparateImpact
        expr: |
          job:evenscore_disparate_impact:ratio
          and
            job:evenscore_approval:ratio{role="compared"}
            + scalar(evenscore:impact_standard_errors) * sqrt(
              job:evenscore_approval:variance{role="compared"}
              + on (job, bundle, window, attribute) group_left
              job:evenscore_approval:variance{role="reference"} * scalar(evenscore:min_impact_ratio) ^ 2
            )
            < on (job, bundle, window, attribute) group_left
            job:evenscore_approval:ratio{role="reference"} * scalar(evenscore:min_impact_ratio)
          unless on (job, bundle) evenscore_bundle_info{mode="challenger"}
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
          unless on (job, bundle) evenscore_bundle_info{mode="challenger"}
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
          unless on (job, bundle) evenscore_bundle_info{mode="challenger"}
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Only {{ humanizePercentage $value }} of the rows at {{ $labels.job }} have a group.
          runbook_url: docs/runbook.md#evenscorejoincoveragelow

  - name: evenscore-monitor
    rules:
      - alert: EvenscoreMonitorAbsent
        # A target that is down, however long for; or no monitor at all; or a job that had one and has none.
        expr: |
          (
            up == 0 and on (job, instance)
            (last_over_time(evenscore_monitor_ready[1d]) or ALERTS{alertname="EvenscoreMonitorAbsent"})
          )
          or on () absent(evenscore_monitor_ready)
          or on (job) (
            group by (job) (last_over_time(evenscore_monitor_ready[1d])) unless on (job) evenscore_monitor_ready
            and on () evenscore_monitor_ready
          )
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot scrape {{ or $labels.instance $labels.job "any evenscore monitor" }}.
          runbook_url: docs/runbook.md#evenscoremonitorabsent
      - record: job:evenscore_monitors:count
        expr: count by (job) (evenscore_monitor_ready)
      - alert: EvenscoreMonitorMissing
        # For a replica that has left service discovery. The quantile forgives the extra one of a rolling update.
        expr: |
          job:evenscore_monitors:count < floor(quantile_over_time(0.9, job:evenscore_monitors:count[6h]))
          unless on (job) up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The job {{ $labels.job }} has fewer monitors than it had, and is down to {{ $value }}.
          runbook_url: docs/runbook.md#evenscoremonitormissing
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
      - record: job:evenscore_monitor_rejected_events:ratio_rate5m
        expr: |
          sum by (job, stream, reason) (rate(evenscore_monitor_rejected_events_total[5m]))
          / ignoring (reason) group_left () (
            sum by (job, stream) (rate(evenscore_monitor_rejected_events_total[5m]))
            + sum by (job, stream) (rate(evenscore_monitor_events_total[5m]))
          )
      - alert: EvenscoreEventsRejected
        expr: |
          job:evenscore_monitor_rejected_events:ratio_rate5m > scalar(evenscore:max_rejected_ratio)
          or job:evenscore_monitor_rejected_events:ratio_rate5m{stream="scores", reason="out_of_range"}
          > scalar(evenscore:max_out_of_range_ratio)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ humanizePercentage $value }} of the {{ $labels.stream }} are left out as {{ $labels.reason }}."
          runbook_url: docs/runbook.md#evenscoreeventsrejected
      - alert: EvenscoreFieldsIgnored
        expr: |
          sum by (job, field) (rate(evenscore_monitor_ignored_fields_total[5m]))
          / on (job) group_left sum by (job) (rate(evenscore_monitor_events_total{stream="scores"}[5m]))
          > scalar(evenscore:max_rejected_ratio)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ humanizePercentage $value }} of the scores have a faulty {{ $labels.field }}."
          runbook_url: docs/runbook.md#evenscorefieldsignored
      - alert: EvenscoreReferenceUnclear
        expr: min by (job) (evenscore_monitor_references_clear) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: At {{ $labels.job }}, an attribute has no single reference group, so its bias is not measured.
          runbook_url: docs/runbook.md#evenscorereferenceunclear
      - alert: EvenscoreBundleUnknown
        # Only while its rows still come, since a retired bundle's stay in the windows for a while.
        expr: |
          min by (job, bundle) (evenscore_bundle_known) == 0
          and on (job, bundle) changes(evenscore_bundle_last_event_timestamp_seconds[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The monitor at {{ $labels.job }} lacks bundle {{ $labels.bundle }}, and judges it by another's limits.
          runbook_url: docs/runbook.md#evenscorebundleunknown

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
      - alert: EvenscoreServiceAbsent
        # A target that is down, however long for; or a job that had a service or stream, and has none.
        expr: |
          (
            up == 0 and on (job, instance)
            (last_over_time(evenscore_service_info[1d]) or ALERTS{alertname="EvenscoreServiceAbsent"})
          )
          or on (job) (group by (job) (last_over_time(evenscore_service_info[1d])) unless on (job) evenscore_service_info)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot scrape {{ or $labels.instance "any instance" }} of {{ $labels.job }}.
          runbook_url: docs/runbook.md#evenscoreserviceabsent
      - alert: EvenscoreEventsDropped
        expr: sum by (job, reason) (rate(evenscore_events_dropped_total[5m])) > 0
        for: 1m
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
      - alert: EvenscoreUpstreamDown
        expr: min by (job) (evenscore_upstream_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The model behind {{ $labels.job }} does not answer with usable scores.
          runbook_url: docs/runbook.md#evenscoreupstreamdown
      - alert: EvenscoreReloadFailed
        expr: max by (job) (evenscore_reload_failed or evenscore_monitor_reload_failed) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The job {{ $labels.job }} could not load a new bundle, and keeps the one that it had.
          runbook_url: docs/runbook.md#evenscorereloadfailed
      - alert: EvenscoreLoopRestarting
        expr: |
          sum by (job, loop) (
            increase(evenscore_loop_restarts_total[15m]) or increase(evenscore_monitor_restarts_total[15m])
          ) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The {{ or $labels.loop "reading" }} loop of {{ $labels.job }} failed, and was started again.
          runbook_url: docs/runbook.md#evenscorelooprestarting
      - alert: EvenscoreChallengerFailing
        expr: |
          sum by (job) (rate(evenscore_challenger_rows_total{outcome!="scored"}[5m]))
          / sum by (job) (rate(evenscore_challenger_rows_total[5m])) > scalar(evenscore:max_rejected_ratio)
          or min by (job) (evenscore_challenger_up) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The challenger at {{ $labels.job }} misses rows, so the comparison is incomplete.
          runbook_url: docs/runbook.md#evenscorechallengerfailing

  - name: evenscore-outputs
    rules:
      - alert: EvenscoreEventsFailing
        expr: max by (job) (evenscore_events_failing) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The job {{ $labels.job }} cannot publish its score events, which wait in its spool or memory.
          runbook_url: docs/runbook.md#evenscoreeventsfailing
      - alert: EvenscoreSpoolFilling
        expr: max by (job, instance) (evenscore_spool_bytes / evenscore_spool_limit_bytes) > scalar(evenscore:max_spool_ratio)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The spool of {{ $labels.instance }} is {{ humanizePercentage $value }} full.
          runbook_url: docs/runbook.md#evenscorespoolfilling
      - alert: EvenscoreDecisionLogFailing
        expr: |
          max by (job, instance) (evenscore_log_disk_full) == 1
          or sum by (job, instance) (increase(evenscore_log_dropped_total[5m])) > 0
          or max by (job, instance) (evenscore_log_damaged_journals) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The decision log of {{ $labels.instance }} cannot be written, or has lost rows.
          runbook_url: docs/runbook.md#evenscoredecisionlogfailing

  - name: evenscore-stream
    rules:
      - alert: EvenscoreStreamStalled
        expr: evenscore_stream_seconds_since_progress > scalar(evenscore:max_stalled_seconds)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: >-
            The stream {{ $labels.instance }} has made no progress for {{ humanizeDuration $value }}.
            {{- range printf "evenscore_stream_waiting{job=%q,instance=%q} == 1" $labels.job $labels.instance | query }}
            It waits for the {{ .Labels.on }}.{{ end }}
          runbook_url: docs/runbook.md#evenscorestreamstalled
      - alert: EvenscoreStreamLagging
        expr: sum by (job) (evenscore_stream_lag_messages) > scalar(evenscore:max_lag_messages)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The stream {{ $labels.job }} is {{ humanize $value }} messages behind.
          runbook_url: docs/runbook.md#evenscorestreamlagging
      - alert: EvenscoreRequestsExpired
        # A stream often finds this as it starts, before the first scrape, and then the counter shows no increase.
        expr: |
          sum by (job) (
            increase(evenscore_stream_expired_messages_total[1h]) > 0
            or (evenscore_stream_expired_messages_total > 0 unless evenscore_stream_expired_messages_total offset 1h)
          )
        labels: { severity: critical }
        annotations:
          summary: Kafka deleted requests before the stream {{ $labels.job }} had scored them.
          runbook_url: docs/runbook.md#evenscorerequestsexpired
      - alert: EvenscoreDeadLetters
        expr: sum by (job, reason) (increase(evenscore_stream_dead_letters_total[15m])) > scalar(evenscore:max_dead_letters)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The stream {{ $labels.job }} could not score some requests, and set them aside as {{ $labels.reason }}.
          runbook_url: docs/runbook.md#evenscoredeadletters
