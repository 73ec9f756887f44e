# The dashboards' rows and panels. A panel has a description, and a query for each legend.
# `$chosen` selects the job, window and bundles, and `$group` names a group. After a change, run build_dashboards.py.
fairness:
  Bias:
    W1 bias:
      description: The served score's bias with its bounds. The alert fires when the lower bound passes the limit.
      value $group: job:evenscore_bias_w1:value$chosen
      lower $group: job:evenscore_bias_w1:lower$chosen
      upper $group: job:evenscore_bias_w1:upper$chosen
      limit $group: job:evenscore_bias_w1:limit$chosen
    Before and after post-processing:
      description: W1 of the model's own scores, of the served scores, and of the served scores at the fit.
      original $group: evenscore_original_bias_w1$chosen
      served $group: evenscore_bias_w1$chosen
      baseline $group: evenscore_bias_w1_baseline$chosen
    With group probabilities:
      description: The true W1 is likely between the two estimates. The limit applies to the weighted one.
      weighted $group: evenscore_bias_w1$chosen
      linear $group: evenscore_linear_bias_w1$chosen
      linear, lower $group: evenscore_linear_bias_w1_lower$chosen
      linear, upper $group: evenscore_linear_bias_w1_upper$chosen
    Whom the bias favours:
      description: The positive part favours the reference group, and the negative part the compared group.
      positive $group: evenscore_bias_positive$chosen
      negative $group: evenscore_bias_negative$chosen
    W1 of ranks:
      description: Unlike W1, this does not fall when scores merely bunch together.
      $group: evenscore_rank_bias_w1$chosen
    Disparate impact:
      description: "The group's approval rate over the reference group's: as decided, and if half were approved."
      $group: job:evenscore_disparate_impact:ratio$chosen
      half approved $group: evenscore_rank_impact_ratio$chosen
    Approval rates:
      description: Share of favourable decisions.
      unit: percentunit
      $group: job:evenscore_approval:ratio$chosen
  Causes:
    Why the gap changed:
      description: The change in the gap between mean scores since the fit. A bundle from before 0.3.0 has none.
      unit: words
      "The gap for {{group}} {{moved}} ({{bundle}}). Cause: {{why}}": >-
        (
          label_replace(job:evenscore_gap_change:total$chosen >= 0, "moved", "widened", "", "")
          or ignoring (moved) label_replace(-job:evenscore_gap_change:total$chosen, "moved", "narrowed", "", "")
        ) * on (job, bundle, window, attribute, group) group_left (why) (
          topk by (job, bundle, window, attribute, group) (1, label_join(
            evenscore_gap_change_info and on (job, bundle, window, attribute, group, driver) job:evenscore_gap_change:cause,
            "why", ", as ", "driver", "how"
          ))
          or on (job, bundle, window, attribute, group)
          label_replace(job:evenscore_gap_change:total$chosen ^ 0, "why", "no driver stands out from noise", "", "")
        )
    Which driver moved:
      description: Each driver's part of the change in the gap. Positive parts widened it, and all add up to the change.
      "{{driver}}, $group": job:evenscore_gap_change:value$chosen
    Drivers' bias:
      description: Each driver's bias explanation, less what it was at the fit.
      "{{driver}}, {{attribute}}: {{group}}": job:evenscore_driver_bias_w1:rise$chosen
    Drift:
      description: Population stability index against the bundle's reference. Above 0.25 is a large shift.
      "{{driver}}": max by (driver) (evenscore_driver_drift_psi$chosen)
      served score: max(evenscore_score_drift_psi$chosen)
    Missing and unseen values:
      description: Share of rows in which a driver is missing, or has a category that the model has not seen.
      unit: percentunit
      "{{driver}} missing": max by (driver) (evenscore_driver_missing_ratio$chosen)
      "{{driver}} unseen": max by (driver) (evenscore_driver_unseen_ratio$chosen)
    Individual bias:
      description: Share of rows that IGD flags, and of decisions that it changes.
      unit: percentunit
      flagged $group: evenscore_flag_ratio$chosen
      overridden $group: evenscore_override_ratio$chosen
  Outcomes and rows:
    Equal-opportunity W1:
      description: W1 among rows whose outcome was favourable. Needs labels.
      $group: evenscore_equal_opportunity_w1$chosen
    Accuracy:
      description: AUC, loss and calibration error of each group's labelled rows.
      AUC $group: evenscore_outcome_auc$chosen
      loss $group: evenscore_outcome_loss$chosen
      calibration error $group: evenscore_outcome_calibration_error$chosen
    Rows:
      description: Each group's rows in the window.
      unit: short
      $group: job:evenscore_group_rows:sum$chosen
    Join coverage:
      description: Share of the window's rows that have their group, or their label.
      unit: percentunit
      "{{stream}} ({{bundle}})": job:evenscore_join_coverage:ratio$chosen
  Challenger:
    W1 bias, side by side:
      description: Both bundles on the same traffic.
      "{{mode}} $group": job:evenscore_bias_w1:value{job="$job", window="$window"} * on (job, bundle) group_left (mode) group by (job, bundle, mode) (evenscore_bundle_info{job="$job"})
    Disparate impact, side by side:
      description: The group's approval rate over the reference group's, at each bundle's own threshold.
      "{{mode}} $group": job:evenscore_disparate_impact:ratio{job="$job", window="$window"} * on (job, bundle) group_left (mode) group by (job, bundle, mode) (evenscore_bundle_info{job="$job"})
    Approval rates, side by side:
      description: Share of favourable decisions.
      unit: percentunit
      "{{mode}} $group": job:evenscore_approval:ratio{job="$job", window="$window"} * on (job, bundle) group_left (mode) group by (job, bundle, mode) (evenscore_bundle_info{job="$job"})
    AUC, side by side:
      description: What a fairer bundle costs. Needs labels.
      "{{mode}} $group": evenscore_outcome_auc{job="$job", window="$window"} * on (job, bundle) group_left (mode) group by (job, bundle, mode) (evenscore_bundle_info{job="$job"})
    Decisions that would change:
      description: Share of the rows that the challenger decides otherwise, for each service.
      unit: percentunit
      "{{job}} to {{to}}": sum by (job, to) (rate(evenscore_challenger_decisions_changed_total[$__rate_interval])) / on (job) group_left sum by (job) (rate(evenscore_challenger_rows_total{outcome="scored"}[$__rate_interval]))
    Rows that the challenger sees:
      description: Rows a second. Those that fail or are dropped are missing from the comparison.
      unit: short
      "{{job}} {{outcome}}": sum by (job, outcome) (rate(evenscore_challenger_rows_total[$__rate_interval]))
