"""Checking that no close proxy has more effect on the final score than it had, and no feature far more."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.explain.dependence import Cells, feature_cells
from evenscore.core.models.links import to_margin
from evenscore.offline.checks.results import Check
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.search.margins import tamed
from evenscore.offline.search.proxies import CloseProxy
from evenscore.offline.search.target import PROXIES, SIZES, chance_among

EFFECT_UNITS = {"logit": "log-odds", "log": "log score", "identity": "score"}
_ROWS, _REMOTE_ROWS = 100, 10
_CELLS = 40
# The search measured each effect on other rows. Allow this share of it, and this much in log-odds or spreads.
_SHARE, _SLACK = 0.05, 0.02


def check_proxies(scored: ScoredRows, proxies: Sequence[CloseProxy]) -> Check:
    """Compare each proxy's centred average effect before and after, and lead with the one that grew most."""
    name, z = PROXIES, chance_among(len(proxies))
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
    sample, model, values = scored.sample, scored.scorer.model, scored.sample.rows.values[:, column]
    cells, shares, curves = _centred_curves(scored, column)
    # Both the centre and the rows that are moved are samples.
    centre_noise = shares @ (curves[1] - curves[0]).mean(axis=1) ** 2 * (sample.weights @ sample.weights)
    for proxy in proxies:
        inside = np.bincount(cells.index, sample.weights * proxy.holds(values), len(shares))
        if not inside.any():
            continue
        effects = inside @ curves / inside.sum()
        original, corrected = effects.mean(axis=1).tolist()
        noise = z * np.sqrt(centre_noise + np.var(effects[1] - effects[0]) / effects.shape[1])
        # Both figures share the original's error. Near zero, that decides whether a change is growth at all.
        shared = np.sign(corrected - original) * z * effects[0].std() / effects.shape[1] ** 0.5
        growth = abs(corrected - shared) - abs(original - shared)
        yield Check(
            name=proxy.label,
            passed=bool(growth <= max(noise, _slack(scored) + _SHARE * abs(original))),
            detail=f"It multiplies the odds of {proxy.attribute}: {proxy.group} by {proxy.odds_ratio:.3g}.",
            measure=f"effect on the {EFFECT_UNITS[model.link]}",
            original=original,
            corrected=corrected,
        )


def check_sizes(scored: ScoredRows, most: float) -> Check:
    """Compare the spread of each adjusted feature's average effect, and lead with the one that grew most."""
    model, parts = scored.scorer.model, []
    for column in scored.adjusted:
        _, shares, curves = _centred_curves(scored, column)
        original, corrected = np.sqrt(curves.mean(axis=2) ** 2 @ shares).tolist()
        name = model.features[column].name
        parts.append(
            Check(
                name=name,
                passed=corrected <= most * (1 + _SHARE) * original + _slack(scored),
                detail=f"The effect of {name!r} is {corrected / (original or np.inf):.2f} times what it was.",
                measure=f"standard deviation of its effect on the {EFFECT_UNITS[model.link]}",
                original=original,
                corrected=corrected,
            )
        )
    if not parts:
        return Check(name=SIZES, passed=None, detail="No feature is adjusted.")
    parts.sort(
        key=lambda part: (part.passed, -(part.corrected or 0) / ((part.original or 0) + _slack(scored)))
    )
    first = parts[0]
    detail = f"No effect grows more than {most:g} times, beyond noise." if first.passed else first.detail
    return replace(first, name=SIZES, detail=detail, measure=f"effect of {first.name}", parts=tuple(parts))


def _centred_curves(scored: ScoredRows, column: int) -> tuple[Cells, Vector, Matrix]:
    """Return a feature's cells, their shares, and each model's margins there: (model, cell, probed row)."""
    sample, model = scored.sample, scored.scorer.model
    cells = feature_cells(model, sample.rows.values[:, column], column, most=_CELLS)
    scores = scored.sweep(scored.draw(_REMOTE_ROWS if model.remote else _ROWS), column, cells.points)
    curves = tamed(to_margin(np.array(scores), model.link), model.link)
    shares = np.asarray(np.bincount(cells.index, sample.weights, len(cells.points)), float)
    return cells, shares, curves - (shares @ curves)[:, None]


def _slack(scored: ScoredRows) -> float:
    return _SLACK * (1 if scored.sample.link == "logit" else float(scored.sample.margins.std()))
