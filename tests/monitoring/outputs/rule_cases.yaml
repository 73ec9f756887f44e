# Cases for `promtool test rules`. Each job is named for whether its alert should fire.
rule_files: [../../../monitoring/outputs/rules.yaml]
evaluation_interval: 1m
tests:
  - name: bias is over the limit only when its lower bound is, and a stored bundle's alert names a driver
    interval: 1m
    input_series:
      - { series: 'evenscore_bias_w1{job="fires", window="1h", attribute="sex", group="f"}', values: 0.2x10 }
      - { series: 'evenscore_bias_w1_lower{job="fires", window="1h", attribute="sex", group="f"}', values: 0.15x10 }
      - { series: 'evenscore_bias_w1_limit{job="fires", window="1h", attribute="sex", group="f"}', values: 0.1x10 }
      - { series: 'evenscore_driver_bias_w1{job="fires", window="1h", attribute="sex", group="f", driver="income"}', values: 0.09x10 }
      - { series: 'evenscore_driver_bias_w1_baseline{job="fires", window="1h", attribute="sex", group="f", driver="income"}', values: 0.08x10 }
      - { series: 'evenscore_driver_bias_w1{job="fires", window="1h", attribute="sex", group="f", driver="debt"}', values: 0.06x10 }
      - { series: 'evenscore_driver_bias_w1_baseline{job="fires", window="1h", attribute="sex", group="f", driver="debt"}', values: 0.01x10 }
      - { series: 'evenscore_bias_w1{job="silent"}', values: 0.2x10 }
      - { series: 'evenscore_bias_w1_lower{job="silent"}', values: 0.09x10 }
      - { series: 'evenscore_bias_w1_limit{job="silent"}', values: 0.1x10 }
      - { series: 'evenscore_bias_w1_baseline{job="fires", window="1h", attribute="sex", group="f"}', values: 0.08x10 }
      # A small window, with an interval so wide that a year's chance explains it.
      - { series: 'evenscore_bias_w1{job="silent", window="1m"}', values: 0.25x10 }
      - { series: 'evenscore_bias_w1_lower{job="silent", window="1m"}', values: 0.11x10 }
      - { series: 'evenscore_bias_w1_limit{job="silent", window="1m"}', values: 0.1x10 }
      - { series: 'evenscore_bias_w1_baseline{job="silent", window="1m"}', values: 0.08x10 }
    alert_rule_test:
      - { alertname: EvenscoreBiasOverLimit, eval_time: 3m, exp_alerts: [] }
      - alertname: EvenscoreBiasOverLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: fires, window: 1h, attribute: sex, group: f, severity: critical }
            exp_annotations:
              summary: W1 bias for sex f is 0.200 over the last 1h, which is over its limit. The driver whose bias rose most is debt. The bundle lacks this group's baseline for saying more, until `evenscore fit --like` renews it.
              runbook_url: docs/runbook.md#evenscorebiasoverlimit

  - name: two replicas that are biased in opposite ways make a fleet with no bias
    interval: 1m
    input_series:
      - { series: 'evenscore_fleet_grid_step{job="silent", instance="1"}', values: 1x10 }
      - { series: 'evenscore_fleet_grid_step{job="silent", instance="2"}', values: 1x10 }
      - { series: 'evenscore_group_rows{job="silent", instance="1", role="reference", group="m"}', values: 100x10 }
      - { series: 'evenscore_group_rows{job="silent", instance="2", role="reference", group="m"}', values: 100x10 }
      - { series: 'evenscore_group_rows{job="silent", instance="1", role="compared", group="f"}', values: 100x10 }
      - { series: 'evenscore_group_rows{job="silent", instance="2", role="compared", group="f"}', values: 100x10 }
      - { series: 'evenscore_fleet_squared_weight{job="silent", instance="1", role="reference", group="m"}', values: 100x10 }
      - { series: 'evenscore_fleet_squared_weight{job="silent", instance="2", role="reference", group="m"}', values: 100x10 }
      - { series: 'evenscore_fleet_squared_weight{job="silent", instance="1", role="compared", group="f"}', values: 100x10 }
      - { series: 'evenscore_fleet_squared_weight{job="silent", instance="2", role="compared", group="f"}', values: 100x10 }
      - { series: 'evenscore_fleet_cumulative_rows{job="silent", instance="1", role="reference", group="m", score="0"}', values: 25x10 }
      - { series: 'evenscore_fleet_cumulative_rows{job="silent", instance="2", role="reference", group="m", score="0"}', values: 75x10 }
      - { series: 'evenscore_fleet_cumulative_rows{job="silent", instance="1", role="compared", group="f", score="0"}', values: 75x10 }
      - { series: 'evenscore_fleet_cumulative_rows{job="silent", instance="2", role="compared", group="f", score="0"}', values: 25x10 }
      - { series: 'evenscore_bias_w1{job="silent", instance="1", group="f"}', values: 0.5x10 }
      - { series: 'evenscore_bias_w1_lower{job="silent", instance="1", group="f"}', values: 0.3x10 }
      - { series: 'evenscore_bias_w1_limit{job="silent", instance="1", group="f"}', values: 0.1x10 }
    promql_expr_test:
      - expr: job:evenscore_bias_w1:value + round(job:evenscore_bias_w1:margin * 1000)
        eval_time: 10m
        exp_samples: [{ labels: '{job="silent", group="f"}', value: 130 }] # 2.6 × √(2 × 0.25 / 200)
    alert_rule_test:
      - { alertname: EvenscoreBiasOverLimit, eval_time: 10m, exp_alerts: [] }

  - name: disparate impact needs enough rows to be sure
    interval: 1m
    input_series:
      - { series: 'evenscore_group_decided_rows{job="fires", window="1h", attribute="sex", role="reference", group="m"}', values: 1000x20 }
      - { series: 'evenscore_group_approved_rows{job="fires", window="1h", attribute="sex", role="reference", group="m"}', values: 500x20 }
      - { series: 'evenscore_group_decided_rows{job="fires", window="1h", attribute="sex", role="compared", group="f"}', values: 1000x20 }
      - { series: 'evenscore_group_approved_rows{job="fires", window="1h", attribute="sex", role="compared", group="f"}', values: 300x20 }
      - { series: 'evenscore_group_decided_rows{job="silent", role="reference", group="m"}', values: 1000x20 }
      - { series: 'evenscore_group_approved_rows{job="silent", role="reference", group="m"}', values: 500x20 }
      - { series: 'evenscore_group_decided_rows{job="silent", role="compared", group="f"}', values: 50x20 }
      - { series: 'evenscore_group_approved_rows{job="silent", role="compared", group="f"}', values: 15x20 }
    alert_rule_test:
      - alertname: EvenscoreDisparateImpact
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, window: 1h, attribute: sex, group: f, role: compared, severity: warning }
            exp_annotations:
              summary: The approval rate for sex f is 0.60 of the reference group's over the last 1h.
              runbook_url: docs/runbook.md#evenscoredisparateimpact

  - name: drift is a high PSI on enough rows
    interval: 1m
    input_series:
      - { series: 'evenscore_window_rows{job="fires", window="1h"}', values: 5000x20 }
      - { series: 'evenscore_score_drift_psi{job="fires", window="1h"}', values: 0.3x20 }
      - { series: 'evenscore_driver_drift_psi{job="fires", window="1h", driver="income"}', values: 2x20 }
      - { series: 'evenscore_driver_drift_psi{job="fires", window="1h", driver="debt"}', values: 0.2x20 }
      - { series: 'evenscore_window_rows{job="silent"}', values: 50x20 }
      - { series: 'evenscore_driver_drift_psi{job="silent", driver="income"}', values: 2x20 }
    alert_rule_test:
      - alertname: EvenscoreDrift
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, window: 1h, driver: income, severity: warning }
            exp_annotations:
              summary: "The distribution of income has moved from the bundle's reference: its PSI is 2.00 over the last 1h."
              runbook_url: docs/runbook.md#evenscoredrift
          - exp_labels: { job: fires, window: 1h, severity: warning }
            exp_annotations:
              summary: "The distribution of the score has moved from the bundle's reference: its PSI is 0.30 over the last 1h."
              runbook_url: docs/runbook.md#evenscoredrift

  - name: coverage is low only for groups, and only when it is low in every window
    interval: 1m
    input_series:
      - { series: 'evenscore_window_rows{job="fires"}', values: 100x40 }
      - { series: 'evenscore_join_coverage_ratio{job="fires", stream="groups"}', values: 0.5x40 }
      - { series: 'evenscore_window_rows{job="silent", window="1m"}', values: 100x40 }
      - { series: 'evenscore_window_rows{job="silent", window="1h"}', values: 6000x40 }
      - { series: 'evenscore_join_coverage_ratio{job="silent", window="1m", stream="groups"}', values: 0.1x40 }
      - { series: 'evenscore_join_coverage_ratio{job="silent", window="1h", stream="groups"}', values: 0.95x40 }
      - { series: 'evenscore_join_coverage_ratio{job="silent", window="1h", stream="labels"}', values: 0x40 }
    alert_rule_test:
      - alertname: EvenscoreJoinCoverageLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: fires, severity: warning }
            exp_annotations:
              summary: Only 50% of the rows at fires have a group.
              runbook_url: docs/runbook.md#evenscorejoincoveragelow

  - name: one monitor goes down, and then the other is no longer a target
    interval: 1m
    input_series:
      - { series: 'up{job="fires", instance="a"}', values: 1x9 0x10 }
      - { series: 'evenscore_monitor_ready{job="fires", instance="a"}', values: 1x9 stale }
      - { series: 'evenscore_monitor_ready{job="silent", instance="b"}', values: 1x20 stale }
      - { series: 'up{job="unrelated", instance="c"}', values: 0x40 }
    alert_rule_test:
      - { alertname: EvenscoreMonitorAbsent, eval_time: 9m, exp_alerts: [] }
      - alertname: EvenscoreMonitorAbsent
        eval_time: 19m
        exp_alerts:
          - exp_labels: { job: fires, instance: a, severity: critical }
            exp_annotations:
              summary: Prometheus cannot scrape a.
              runbook_url: docs/runbook.md#evenscoremonitorabsent
      - alertname: EvenscoreMonitorAbsent
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus cannot scrape any evenscore monitor.
              runbook_url: docs/runbook.md#evenscoremonitorabsent

  - name: a monitor that is cut off, stale, behind or rejecting events
    interval: 1m
    input_series:
      - { series: 'evenscore_monitor_connected{job="fires", instance="a"}', values: 0x30 }
      - { series: 'evenscore_monitor_ready{job="fires", instance="a"}', values: 1x30 }
      - { series: 'evenscore_monitor_lag_messages{job="fires", instance="a"}', values: 50000x30 }
      - { series: 'evenscore_monitor_events_total{job="fires", stream="scores"}', values: 7x30 }
      - { series: 'evenscore_monitor_rejected_events_total{job="fires", stream="scores", reason="late"}', values: 0+60x30 }
      - { series: 'evenscore_monitor_connected{job="silent"}', values: 1x30 }
      - { series: 'evenscore_monitor_ready{job="silent"}', values: 1x28 0 0 }
      - { series: 'evenscore_monitor_lag_messages{job="silent"}', values: 10x28 50000 50000 }
      - { series: 'evenscore_monitor_events_total{job="silent", stream="scores"}', values: 0+600x30 }
      - { series: 'evenscore_monitor_rejected_events_total{job="silent", stream="scores", reason="late"}', values: 0+1x30 }
    alert_rule_test:
      - alertname: EvenscoreMonitorNotReading
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: fires, instance: a, severity: critical }
            exp_annotations:
              summary: The monitor a cannot reach its events, or has not caught up with them.
              runbook_url: docs/runbook.md#evenscoremonitornotreading
      - alertname: EvenscoreMonitorStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: fires, severity: warning }
            exp_annotations:
              summary: The job fires has counted no score for 15 minutes.
              runbook_url: docs/runbook.md#evenscoremonitorstale
      - alertname: EvenscoreMonitorLagging
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: fires, instance: a, severity: warning }
            exp_annotations:
              summary: The monitor a is 50k messages behind.
              runbook_url: docs/runbook.md#evenscoremonitorlagging
      - alertname: EvenscoreEventsRejected
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: fires, stream: scores, reason: late, severity: warning }
            exp_annotations:
              summary: 100% of the scores are left out as late.
              runbook_url: docs/runbook.md#evenscoreeventsrejected

  - name: a service that drops events, fails, is slow, or whose model has changed
    interval: 1m
    input_series:
      - { series: 'evenscore_events_dropped_total{job="fires", reason="broker"}', values: 0+120x20 }
      - { series: 'evenscore_requests_total{job="fires", status="200"}', values: 0+90x20 }
      - { series: 'evenscore_requests_total{job="fires", status="502"}', values: 0+10x20 }
      - { series: 'evenscore_request_duration_seconds_bucket{job="fires", route="score", le="1"}', values: 0+50x20 }
      - { series: 'evenscore_request_duration_seconds_bucket{job="fires", route="score", le="+Inf"}', values: 0+100x20 }
      - { series: 'evenscore_upstream_changed{job="fires"}', values: 1x20 }
      - { series: 'evenscore_events_dropped_total{job="silent", reason="broker"}', values: 500x20 }
      - { series: 'evenscore_requests_total{job="silent", status="400"}', values: 0+100x20 }
      - { series: 'evenscore_request_duration_seconds_bucket{job="silent", route="score", le="0.1"}', values: 0+100x20 }
      - { series: 'evenscore_request_duration_seconds_bucket{job="silent", route="score", le="+Inf"}', values: 0+100x20 }
      - { series: 'evenscore_upstream_changed{job="silent"}', values: 0x20 }
    alert_rule_test:
      - alertname: EvenscoreEventsDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, reason: broker, severity: warning }
            exp_annotations:
              summary: The service drops 2 score events a second (broker).
              runbook_url: docs/runbook.md#evenscoreeventsdropped
      - alertname: EvenscoreServiceErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, severity: critical }
            exp_annotations:
              summary: 10% of the requests to fires fail.
              runbook_url: docs/runbook.md#evenscoreserviceerrors
      - alertname: EvenscoreServiceSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, route: score, severity: warning }
            exp_annotations:
              summary: One score request in a hundred takes over 1s.
              runbook_url: docs/runbook.md#evenscoreserviceslow
      - alertname: EvenscoreUpstreamChanged
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, severity: critical }
            exp_annotations:
              summary: The model behind fires no longer gives the scores that its bundle was fitted on.
              runbook_url: docs/runbook.md#evenscoreupstreamchanged

  - name: a service goes down or leaves discovery, while another only changes its pods
    interval: 1m
    input_series:
      - { series: 'up{job="down", instance="a"}', values: 1x4 0x20 }
      - { series: 'evenscore_service_info{job="down", instance="a"}', values: 1x4 stale }
      - { series: 'evenscore_service_info{job="gone", instance="a"}', values: 1x4 stale }
      - { series: 'evenscore_service_info{job="silent", instance="old"}', values: 1x4 stale }
      - { series: 'evenscore_service_info{job="silent", instance="new"}', values: _x4 1x20 }
      - { series: 'up{job="unrelated", instance="c"}', values: 0x20 }
    alert_rule_test:
      - { alertname: EvenscoreServiceAbsent, eval_time: 4m, exp_alerts: [] }
      - alertname: EvenscoreServiceAbsent
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: down, instance: a, severity: critical }
            exp_annotations:
              summary: Prometheus cannot scrape a of down.
              runbook_url: docs/runbook.md#evenscoreserviceabsent
          - exp_labels: { job: gone, severity: critical }
            exp_annotations:
              summary: Prometheus cannot scrape any instance of gone.
              runbook_url: docs/runbook.md#evenscoreserviceabsent

  - name: one of two monitors vanishes, as a replica or as a job, while a rolling update is no loss
    interval: 1m
    input_series:
      - { series: 'evenscore_monitor_ready{job="fires", instance="a"}', values: 1x60 }
      - { series: 'evenscore_monitor_ready{job="fires", instance="b"}', values: 1x30 stale }
      - { series: 'evenscore_monitor_ready{job="gone", instance="a"}', values: 1x30 stale }
      - { series: 'evenscore_monitor_ready{job="silent", instance="old"}', values: 1x30 stale }
      - { series: 'evenscore_monitor_ready{job="silent", instance="new"}', values: _x29 1x40 }
    alert_rule_test:
      - { alertname: EvenscoreMonitorMissing, eval_time: 30m, exp_alerts: [] }
      - alertname: EvenscoreMonitorMissing
        eval_time: 50m
        exp_alerts:
          - exp_labels: { job: fires, severity: warning }
            exp_annotations:
              summary: The job fires has fewer monitors than it had, and is down to 1.
              runbook_url: docs/runbook.md#evenscoremonitormissing
      - alertname: EvenscoreMonitorAbsent
        eval_time: 50m
        exp_alerts:
          - exp_labels: { job: gone, severity: critical }
            exp_annotations:
              summary: Prometheus cannot scrape gone.
              runbook_url: docs/runbook.md#evenscoremonitorabsent

  - name: a challenger's bias raises no alert
    interval: 1m
    input_series:
      - { series: 'evenscore_bias_w1{job="silent", bundle="b"}', values: 0.2x20 }
      - { series: 'evenscore_bias_w1_lower{job="silent", bundle="b"}', values: 0.15x20 }
      - { series: 'evenscore_bias_w1_limit{job="silent", bundle="b"}', values: 0.1x20 }
      - { series: 'evenscore_window_rows{job="silent", bundle="b"}', values: 5000x20 }
      - { series: 'evenscore_score_drift_psi{job="silent", bundle="b"}', values: 2x20 }
      - { series: 'evenscore_bundle_info{job="silent", bundle="b", mode="challenger"}', values: 1x20 }
    alert_rule_test:
      - { alertname: EvenscoreBiasOverLimit, eval_time: 20m, exp_alerts: [] }
      - { alertname: EvenscoreDrift, eval_time: 20m, exp_alerts: [] }

  - name: a monitor that leaves out extreme scores, ignores a field, or lacks a reference or a bundle
    interval: 1m
    input_series:
      - { series: 'evenscore_monitor_events_total{job="fires", stream="scores"}', values: 0+990x30 }
      - { series: 'evenscore_monitor_events_total{job="silent", stream="scores"}', values: 0+990x30 }
      - { series: 'evenscore_monitor_rejected_events_total{job="fires", stream="scores", reason="out_of_range"}', values: 0+10x30 }
      - { series: 'evenscore_monitor_rejected_events_total{job="silent", stream="scores", reason="out_of_range"}', values: 5x30 }
      - { series: 'evenscore_monitor_ignored_fields_total{job="fires", field="label"}', values: 0+99x30 }
      - { series: 'evenscore_monitor_ignored_fields_total{job="silent", field="label"}', values: 0+1x30 }
      - { series: 'evenscore_monitor_references_clear{job="fires"}', values: 0x30 }
      - { series: 'evenscore_monitor_references_clear{job="silent"}', values: 0 0 1x28 }
      - { series: 'evenscore_bundle_known{job="fires", bundle="b"}', values: 0x30 }
      - { series: 'evenscore_bundle_known{job="silent", bundle="b"}', values: 0x30 }
      - { series: 'evenscore_bundle_last_event_timestamp_seconds{job="fires", bundle="b"}', values: 0+60x30 }
      - { series: 'evenscore_bundle_last_event_timestamp_seconds{job="silent", bundle="b"}', values: 0x30 }
    alert_rule_test:
      - alertname: EvenscoreEventsRejected
        eval_time: 30m
        exp_alerts:
          - exp_labels: { stream: scores, reason: out_of_range, job: fires, severity: warning }
            exp_annotations:
              summary: 1% of the scores are left out as out_of_range.
              runbook_url: docs/runbook.md#evenscoreeventsrejected
      - alertname: EvenscoreFieldsIgnored
        eval_time: 30m
        exp_alerts:
          - exp_labels: { field: label, job: fires, severity: warning }
            exp_annotations:
              summary: 10% of the scores have a faulty label.
              runbook_url: docs/runbook.md#evenscorefieldsignored
      - alertname: EvenscoreReferenceUnclear
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: fires, severity: warning }
            exp_annotations:
              summary: At fires, an attribute has no single reference group, so its bias is not measured.
              runbook_url: docs/runbook.md#evenscorereferenceunclear
      - alertname: EvenscoreBundleUnknown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { bundle: b, job: fires, severity: warning }
            exp_annotations:
              summary: The monitor at fires lacks bundle b, and judges it by another's limits.
              runbook_url: docs/runbook.md#evenscorebundleunknown

  - name: an upstream that is down, a failed reload, a loop that fails, and a challenger that falls behind
    interval: 1m
    input_series:
      - { series: 'evenscore_upstream_up{job="fires"}', values: 0x20 }
      - { series: 'evenscore_upstream_up{job="silent"}', values: 1x18 0 1 }
      - { series: 'evenscore_reload_failed{job="fires"}', values: 1x20 }
      - { series: 'evenscore_reload_failed{job="silent"}', values: 1x5 0x15 }
      - { series: 'evenscore_loop_restarts_total{job="fires", loop="canaries"}', values: 0x15 1x5 }
      - { series: 'evenscore_loop_restarts_total{job="silent", loop="canaries"}', values: 0 3x20 }
      - { series: 'evenscore_monitor_restarts_total{job="monitor"}', values: 0+1x20 }
      - { series: 'evenscore_challenger_rows_total{job="fires", outcome="scored"}', values: 0+100x20 }
      - { series: 'evenscore_challenger_rows_total{job="silent", outcome="scored"}', values: 0+100x20 }
      - { series: 'evenscore_challenger_rows_total{job="fires", outcome="dropped"}', values: 0+50x20 }
      - { series: 'evenscore_challenger_rows_total{job="silent", outcome="dropped"}', values: 0+1x20 }
    alert_rule_test:
      - alertname: EvenscoreUpstreamDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, severity: critical }
            exp_annotations:
              summary: The model behind fires does not answer with usable scores.
              runbook_url: docs/runbook.md#evenscoreupstreamdown
      - alertname: EvenscoreReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, severity: warning }
            exp_annotations:
              summary: The job fires could not load a new bundle, and keeps the one that it had.
              runbook_url: docs/runbook.md#evenscorereloadfailed
      - alertname: EvenscoreLoopRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: { loop: canaries, job: fires, severity: warning }
            exp_annotations:
              summary: The canaries loop of fires failed, and was started again.
              runbook_url: docs/runbook.md#evenscorelooprestarting
          - exp_labels: { job: monitor, severity: warning }
            exp_annotations:
              summary: The reading loop of monitor failed, and was started again.
              runbook_url: docs/runbook.md#evenscorelooprestarting
      - alertname: EvenscoreChallengerFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, severity: warning }
            exp_annotations:
              summary: The challenger at fires misses rows, so the comparison is incomplete.
              runbook_url: docs/runbook.md#evenscorechallengerfailing

  - name: events that wait, a spool that fills, and a decision log that cannot be written
    interval: 1m
    input_series:
      - { series: 'evenscore_events_failing{job="fires"}', values: 1x10 }
      - { series: 'evenscore_events_failing{job="silent"}', values: 0x8 1 1 }
      - { series: 'evenscore_spool_bytes{job="fires", instance="a"}', values: 600x10 }
      - { series: 'evenscore_spool_bytes{job="silent", instance="a"}', values: 100x10 }
      - { series: 'evenscore_spool_limit_bytes{job="fires", instance="a"}', values: 1000x10 }
      - { series: 'evenscore_spool_limit_bytes{job="silent", instance="a"}', values: 1000x10 }
      - { series: 'evenscore_log_disk_full{job="fires", instance="a"}', values: 1x10 }
      - { series: 'evenscore_log_disk_full{job="silent", instance="a"}', values: 0x10 }
      - { series: 'evenscore_log_dropped_total{job="fires", instance="a"}', values: 0x10 }
      - { series: 'evenscore_log_dropped_total{job="silent", instance="a"}', values: 7x10 }
    alert_rule_test:
      - alertname: EvenscoreEventsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: fires, severity: warning }
            exp_annotations:
              summary: The job fires cannot publish its score events, which wait in its spool or memory.
              runbook_url: docs/runbook.md#evenscoreeventsfailing
      - alertname: EvenscoreSpoolFilling
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: a, job: fires, severity: critical }
            exp_annotations:
              summary: The spool of a is 60% full.
              runbook_url: docs/runbook.md#evenscorespoolfilling
      - alertname: EvenscoreDecisionLogFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: a, job: fires, severity: critical }
            exp_annotations:
              summary: The decision log of a cannot be written, or has lost rows.
              runbook_url: docs/runbook.md#evenscoredecisionlogfailing

  - name: a stream that stalls, lags or sets requests aside
    interval: 1m
    input_series:
      - { series: 'evenscore_stream_seconds_since_progress{job="fires", instance="a"}', values: 0+60x20 }
      - { series: 'evenscore_stream_seconds_since_progress{job="silent", instance="a"}', values: 1x20 }
      - { series: 'evenscore_stream_waiting{job="fires", instance="a", on="upstream"}', values: 1x20 }
      - { series: 'evenscore_stream_waiting{job="silent", instance="a", on="upstream"}', values: 0x20 }
      - { series: 'evenscore_stream_lag_messages{job="fires", instance="a"}', values: 50000x20 }
      - { series: 'evenscore_stream_lag_messages{job="silent", instance="a"}', values: 10x20 }
      - { series: 'evenscore_stream_dead_letters_total{job="fires", reason="invalid"}', values: 0x10 1x10 }
      - { series: 'evenscore_stream_dead_letters_total{job="silent", reason="invalid"}', values: 4x20 }
      - { series: 'evenscore_stream_expired_messages_total{job="fires", instance="a"}', values: 6x90 }
      - { series: 'evenscore_stream_expired_messages_total{job="later", instance="a"}', values: 0x79 6x10 }
    alert_rule_test:
      - alertname: EvenscoreRequestsExpired
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, severity: critical }
            exp_annotations:
              summary: Kafka deleted requests before the stream fires had scored them.
              runbook_url: docs/runbook.md#evenscorerequestsexpired
      - alertname: EvenscoreRequestsExpired
        eval_time: 85m
        exp_alerts:
          - exp_labels: { job: later, severity: critical }
            exp_annotations:
              summary: Kafka deleted requests before the stream later had scored them.
              runbook_url: docs/runbook.md#evenscorerequestsexpired
      - alertname: EvenscoreStreamStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, job: fires, severity: critical }
            exp_annotations:
              summary: The stream a has made no progress for 20m 0s. It waits for the upstream.
              runbook_url: docs/runbook.md#evenscorestreamstalled
      - alertname: EvenscoreStreamLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: fires, severity: warning }
            exp_annotations:
              summary: The stream fires is 50k messages behind.
              runbook_url: docs/runbook.md#evenscorestreamlagging
      - alertname: EvenscoreDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: { reason: invalid, job: fires, severity: warning }
            exp_annotations:
              summary: The stream fires could not score some requests, and set them aside as invalid.
              runbook_url: docs/runbook.md#evenscoredeadletters
