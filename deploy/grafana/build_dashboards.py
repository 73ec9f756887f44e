"""Build the dashboards that ``evenscore provision`` writes, with Grafana's own SDK.

Run this after changing a panel. The JSON is kept in the package, so that users need no SDK.
"""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    VariableOption,
    VariableRefresh,
)

FOLDER = Path(__file__).resolve().parents[2] / "monitoring" / "outputs"

_DATA_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
_CHOSEN = '{job="$job", window="$window", bundle=~"$bundle"}'
_JOB = '{job="$job"}'
_GROUP = "{{attribute}}: {{group}} ({{bundle}})"


@dataclass(frozen=True)
class Panel:
    """A time series panel. ``queries`` maps each legend to its PromQL."""

    title: str
    description: str
    queries: dict[str, str]
    unit: str = "none"


def _by_group(metric: str, legend: str = "") -> dict[str, str]:
    """Plot a figure that does not add across replicas, as one line for each of them."""
    return {f"{legend} {_GROUP}".strip(): f"evenscore_{metric}{_CHOSEN}"}


def _by_driver(metric: str, legend: str = "") -> dict[str, str]:
    return {f"{{{{driver}}}} {legend}".strip(): f"max by (driver) (evenscore_{metric}{_CHOSEN})"}


def _by_mode(series: str) -> dict[str, str]:
    """Plot a figure for the bundle that is served and for its challenger, whichever bundles are chosen."""
    modes = f"group by (job, bundle, mode) (evenscore_bundle_info{_JOB})"
    figure = f'{series}{{job="$job", window="$window"}}'
    return {f"{{{{mode}}}} {_GROUP}": f"{figure} * on (job, bundle) group_left (mode) {modes}"}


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
        "With group probabilities",
        "The true W1 is likely between the two estimates. The limit applies to the weighted one.",
        _by_group("bias_w1", "weighted")
        | _by_group("linear_bias_w1", "linear")
        | _by_group("linear_bias_w1_lower", "linear, lower")
        | _by_group("linear_bias_w1_upper", "linear, upper"),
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
)

CAUSES = (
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
)

OUTCOMES = (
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

CHALLENGER = (
    Panel(
        "W1 bias, side by side", "Both bundles on the same traffic.", _by_mode("job:evenscore_bias_w1:value")
    ),
    Panel(
        "Disparate impact, side by side",
        "The group's approval rate over the reference group's, at each bundle's own threshold.",
        _by_mode("job:evenscore_disparate_impact:ratio"),
    ),
    Panel(
        "Approval rates, side by side",
        "Share of favourable decisions.",
        _by_mode("job:evenscore_approval:ratio"),
        "percentunit",
    ),
    Panel(
        "AUC, side by side", "What a fairer bundle costs. Needs labels.", _by_mode("evenscore_outcome_auc")
    ),
    Panel(
        "Decisions that would change",
        "Share of the rows that the challenger decides otherwise, for each service.",
        {
            "{{job}} to {{to}}": _rate("challenger_decisions_changed_total", "job, to", "")
            + " / on (job) group_left "
            + _rate("challenger_rows_total", "job", '{outcome="scored"}')
        },
        "percentunit",
    ),
    Panel(
        "Rows that the challenger sees",
        "Rows a second. Those that fail or are dropped are missing from the comparison.",
        {"{{job}} {{outcome}}": _rate("challenger_rows_total", "job, outcome", "")},
        "short",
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
            f"{{{{route}}}} p{percent}": f"histogram_quantile({percent / 100}, "
            f"{_rate('request_duration_seconds_bucket', 'route, le')})"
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
        {"{{bundle}} {{mode}}": f"sum by (bundle, mode) (evenscore_service_info{_JOB}) > 0"},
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
        "Reloads and restarts",
        "Instances whose last reload was refused, and background loops that failed in the last hour.",
        {
            "reload failed": f"sum(evenscore_reload_failed{_JOB})",
            "loop restarts": f"sum(increase(evenscore_loop_restarts_total{_JOB}[1h]))",
        },
    ),
)

OUTPUTS = (
    Panel(
        "Spool",
        "How full each instance's spool is. It fills while events cannot be published.",
        {"{{instance}}": f"evenscore_spool_bytes{_JOB} / evenscore_spool_limit_bytes{_JOB}"},
        "percentunit",
    ),
    Panel(
        "Decision log",
        "Rows a second that are written, or lost.",
        {"written": _rate("log_sent_total"), "lost: {{reason}}": _rate("log_dropped_total", "reason")},
        "short",
    ),
)

STREAMS = (
    Panel(
        "Requests and dead letters",
        "Messages a second that are read, and those that are set aside.",
        {
            "{{job}}": _rate("stream_messages_total", "job", ""),
            "{{job}} {{reason}}": _rate("stream_dead_letters_total", "job, reason", ""),
        },
        "short",
    ),
    Panel(
        "Streams' lag",
        "Requests that wait to be scored.",
        {"{{job}}": "sum by (job) (evenscore_stream_lag_messages)"},
        "short",
    ),
    Panel(
        "Time without progress",
        "An idle stream makes progress too, so this rises only when one is stalled.",
        {"{{instance}}": "evenscore_stream_seconds_since_progress"},
        "s",
    ),
    Panel(
        "What streams wait for",
        "Instances that are waiting out a failure.",
        {"{{job}} {{on}}": "sum by (job, on) (evenscore_stream_waiting)"},
    ),
)

MONITORS = (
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


def dashboards():
    """Return each dashboard's JSON, by its file's name."""
    every = VariableOption(text="All", value="$__all")
    windowed = f"evenscore_window_rows{_JOB}"
    fairness = _dashboard(
        "fairness",
        {"Bias": FAIRNESS, "Causes": CAUSES, "Outcomes and rows": OUTCOMES, "Challenger": CHALLENGER},
        _variable("job", "evenscore_monitor_ready"),
        _variable("window", windowed),
        _variable("bundle", windowed).multi(True).include_all(True).all_value(".*").current(every),
    )
    service = _dashboard(
        "service",
        {"Service": SERVICE, "Events and decision log": OUTPUTS, "Streams": STREAMS, "Monitors": MONITORS},
        _variable("job", "evenscore_service_info"),
    )
    encode = JSONEncoder(indent=1, sort_keys=True).encode
    return {"fairness.json": f"{encode(fairness)}\n", "service.json": f"{encode(service)}\n"}


def _variable(label, series):
    variable = (
        dashboard.QueryVariable(label).datasource(_DATA_SOURCE).query(f"label_values({series}, {label})")
    )
    return variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)


def _dashboard(name, rows, *variables):
    board = (
        dashboard.Dashboard(f"evenscore {name}")
        .uid(f"evenscore-{name}")
        .tags(["evenscore"])
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .refresh("30s")
        .time("now-6h", "now")
        .variables([dashboard.DatasourceVariable("datasource").type("prometheus"), *variables])
    )
    ids = count(1)
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(_panel(panel).id(next(ids)))
    return board.build()


def _panel(panel):
    targets = [
        prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        for letter, (legend, expression) in zip(ascii_uppercase, panel.queries.items(), strict=False)
    ]
    built = timeseries.Panel().title(panel.title).description(panel.description).unit(panel.unit)
    return built.datasource(_DATA_SOURCE).span(12).height(8).axis_soft_min(0).targets(targets)


if __name__ == "__main__":
    for name, text in dashboards().items():
        (FOLDER / name).write_text(text)
