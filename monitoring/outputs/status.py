"""The status page: the monitor's figures with plots, for people who have no Grafana."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from typing import TypeAlias

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from evenscore.core.bundle.gap_change import NO_BASELINE
from evenscore.monitoring.state.figures import ComparisonFigures, Metrics, WindowFigures
from evenscore.monitoring.state.monitor import Monitor, Snapshot

SAMPLES = 240
WIDTH, HEIGHT = 400, 150
_SAMPLED = ("bias_w1", "bias_w1_lower", "bias_w1_upper")
_Sample: TypeAlias = tuple[float, ...]  # A time, and then each of those.


@dataclass(frozen=True)
class SvgPlot:
    """SVG point lists by name, and the labels for the ends of the axes."""

    shapes: dict[str, str]
    left: str
    right: str
    top: str


class StatusPage:
    """Keeps a short history of each bias, which the metrics leave to Prometheus."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._sampling_seconds, self._sampled = max(monitor.settings.windows[0].seconds / 40, 0.5), 0.0
        self._history: deque[dict[tuple[object, ...], _Sample]] = deque(maxlen=SAMPLES)
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        environment.filters["figure"] = lambda value, spec=".3f": (
            "–" if value is None else format(value, f"z{spec}" if spec.endswith("f") else spec)
        )
        environment.filters["utc"] = _spell
        self._template = environment.from_string(
            files(__package__).joinpath("status.html").read_text("utf-8")
        )

    def sample(self, now: float) -> None:
        """Add to the history, if it is time to."""
        if abs(now - self._sampled) >= self._sampling_seconds:
            self._sampled = now
            self._history.append(_samples(self._monitor.snapshot(now), now))

    def html(self, now: float) -> str:
        snapshot = self._monitor.snapshot(now)
        history = [*self._history, _samples(snapshot, now)]

        def trend(figures: WindowFigures, compared: ComparisonFigures) -> SvgPlot:
            key = _key(figures, compared)
            return _trend([samples[key] for samples in history if key in samples], compared.limit)

        return self._template.render(
            snapshot=snapshot,
            settings=snapshot.settings,
            alerts=sum(
                compared.over_limit and snapshot.modes.get(figures.bundle) != "challenger"
                for figures in snapshot.windows
                for compared in figures.comparisons
            ),
            trend=trend,
            driver_rows=_driver_rows,
            no_baseline=NO_BASELINE,
            distributions=self._distributions,
            width=WIDTH,
            height=HEIGHT,
        )

    def _distributions(self, figures: WindowFigures, compared: ComparisonFigures) -> SvgPlot:
        columns = compared.comparison.reference_column, compared.comparison.group_column
        masses = np.array([figures.groups[column].tally.scores for column in columns])
        first, last = np.flatnonzero(masses.any(axis=0))[[0, -1]]
        shown = np.linspace(max(first - 1, 0), last, 100).astype(int)
        scores = figures.settings.grid[shown]
        reference, group = (masses.cumsum(axis=1) / masses.sum(axis=1, keepdims=True))[:, shown]
        shapes = {
            "gap": _points(np.append(scores, scores[::-1]), np.append(reference, group[::-1])),
            "reference": _points(scores, reference),
            "group": _points(scores, group),
        }
        return SvgPlot(shapes, f"{scores[0]:.3g}", f"{scores[-1]:.3g}", "100%")


def _driver_rows(compared: ComparisonFigures) -> list[tuple[str, float | None, Metrics]]:
    """List the drivers by their part in the gap's change, or else by their bias."""
    parts = {part.driver: part.change for part in (compared.gap.parts if compared.gap else ())}
    rows = [(name, parts.get(name), own) for name, own in compared.drivers.items()]
    return sorted(rows, key=lambda row: (row[1] or 0, row[2]["driver_bias_w1"]), reverse=True)


def _key(figures: WindowFigures, compared: ComparisonFigures) -> tuple[object, ...]:
    return figures.bundle, figures.window, compared.comparison.attribute, compared.comparison.group


def _samples(snapshot: Snapshot, now: float) -> dict[tuple[object, ...], _Sample]:
    return {
        _key(figures, compared): (now, *(compared.metrics[name] or 0.0 for name in _SAMPLED))
        for figures in snapshot.windows
        for compared in figures.comparisons
        if compared.w1 is not None
    }


def _trend(samples: Sequence[_Sample], limit: float | None) -> SvgPlot:
    if len(samples) == 1:
        samples = [(samples[0][0] - 1, *samples[0][1:]), *samples]
    times, w1, low, high = np.array(samples).T
    top = 1.1 * max(high.max(), limit or 0) or 1.0
    shapes = {
        "bounds": _points(np.append(times, times[::-1]), np.append(low, high[::-1]) / top),
        "w1": _points(times, w1 / top),
        "limit": "" if limit is None else _points([0, 1], np.full(2, limit / top)),
    }
    return SvgPlot(shapes, _spell(times[0], "%H:%M:%S"), _spell(times[-1], "%H:%M:%S UTC"), f"{top:.2g}")


def _points(across: ArrayLike, heights: ArrayLike) -> str:
    """Spread points over the plot's width. Heights run from 0 to 1."""
    across = np.asarray(across)
    xs, ys = WIDTH * (across - across.min()) / (np.ptp(across) or 1), HEIGHT * (1 - np.asarray(heights))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))


def _spell(time: float, form: str) -> str:
    return datetime.fromtimestamp(time, UTC).strftime(form)
