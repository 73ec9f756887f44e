"""Checking that no close proxy for a group has more effect on the final score than it had."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from evenscore.core.explain.dependence import feature_cells
from evenscore.core.metrics.intervals import deviations
from evenscore.core.models.links import to_margin
from evenscore.offline.checks.results import Check
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.search.proxies import CloseProxy
from evenscore.offline.search.saturation import tamed

EFFECT_UNITS = {"logit": "log-odds", "log": "log score", "identity": "score"}
_ROWS, _REMOTE_ROWS = 100, 10
_CELLS = 40
# The search measured each effect on other rows. Allow this share of it, and this much in log-odds or spreads.
_SHARE, _SLACK = 0.05, 0.02


def check_proxies(scored: ScoredRows, proxies: Sequence[CloseProxy]) -> Check:
    """Compare each proxy's centred average effect before and after, and lead with the one that grew most."""
    name, z = "Close proxies", deviations(scored.level, len(proxies) or 1)
    parts = [
        part
        for column, own in groupby(proxies, key=lambda proxy: proxy.column)
        for part in _feature_checks(scored, column, list(own), z)
    ]
    if not parts:
        return Check(name=name, passed=None, detail="No value of any feature gives away a group.")
    parts.sort(key=lambda part: (part.passed, abs(part.original or 0) - abs(part.corrected or 0)))
    first, grown = parts[0], sum(not part.passed for part in parts)
    detail = f"Of {len(parts):,} found, none has a larger effect than before, beyond noise."
    if grown:
        others = f" Those of {grown - 1:,} more grow too." if grown > 1 else ""
        detail = (
            f"The effect of {first.name} grows from {first.original:.2f} to {first.corrected:.2f}.{others}"
        )
    return replace(first, name=name, detail=detail, measure=f"effect of {first.name}", parts=tuple(parts))


def _feature_checks(
    scored: ScoredRows, column: int, proxies: Sequence[CloseProxy], z: float
) -> Iterator[Check]:
    sample, model = scored.sample, scored.scorer.model
    values, rows = sample.rows.values[:, column], scored.draw(_REMOTE_ROWS if model.remote else _ROWS)
    cells = feature_cells(model, values, column, most=_CELLS)
    margins = to_margin(np.array(scored.sweep(rows, column, cells.points)), model.link)
    curves = np.array([tamed(each, model.link) for each in margins])
    shares = np.bincount(cells.index, sample.weights, len(cells.points))
    curves -= (shares @ curves)[:, None]
    # Both the centre and the rows that are moved are samples.
    centre_noise = shares @ (curves[1] - curves[0]).mean(axis=1) ** 2 * (sample.weights @ sample.weights)
    slack = _SLACK * (1 if model.link == "logit" else sample.margins.std())
    for proxy in proxies:
        inside = np.bincount(cells.index, sample.weights * proxy.holds(values), len(shares))
        if not inside.any():
            continue
        effects = inside @ curves / inside.sum()
        original, corrected = effects.mean(axis=1).tolist()
        noise = z * np.sqrt(centre_noise + (effects[1] - effects[0]).var() / len(rows))
        yield Check(
            name=proxy.label,
            passed=bool(abs(corrected) - abs(original) <= max(noise, slack + _SHARE * abs(original))),
            detail=f"It multiplies the odds of {proxy.attribute}: {proxy.group} by {proxy.odds_ratio:.3g}.",
            measure=f"effect on the {EFFECT_UNITS[model.link]}",
            original=original,
            corrected=corrected,
        )
