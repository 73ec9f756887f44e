"""Test generation: a black-box search for inputs whose decision turns on the person's group.

Lohia et al. (section 2.1) search globally, and then locally around each hit. They steer the global search
with symbolic execution. Here it is bisection, which needs only the model's answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.counterfactuals import Counterfactual
from evenscore.core.errors import InputError
from evenscore.core.groups import Groups
from evenscore.core.reasons import decode_value
from evenscore.core.schema import Rows
from evenscore.core.scorer import Scorer, decide
from evenscore.offline.igd.planning import Contrast, contrasts, plan_flip, plan_transport

_SMALLEST_BUDGET = 200
_GLOBAL_SHARE = 0.5
_BISECTIONS = 8
_LOCAL_ROUNDS = 8
_PAIRS_SHOWN = 10


class Pair(Struct, frozen=True):
    """An input, and the changes that put it in the reference group and reverse its decision."""

    row: dict[str, float | str | None]
    changes: dict[str, float | str | None]
    score: float
    counterfactual_score: float


class Probe(Struct, frozen=True, kw_only=True):
    """The search for one group.

    ``calls`` counts the rows that the model scored, and ``tested`` the distinct inputs. Of the ``found``
    hits, ``found_globally`` came from separate starts. ``pairs`` are those of these with the widest gaps.
    """

    attribute: str
    group: str
    reference: str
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
    random = np.random.default_rng(seed)
    return tuple(
        _probe_group(scorer, scorer.threshold, rows, contrast, budget // searches, drivers, random)
        for contrast in contrasts(groups)
    )


def _probe_group(
    scorer: Scorer,
    threshold: float,
    rows: Rows,
    contrast: Contrast,
    budget: int,
    drivers: Sequence[int] | None,
    random: np.random.Generator,
) -> Probe:
    name, group, reference = contrast.attribute.name, contrast.group, contrast.attribute.reference
    subject = f"For {name} {group} against {reference},"
    if not contrast.has_enough_rows:
        statement = f"{subject} insufficient data: one of the two groups has too few rows."
        return Probe(attribute=name, group=group, reference=reference, statement=statement)

    def draw(weights: Vector, count: int) -> Matrix:
        return rows.values[random.choice(len(rows), count, p=weights / weights.sum())]

    features = scorer.model.features
    counterfactual: Counterfactual | None = plan_flip(features, contrast)
    planned = 0
    if counterfactual is None:  # A transport is planned from scores, which come out of the budget.
        planned = budget // 10 * 2
        values = np.concatenate(
            [draw(each, planned // 2) for each in (contrast.group_weights, contrast.reference_weights)]
        )
        in_group = np.repeat([1.0, 0.0], planned // 2)
        sample = Contrast(contrast.attribute, group, in_group, 1 - in_group)
        counterfactual = plan_transport(
            features, values, scorer.mitigated(Rows(values, rows.unseen)), sample, drivers
        )

    tester = _Tester(scorer, threshold, counterfactual, rows.unseen, (budget - planned) // 2)
    pool = draw(contrast.group_weights, tester.remaining)
    _search_globally(tester, pool, random)
    starts = sorted(tester.hits, key=lambda hit: -abs(hit.counterfactual_score - hit.score))
    _search_locally(tester, pool, random)
    calls = planned + 2 * len(tester.results)
    return Probe(
        attribute=name,
        group=group,
        reference=reference,
        statement=f"{subject} {len(tester.hits):,} of {len(tester.results):,} inputs tried get another decision "
        f"in the reference group (by {counterfactual.kind}, in {calls:,} model calls). The search seeks them "
        "out, so this is no estimate of how common they are.",
        counterfactual=counterfactual.kind,
        calls=calls,
        tested=len(tester.results),
        found=len(tester.hits),
        found_globally=len(starts),
        pairs=tuple(tester.describe(hit) for hit in starts[:_PAIRS_SHOWN]),
    )


class _Result(NamedTuple):
    values: Vector
    moved: Vector
    score: float
    counterfactual_score: float
    approved: bool
    hit: bool


@dataclass
class _Tester:
    """Scores inputs and their counterfactuals, each input once, until the budget is spent."""

    scorer: Scorer
    threshold: float
    counterfactual: Counterfactual
    unseen: tuple[str, ...]
    remaining: int
    results: dict[bytes, _Result] = field(default_factory=dict)

    @property
    def hits(self) -> list[_Result]:
        return [result for result in self.results.values() if result.hit]

    def test(self, inputs: Matrix) -> tuple[Mask, Mask]:
        """Say which inputs are approved, and which discriminate. Past the budget, neither."""
        keys = [row.tobytes() for row in inputs]
        new = list({key: row for row, key in enumerate(keys) if key not in self.results}.values())
        if new := new[: self.remaining]:
            self.remaining -= len(new)
            scores = self.scorer.mitigated(Rows(inputs[new], self.unseen))
            moved = self.counterfactual(inputs[new], scores)
            moved_scores = self.scorer.mitigated(Rows(moved, self.unseen))
            own, other = (
                decide(each, self.threshold, self.scorer.favorable) for each in (scores, moved_scores)
            )
            for row, *result in zip(
                new, moved, scores.tolist(), moved_scores.tolist(), own, own != other, strict=True
            ):
                self.results[keys[row]] = _Result(inputs[row].copy(), *result)
        results = [self.results.get(key) for key in keys]
        approved = np.array([bool(result and result.approved) for result in results], dtype=np.bool_)
        return approved, np.array([bool(result and result.hit) for result in results], dtype=np.bool_)

    def describe(self, hit: _Result) -> Pair:
        features = self.scorer.model.features
        row, moved = (
            {
                feature.name: decode_value(feature, value, self.unseen)
                for feature, value in zip(features, values, strict=True)
            }
            for values in (hit.values.tolist(), hit.moved.tolist())
        )
        changes = {name: value for name, value in moved.items() if value != row[name]}
        return Pair(row, changes, hit.score, hit.counterfactual_score)


def _search_globally(tester: _Tester, pool: Matrix, random: np.random.Generator) -> None:
    """Bisect between approved and declined rows, since every hit lies close to the decision boundary.

    Halfway between two rows is a row that takes each feature from one or the other, so values stay real.
    """
    reserve = int(tester.remaining * (1 - _GLOBAL_SHARE))
    approved, declined = pool[:0], pool[:0]
    for starts in np.array_split(pool, 20):
        if tester.remaining <= reserve and tester.hits:
            break
        favoured, hit = tester.test(starts)
        approved = np.concatenate([approved, starts[favoured & ~hit]])
        declined = np.concatenate([declined, starts[~favoured & ~hit]])
        if not (len(approved) and len(declined)):
            continue
        above, below = (random.choice(side, len(starts)) for side in (approved, declined))
        for _ in range(_BISECTIONS):
            middle = np.where(random.random(above.shape) < 0.5, above, below)
            favoured, hit = tester.test(middle)
            above[favoured], below[~favoured] = middle[favoured], middle[~favoured]
            above, below = above[~hit], below[~hit]


def _search_locally(tester: _Tester, pool: Matrix, random: np.random.Generator) -> None:
    """Change one feature of a hit at a time, favouring the features whose changes have kept hits."""
    hits = np.array([hit.values for hit in tester.hits])
    tried, kept = np.full(pool.shape[1], 2.0), np.ones(pool.shape[1])
    batch = -(-tester.remaining // _LOCAL_ROUNDS)
    for _ in range(4 * _LOCAL_ROUNDS):  # Repeats are free, so a round may spend less than its share.
        if not (len(hits) and tester.remaining):
            break
        promise = (kept / tried) ** 2
        columns = random.choice(len(promise), batch, p=promise / promise.sum())
        neighbours = random.choice(hits, batch)
        neighbours[np.arange(batch), columns] = pool[random.integers(len(pool), size=batch), columns]
        new = np.array([row.tobytes() not in tester.results for row in neighbours])
        _, hit = tester.test(neighbours)
        np.add.at(tried, columns, new)
        np.add.at(kept, columns, new & hit)
        hits = np.concatenate([hits, neighbours[new & hit]])
