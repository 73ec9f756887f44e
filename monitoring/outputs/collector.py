"""A snapshot as Prometheus metrics. Series are made at each scrape, so those of an empty window vanish."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from prometheus_client import Metric
from prometheus_client.registry import Collector

from evenscore.core.bundle.gap_change import OTHER, group_shifts
from evenscore.core.metrics.figures import FIGURES
from evenscore.core.metrics.histogram import Binned
from evenscore.core.metrics.tally import occupied
from evenscore.monitoring.sources.group_index import Group
from evenscore.monitoring.sources.streams import StreamName
from evenscore.monitoring.state.counting import REASONS
from evenscore.monitoring.state.figures import WindowFigures
from evenscore.monitoring.state.monitor import Monitor, Snapshot

FLEET_CELLS = 200
_FLEET_TAIL_CELLS = 80  # These reach a million times the width of the range.
_OPTIONAL_FIELDS = ("id", "original_score", "decision", "group", "groups", "label")

METRICS = {
    "bias_w1": "W1 between the served scores of the group and of its reference group.",
    "bias_w1_lower": "Lower 99% confidence bound of the W1 bias.",
    "bias_w1_upper": "Upper 99% confidence bound of the W1 bias.",
    "bias_w1_baseline": "W1 bias on the rows of the bundle's fit.",
    "bias_w1_limit": "W1 bias above which an alert should fire. It applies to the weighted estimate.",
    "bias_positive": "The part of the W1 bias that favours the reference group.",
    "bias_negative": "The part of the W1 bias that favours the group.",
    "original_bias_w1": "W1 bias of the model's own scores, before post-processing.",
    "original_bias_positive": "The part of the original W1 bias that favours the reference group.",
    "original_bias_negative": "The part of the original W1 bias that favours the group.",
    "rank_bias_w1": "W1 bias of the scores' ranks, which bunching the scores does not lower.",
    "rank_impact_ratio": "Disparate impact ratio if the better half of the scores were approved.",
    "disparate_impact_ratio": "The group's approval rate over the reference group's.",
    "equal_opportunity_w1": "W1 bias among the rows whose outcome was favourable.",
    "linear_bias_w1": "W1 bias by the linear estimate, for group probabilities. No limit applies to it.",
    "linear_bias_w1_lower": "Lower 99% confidence bound of the linear estimate.",
    "linear_bias_w1_upper": "Upper 99% confidence bound of the linear estimate.",
    "linear_bias_positive": "The part of the linear estimate that favours the reference group.",
    "linear_bias_negative": "The part of the linear estimate that favours the group.",
    "linear_disparate_impact_ratio": "The disparate impact ratio by the linear estimate.",
    "driver_bias_w1": "The driver's bias explanation: W1 between the groups in its partial dependence.",
    "driver_bias_net": "The driver's positive bias explanation less its negative one.",
    "driver_bias_w1_baseline": "The driver's bias explanation on the rows of the bundle's fit.",
    "gap_change": "The driver's part of the change in the groups' gap since the fit. Positive if it widened.",
    "gap_change_error": "Standard error of the driver's part of the change in the gap.",
    "gap_change_info": "1, with how the driver moved, in words.",
    "group_rows": "The group's rows, weighted by the probability of belonging to it.",
    "group_decided_rows": "The group's rows that have a decision.",
    "group_approved_rows": "The group's rows that have the favourable decision.",
    "approval_ratio": "Share of the group's decisions that are favourable.",
    "flag_ratio": "Share of the group's rows that are flagged for likely individual bias.",
    "override_ratio": "Share of the group's decisions that IGD changed.",
    "outcome_loss": "Log loss of the labelled rows, or squared error if scores are not probabilities.",
    "outcome_calibration_error": "Mean gap between score and outcome, over ten equal bands of the score.",
    "outcome_auc": "Area under the ROC curve of the group's labelled rows.",
    "score_drift_psi": "Population stability index of the served score, against the bundle's reference.",
    "driver_drift_psi": "Population stability index of the driver, against the bundle's reference.",
    "driver_missing_ratio": "Share of rows in which the driver is missing.",
    "driver_unseen_ratio": "Share of rows in which the driver has a category that the model has not seen.",
    "window_rows": "Scored rows in the window.",
    "window_unknown_group_rows": "Rows whose group is not one that the monitor knows.",
    "join_coverage_ratio": "Share of the window's rows that have a known group, or a label.",
    "attribute_coverage_ratio": "Share of the window's rows that are in a known group of the attribute.",
    "bundle_info": "1 for each bundle that sends batches, by whether it is served or only a challenger.",
    "bundle_known": "1 if the monitor has the bundle, and so judges it by its own limits and baselines.",
    "bundle_last_event_timestamp_seconds": "Time of the bundle's newest score.",
    "fleet_cumulative_rows": "The group's rows up to a point of the score's grid. Adds across replicas.",
    "fleet_squared_weight": "Sum of the squares of the group's row weights. Adds across replicas.",
    "fleet_shift": "Change in the group's mean score, or in a driver's effect on it, times its rows.",
    "fleet_shift_variance": "Variance of that product. Adds across replicas.",
    "fleet_baseline_variance": "Variance of the group's mean effect at the fit.",
    "fleet_baseline_score": "The group's mean score at the fit.",
    "fleet_grid_step": "Distance between the points of the score's grid.",
    "fleet_cell_steps": "Width of a cell beyond a regressor's usual range, in steps of the grid.",
    "monitor_connected": "1 if the source of events can be reached.",
    "monitor_ready": "1 once the windows have been built from the events that were waiting.",
    "monitor_lag_messages": "Kafka messages that wait to be read.",
    "monitor_last_event_timestamp_seconds": "Time of the newest score event.",
    "monitor_remembered_ids": "Ids kept for joins and for recognising repeats.",
    "monitor_events_total": "Events counted since the windows were last built. A batch's rows count singly.",
    "monitor_rejected_events_total": "Events left out since the windows were last built.",
    "monitor_ignored_fields_total": "Scores that were counted without a field, because it was faulty.",
    "monitor_references_clear": "0 if a reference fits no group, or two fit groups of one attribute.",
    "monitor_reload_failed": "1 while a bundle's path holds something that the monitor cannot use.",
    "monitor_restarts_total": "Times that reading failed and was started again.",
}

Labels: TypeAlias = dict[str, str]
Values: TypeAlias = Iterator[tuple[Labels, Mapping[str, float | None]]]


@dataclass(frozen=True, eq=False)
class MonitorCollector(Collector):
    """``fleet`` adds the sums that the recording rules merge across replicas."""

    monitor: Monitor
    streams: Sequence[StreamName] = ("scores",)
    fleet: bool = False

    def collect(self) -> Iterator[Metric]:
        families = {}
        for name, text in (METRICS | {name: f"{one.title}." for name, one in FIGURES.items()}).items():
            kind = "counter" if name.endswith("_total") else "gauge"
            families[name] = Metric(f"evenscore_{name.removesuffix('_total')}", text, kind)
        for labels, values in self._values(self.monitor.snapshot(time.time())):
            for name, value in values.items():
                if value is not None:
                    families[name].add_sample(f"evenscore_{name}", labels, float(value))
        return (family for family in families.values() if family.samples)

    def _values(self, snapshot: Snapshot) -> Values:
        yield from _health(snapshot, self.streams)
        monitor = self.monitor
        yield {}, {"monitor_reload_failed": monitor.reload_failed, "monitor_restarts_total": monitor.restarts}
        for name in {figures.bundle for figures in snapshot.windows} & snapshot.modes.keys():
            yield {"bundle": name, "mode": snapshot.modes[name]}, {"bundle_info": 1}
            yield {"bundle": name}, {"bundle_last_event_timestamp_seconds": snapshot.newest_events[name]}
            if snapshot.settings.first.name != "none":
                yield {"bundle": name}, {"bundle_known": name in snapshot.settings.bundles}
        for figures in snapshot.windows:
            labels = {"bundle": figures.bundle, "window": figures.window.name}
            yield from _window(labels, figures)
            if self.fleet:
                yield from _histograms(labels, figures)
                yield from _shifts(labels, figures, snapshot.settings.min_group_size)


def _health(snapshot: Snapshot, streams: Sequence[StreamName]) -> Values:
    yield {}, {"monitor_connected": snapshot.progress.connected, "monitor_ready": snapshot.progress.ready}
    yield {}, {"monitor_lag_messages": snapshot.progress.lag, "monitor_remembered_ids": snapshot.remembered}
    yield {}, {"monitor_last_event_timestamp_seconds": snapshot.newest_event}
    yield {}, {"monitor_references_clear": snapshot.references_clear}
    for field in _OPTIONAL_FIELDS:
        yield {"field": field}, {"monitor_ignored_fields_total": snapshot.ignored.get(field, 0)}
    for stream in streams:
        yield {"stream": stream}, {"monitor_events_total": snapshot.accepted.get(stream, 0)}
        for reason in REASONS:
            rejected = snapshot.rejected.get((stream, reason), 0)
            yield {"stream": stream, "reason": reason}, {"monitor_rejected_events_total": rejected}


def _window(labels: Labels, figures: WindowFigures) -> Values:
    yield labels, {"window_rows": figures.rows, "window_unknown_group_rows": figures.unknown_rows}
    yield labels, {"score_drift_psi": figures.score_psi}
    yield labels | {"stream": "groups"}, {"join_coverage_ratio": figures.group_coverage}
    yield labels | {"stream": "labels"}, {"join_coverage_ratio": figures.label_coverage}
    for attribute, rows in figures.attribute_rows.items():
        yield labels | {"attribute": attribute}, {"attribute_coverage_ratio": rows / figures.rows}
    for driver, metrics in figures.drifts.items():
        yield labels | {"driver": driver}, metrics
    for group in figures.groups.values():
        yield labels | _group_labels(group.group), group.metrics
    for compared in figures.comparisons:
        pair = compared.comparison
        own = labels | {"attribute": pair.attribute, "group": pair.group, "reference": pair.reference}
        yield own, compared.metrics
        for driver, metrics in compared.drivers.items():
            yield own | {"driver": driver}, metrics
        if gap := compared.gap:
            yield own | {"driver": OTHER}, {"gap_change": gap.other}
            for part in gap.parts:
                named = own | {"driver": part.driver}
                yield named, {"gap_change": part.change, "gap_change_error": part.error}
                yield named | {"how": part.how}, {"gap_change_info": 1}


def _shifts(labels: Labels, figures: WindowFigures, least: int) -> Values:
    """Give each group's side of the changes in the gaps, since a replica's mix of groups is its own."""
    fitted = figures.settings.reference
    for one in figures.groups.values():
        if fitted and one.shown and (baseline := fitted.group(one.group.attribute, one.group.value)):
            own, rows = labels | _group_labels(one.group), one.tally.weight
            total, shifts = group_shifts(fitted, baseline, one.shown, least)
            other = total - sum(shift.amount for shift in shifts.values())
            yield own, {"fleet_baseline_score": baseline.mean}
            yield own | {"driver": OTHER}, {"fleet_shift": rows * other}
            for driver, shift in shifts.items():
                named = own | {"driver": driver}
                yield named, {"fleet_shift": rows * shift.amount}
                yield named, {"fleet_shift_variance": rows**2 * shift.variance}
                yield named, {"fleet_baseline_variance": shift.baseline_variance}


def _histograms(labels: Labels, figures: WindowFigures) -> Values:
    """Give each group's distribution on a coarser grid. A regressor's goes on in cells that grow."""
    points, step = np.linspace(*figures.settings.score_range, FLEET_CELLS + 1, retstep=True)
    yield labels, {"fleet_grid_step": float(step)}
    if figures.settings.unbounded:
        beyond = step * np.cumsum(1.25 ** np.arange(1, _FLEET_TAIL_CELLS + 1))
        points = np.concatenate([points[0] - beyond[::-1], points, points[-1] + beyond])
    names = [f"{point:.9g}" for point in points[:-1]]
    for name, steps in zip(names, (np.diff(points) / step).round(2), strict=True):
        yield labels | {"score": name}, {"fleet_cell_steps": steps if steps > 1 else None}
    for group in figures.groups.values():
        if group.shown:  # The scores would give away decisions as well.
            own = labels | _group_labels(group.group)
            yield own, {"fleet_squared_weight": group.tally.squared_weight}
            mass = Binned.on(points, figures.settings.grid).histogram(group.shown.scores)
            shares = mass.cumsum() / (mass.sum() or 1)
            shares[occupied(mass).stop - 1 :] = 1  # Exactly, or wide cells show rounding.
            for name, share in zip(names, shares[:-1], strict=True):
                yield own | {"score": name}, {"fleet_cumulative_rows": share * group.tally.weight}


def _group_labels(group: Group) -> Labels:
    role = "reference" if group.is_reference else "compared"
    return {"attribute": group.attribute, "group": group.value, "role": role}
