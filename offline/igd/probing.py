"""The probe: concrete pairs of inputs that differ only by group, and get different decisions."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError
from evenscore.core.explain.reasons import decode_value
from evenscore.core.igd.counterfactuals import Counterfactual
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.igd.planning import GroupPair, contrasts, plan_flip, plan_transport
from evenscore.offline.igd.test_generation import GeneratedTest, TestGenerator
from evenscore.offline.measure.results import Compared

_SMALLEST_BUDGET = 200
_PAIRS_SHOWN = 10


class Pair(Struct, frozen=True):
    """An input, and the changes that put it in the reference group and reverse its decision."""

    row: dict[str, float | str | None]
    changes: dict[str, float | str | None]
    score: float
    counterfactual_score: float


class Probe(Compared, frozen=True):
    """The search for one group.

    ``calls`` counts the rows that the model scored, and ``tested`` the distinct inputs. Of the ``found``
    hits, ``found_globally`` came from separate starts, and ``pairs`` are those with the widest gaps.
    """

    statement: str
    counterfactual: str | None = None
    calls: int = 0
    tested: int = 0
    found: int = 0
    found_globally: int = 0
    pairs: tuple[Pair, ...] = ()


def probe(
    scorer: Scorer,
    rows: Rows,
    groups: Groups,
    *,
    budget: int = 10_000,
    drivers: Sequence[int] | None = None,
    seed: int = 0,
) -> tuple[Probe, ...]:
    """Search for discriminating inputs, sharing a budget of scored rows equally among the groups."""
    if scorer.threshold is None:
        raise InputError("--probe looks for changed decisions, so it needs --threshold or --approval-rate.")
    searches = max(sum(contrast.has_enough_rows for contrast in contrasts(groups)), 1)
    if budget < _SMALLEST_BUDGET * searches:
        raise InputError(f"--probe-budget is {budget}. Give at least {_SMALLEST_BUDGET * searches:,}.")
    return tuple(
        _probe_group(scorer, rows, contrast, budget // searches, drivers, seed)
        for contrast in contrasts(groups)
    )


def _probe_group(
    scorer: Scorer, rows: Rows, contrast: GroupPair, budget: int, drivers: Sequence[int] | None, seed: int
) -> Probe:
    names = contrast.attribute.name, contrast.group, contrast.attribute.reference
    if not contrast.has_enough_rows:
        return Probe(*names, contrast.state("insufficient data: one of the two groups has too few rows."))
    random = np.random.default_rng(seed)
    counterfactual, calls = _plan(scorer, rows, contrast, budget, drivers, random)
    tests = (budget - calls) // 2
    pool = rows.take(_draw(contrast.group_weights, tests, random))
    generator = TestGenerator(scorer, counterfactual, pool, tests=tests, seed=seed)
    generator.search_globally(reserve=tests // 2)
    separate = sorted(generator.hits, key=lambda hit: -abs(hit.counterfactual_score - hit.score))
    generator.search_locally()
    found, tested = len(generator.hits), len(generator.trials)
    calls += 2 * tested
    statement = contrast.state(
        f"{found:,} of {tested:,} inputs get another decision in the reference group (by "
        f"{counterfactual.kind}, in {calls:,} model calls). The search seeks them out, so this is not how "
        "common they are."
    )
    pairs = tuple(_pair(hit, scorer.model.features, rows.unseen) for hit in separate[:_PAIRS_SHOWN])
    return Probe(*names, statement, counterfactual.kind, calls, tested, found, len(separate), pairs)


def _plan(
    scorer: Scorer,
    rows: Rows,
    contrast: GroupPair,
    budget: int,
    drivers: Sequence[int] | None,
    random: np.random.Generator,
) -> tuple[Counterfactual, int]:
    """Return the counterfactual, and what it cost: a transport is planned from a sample's scores."""
    if flip := plan_flip(scorer.model.features, contrast):
        return flip, 0
    each = min(budget // 10, 5_000)
    sample = rows.take(
        np.r_[_draw(contrast.group_weights, each, random), _draw(contrast.reference_weights, each, random)]
    )
    in_group = np.repeat([1.0, 0.0], each)
    sampled = GroupPair(contrast.attribute, contrast.group, in_group, 1 - in_group)
    scores = scorer.mitigated(sample)
    return plan_transport(scorer.model.features, sample.values, scores, sampled, drivers), len(sample)


def _draw(weights: Vector, count: int, random: np.random.Generator) -> Indices:
    return random.choice(len(weights), count, p=weights / weights.sum())


def _pair(hit: GeneratedTest, features: Sequence[Feature], unseen: Sequence[str]) -> Pair:
    row, moved = (
        {
            feature.name: decode_value(feature, value, unseen)
            for feature, value in zip(features, values, strict=True)
        }
        for values in (hit.values.tolist(), hit.moved.tolist())
    )
    changes = {name: value for name, value in moved.items() if value != row[name]}
    return Pair(row, changes, hit.score, hit.counterfactual_score)