service:
  Service:
    Requests:
      description: Requests a second, by route and status.
      unit: reqps
      "{{route}} {{status}}": sum by (route, status) (rate(evenscore_requests_total{job="$job"}[$__rate_interval]))
    Errors:
      description: Share of requests that end in a 5xx.
      unit: percentunit
      errors: job:evenscore_request_errors:ratio_rate5m{job="$job"}
    Latency:
      description: Median and 99th percentile of the time to answer.
      unit: s
      "{{route}} p50": histogram_quantile(0.5, sum by (route, le) (rate(evenscore_request_duration_seconds_bucket{job="$job"}[$__rate_interval])))
      "{{route}} p99": histogram_quantile(0.99, sum by (route, le) (rate(evenscore_request_duration_seconds_bucket{job="$job"}[$__rate_interval])))
    Rows scored and published:
      description: Rows a second. A dropped row was served, but the monitor never sees it.
      unit: short
      scored: sum by () (rate(evenscore_rows_scored_total{job="$job"}[$__rate_interval]))
      published: sum by () (rate(evenscore_events_sent_total{job="$job"}[$__rate_interval]))
      "dropped: {{reason}}": sum by (reason) (rate(evenscore_events_dropped_total{job="$job"}[$__rate_interval]))
    Bundles:
      description: Instances that serve each bundle.
      "{{bundle}} {{mode}}": sum by (bundle, mode) (evenscore_service_info{job="$job"}) > 0
    Upstream model:
      description: Instances whose remote model is down, or has changed. Zero when the model is in the bundle.
      down: sum(1 - evenscore_upstream_up{job="$job"}) or vector(0)
      changed: sum(evenscore_upstream_changed{job="$job"}) or vector(0)
    Reloads and restarts:
      description: Instances whose last reload was refused, and background loops that failed in the last hour.
      reload failed: sum(evenscore_reload_failed{job="$job"})
      loop restarts: sum(increase(evenscore_loop_restarts_total{job="$job"}[1h]))
  Events and decision log:
    Spool:
      description: How full each instance's spool is. It fills while events cannot be published.
      unit: percentunit
      "{{instance}}": evenscore_spool_bytes{job="$job"} / evenscore_spool_limit_bytes{job="$job"}
    Decision log:
      description: Rows a second that are written, or lost.
      unit: short
      written: sum by () (rate(evenscore_log_sent_total{job="$job"}[$__rate_interval]))
      "lost: {{reason}}": sum by (reason) (rate(evenscore_log_dropped_total{job="$job"}[$__rate_interval]))
  Streams:
    Requests and dead letters:
      description: Messages a second that are read, and those that are set aside.
      unit: short
      "{{job}}": sum by (job) (rate(evenscore_stream_messages_total[$__rate_interval]))
      "{{job}} {{reason}}": sum by (job, reason) (rate(evenscore_stream_dead_letters_total[$__rate_interval]))
    Streams' lag:
      description: Requests that wait to be scored.
      unit: short
      "{{job}}": sum by (job) (evenscore_stream_lag_messages)
    Time without progress:
      description: An idle stream makes progress too, so this rises only when one is stalled.
      unit: s
      "{{instance}}": evenscore_stream_seconds_since_progress
    What streams wait for:
      description: Instances that are waiting out a failure.
      "{{job}} {{on}}": sum by (job, on) (evenscore_stream_waiting)
  Monitors:
    Events at the monitors:
      description: Events a second that are counted, or left out.
      unit: short
      "{{job}} {{stream}}": sum by (job, stream) (rate(evenscore_monitor_events_total[$__rate_interval]))
      "{{job}} {{reason}}": sum by (job, reason) (rate(evenscore_monitor_rejected_events_total[$__rate_interval]))
    Monitors' lag:
      description: Kafka messages that wait to be read.
      unit: short
      "{{instance}}": evenscore_monitor_lag_messages
    Monitors' freshness:
      description: Age of the newest score.
      unit: s
      "{{instance}}": time() - evenscore_monitor_last_event_timestamp_seconds
    Monitors reading:
      description: 1 when a monitor reaches its events and has built its windows.
      "{{instance}}": evenscore_monitor_connected * evenscore_monitor_ready
