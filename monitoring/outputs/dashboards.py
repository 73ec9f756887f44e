"""The Grafana dashboards, as a short list of panels and the JSON that Grafana wants for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_CHOSEN = '{job="$job", window="$window", bundle=~"$bundle"}'
_JOB = '{job="$job"}'
_GROUP = "{{attribute}}: {{group}} ({{bundle}})"


@dataclass(frozen=True)
class Panel:
    """A time series panel. ``queries`` maps each legend to its PromQL."""

    title: str
    description: str
    queries: Mapping[str, str]
    unit: str = "none"


def _by_group(metric: str, legend: str = "") -> dict[str, str]:
    """Plot a figure that does not add across replicas, as one line for each of them."""
    return {f"{legend} {_GROUP}".strip(): f"evenscore_{metric}{_CHOSEN}"}


def _by_driver(metric: str, legend: str = "") -> dict[str, str]:
    return {f"{{{{driver}}}} {legend}".strip(): f"max by (driver) (evenscore_{metric}{_CHOSEN})"}


def _rate(counter: str, by: str = "", selector: str = _JOB) -> str:
    return f"sum by ({by}) (rate(evenscore_{counter}{selector}[$__rate_interval]))"


FAIRNESS = (
    Panel(
        "W1 bias",
        "The served score's bias with its bounds. The alert fires when the lower bound passes the limit.",
        {
            f"{part} {_GROUP}": f"job:evenscore_bias_w1:{part}{_CHOSEN}"
            for part in ("value", "lower", "upper", "limit")
        },
    ),
    Panel(
        "Before and after post-processing",
        "W1 of the model's own scores, of the served scores, and of the served scores on held-out rows.",
        _by_group("original_bias_w1", "original")
        | _by_group("bias_w1", "served")
        | _by_group("bias_w1_baseline", "baseline"),
    ),
    Panel(
        "Whom the bias favours",
        "The positive part favours the reference group, and the negative part the compared group.",
        _by_group("bias_positive", "positive") | _by_group("bias_negative", "negative"),
    ),
    Panel(
        "W1 of ranks",
        "Unlike W1, this does not fall when scores merely bunch together.",
        _by_group("rank_bias_w1"),
    ),
    Panel(
        "Disparate impact",
        "The group's approval rate over the reference group's: as decided, and if half were approved.",
        {_GROUP: f"job:evenscore_disparate_impact:ratio{_CHOSEN}"}
        | _by_group("rank_impact_ratio", "half approved"),
    ),
    Panel(
        "Approval rates",
        "Share of favourable decisions.",
        {_GROUP: f"job:evenscore_approval:ratio{_CHOSEN}"},
        "percentunit",
    ),
    Panel(
        "Which driver moved",
        "Each driver's live bias explanation, less its explanation on held-out rows.",
        {"{{driver}}, {{attribute}}: {{group}}": f"job:evenscore_driver_bias_w1:rise{_CHOSEN}"},
    ),
    Panel(
        "Drift",
        "Population stability index against the bundle's reference. Above 0.25 is a large shift.",
        _by_driver("driver_drift_psi") | {"served score": f"max(evenscore_score_drift_psi{_CHOSEN})"},
    ),
    Panel(
        "Missing and unseen values",
        "Share of rows in which a driver is missing, or has a category that the model has not seen.",
        _by_driver("driver_missing_ratio", "missing") | _by_driver("driver_unseen_ratio", "unseen"),
        "percentunit",
    ),
    Panel(
        "Individual bias",
        "Share of rows that IGD flags, and of decisions that it changes.",
        _by_group("flag_ratio", "flagged") | _by_group("override_ratio", "overridden"),
        "percentunit",
    ),
    Panel(
        "Equal-opportunity W1",
        "W1 among rows whose outcome was favourable. Needs labels.",
        _by_group("equal_opportunity_w1"),
    ),
    Panel(
        "Accuracy",
        "AUC, loss and calibration error of each group's labelled rows.",
        _by_group("outcome_auc", "AUC")
        | _by_group("outcome_loss", "loss")
        | _by_group("outcome_calibration_error", "calibration error"),
    ),
    Panel(
        "Rows",
        "Each group's rows in the window.",
        {_GROUP: f"job:evenscore_group_rows:sum{_CHOSEN}"},
        "short",
    ),
    Panel(
        "Join coverage",
        "Share of the window's rows that have their group, or their label.",
        {"{{stream}} ({{bundle}})": f"job:evenscore_join_coverage:ratio{_CHOSEN}"},
        "percentunit",
    ),
)

SERVICE = (
    Panel(
        "Requests",
        "Requests a second, by route and status.",
        {"{{route}} {{status}}": _rate("requests_total", "route, status")},
        "reqps",
    ),
    Panel(
        "Errors",
        "Share of requests that end in a 5xx.",
        {"errors": f"job:evenscore_request_errors:ratio_rate5m{_JOB}"},
        "percentunit",
    ),
    Panel(
        "Latency",
        "Median and 99th percentile of the time to answer.",
        {
            f"{{{{route}}}} p{percent}": f"histogram_quantile({percent / 100}, sum by (route, le) "
            f"(rate(evenscore_request_duration_seconds_bucket{_JOB}[$__rate_interval])))"
            for percent in (50, 99)
        },
        "s",
    ),
    Panel(
        "Rows scored and published",
        "Rows a second. A dropped row was served, but the monitor never sees it.",
        {
            "scored": _rate("rows_scored_total"),
            "published": _rate("events_sent_total"),
            "dropped: {{reason}}": _rate("events_dropped_total", "reason"),
        },
        "short",
    ),
    Panel(
        "Bundles",
        "Instances that serve each bundle.",
        {"{{bundle}} {{mode}}": f"count by (bundle, mode) (evenscore_service_info{_JOB})"},
    ),
    Panel(
        "Upstream model",
        "Instances whose remote model is down, or has changed. Zero when the model is in the bundle.",
        {
            "down": f"sum(1 - evenscore_upstream_up{_JOB}) or vector(0)",
            "changed": f"sum(evenscore_upstream_changed{_JOB}) or vector(0)",
        },
    ),
    Panel(
        "Events at the monitors",
        "Events a second that are counted, or left out.",
        {
            "{{job}} {{stream}}": _rate("monitor_events_total", "job, stream", selector=""),
            "{{job}} {{reason}}": _rate("monitor_rejected_events_total", "job, reason", selector=""),
        },
        "short",
    ),
    Panel(
        "Monitors' lag",
        "Kafka messages that wait to be read.",
        {"{{instance}}": "evenscore_monitor_lag_messages"},
        "short",
    ),
    Panel(
        "Monitors' freshness",
        "Age of the newest score.",
        {"{{instance}}": "time() - evenscore_monitor_last_event_timestamp_seconds"},
        "s",
    ),
    Panel(
        "Monitors reading",
        "1 when a monitor reaches its events and has built its windows.",
        {"{{instance}}": "evenscore_monitor_connected * evenscore_monitor_ready"},
    ),
)


def dashboards() -> dict[str, dict[str, Any]]:
    """Return each dashboard's JSON model, by name."""
    fairness_variables = [
        _variable("job", "evenscore_monitor_ready"),
        _variable("window", f"evenscore_window_rows{_JOB}"),
        _variable("bundle", f"evenscore_window_rows{_JOB}")
        | {
            "multi": True,
            "includeAll": True,
            "allValue": ".*",
            "current": {"text": "All", "value": "$__all"},
        },
    ]
    return {
        "fairness": _dashboard("fairness", FAIRNESS, fairness_variables),
        "service": _dashboard("service", SERVICE, [_variable("job", "evenscore_service_info")]),
    }


def _variable(label: str, series: str) -> dict[str, Any]:
    query = f"label_values({series}, {label})"
    return {"name": label, "type": "query", "datasource": _DATA_SOURCE, "query": query, "refresh": 2}


def _dashboard(name: str, panels: Sequence[Panel], variables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        "uid": f"evenscore-{name}",
        "title": f"evenscore {name}",
        "tags": ["evenscore"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {
            "list": [{"name": "datasource", "type": "datasource", "query": "prometheus"}, *variables]
        },
        "panels": [_panel(index, panel) for index, panel in enumerate(panels)],
    }


def _panel(index: int, panel: Panel) -> dict[str, Any]:
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": panel.title,
        "description": panel.description,
        "datasource": _DATA_SOURCE,
        "gridPos": {"x": 12 * (index % 2), "y": 8 * (index // 2), "w": 12, "h": 8},
        "fieldConfig": {"defaults": {"unit": panel.unit, "custom": {"axisSoftMin": 0}}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + position), "expr": expression, "legendFormat": legend}
            for position, (legend, expression) in enumerate(panel.queries.items())
        ],
    }
