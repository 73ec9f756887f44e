"""The probe: test generation, a black-box search for inputs whose decision turns on the person's group.

Lohia et al. (section 2.1) search globally, and then locally around each hit. They steer the global search
by symbolic execution. Here it is bisection, which needs only the model's answers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError
from evenscore.core.explain.reasons import decode_value
from evenscore.core.igd.counterfactuals import Counterfactual
from evenscore.core.metrics.decisions import decide
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.igd.planning import GroupPair, group_pairs, plan_flip, plan_transport
from evenscore.offline.measure.results import Compared

_SMALLEST_BUDGET = 200
_PAIRS_SHOWN = 10
_GLOBAL_ROUNDS = 25
_BISECTIONS = 10
_LOCAL_ROUNDS = 8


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


class GeneratedTest(NamedTuple):
    """An input and its counterfactual. It is a hit when their decisions differ."""

    values: Vector
    moved: Vector
    score: float
    counterfactual_score: float
    approved: bool
    hit: bool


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
    searches = max(sum(pair.has_enough_rows for pair in group_pairs(groups)), 1)
    if budget < _SMALLEST_BUDGET * searches:
        raise InputError(f"--probe-budget is {budget}. Give at least {_SMALLEST_BUDGET * searches:,}.")
    return tuple(
        _probe_group(scorer, rows, pair, budget // searches, drivers, seed) for pair in group_pairs(groups)
    )


def _probe_group(
    scorer: Scorer, rows: Rows, pair: GroupPair, budget: int, drivers: Sequence[int] | None, seed: int
) -> Probe:
    names = pair.attribute.name, pair.group, pair.attribute.reference
    if not pair.has_enough_rows:
        return Probe(*names, pair.state("insufficient data: one of the two groups has too few rows."))
    random = np.random.default_rng(seed)
    counterfactual: Counterfactual | None = plan_flip(scorer.model.features, pair)
    calls = 0
    if counterfactual is None:  # A transport is planned from a sample's scores, which the budget pays for.
        each = min(budget // 10, 5_000)
        drawn = [_draw(weights, each, random) for weights in (pair.group_weights, pair.reference_weights)]
        sample, in_group = rows.take(np.concatenate(drawn)), np.repeat([1.0, 0.0], each)
        sampled = GroupPair(pair.attribute, pair.group, in_group, 1 - in_group)
        scores, calls = scorer.mitigated(sample), len(sample)
        counterfactual = plan_transport(scorer.model.features, sample.values, scores, sampled, drivers)
    tests = (budget - calls) // 2
    pool = rows.take(_draw(pair.group_weights, tests, random))
    generator = TestGenerator(scorer, counterfactual, pool, tests=tests, seed=seed)
    generator.search_globally(reserve=tests // 2)
    separate = sorted(generator.hits, key=lambda hit: -abs(hit.counterfactual_score - hit.score))
    generator.search_locally()
    found, tested = len(generator.hits), len(generator.trials)
    calls += 2 * tested
    statement = pair.state(
        f"{found:,} of {tested:,} inputs get another decision in the reference group (by "
        f"{counterfactual.kind}, in {calls:,} model calls). The search seeks them out, so this is not how "
        "common they are."
    )
    pairs = tuple(_example(hit, scorer.model.features, rows.unseen) for hit in separate[:_PAIRS_SHOWN])
    return Probe(*names, statement, counterfactual.kind, calls, tested, found, len(separate), pairs)


def _draw(weights: Vector, count: int, random: np.random.Generator) -> Indices:
    return random.choice(len(weights), count, p=weights / weights.sum())


def _example(hit: GeneratedTest, features: Sequence[Feature], unseen: Sequence[str]) -> Pair:
    def decoded(values: Vector) -> dict[str, float | str | None]:
        cells = zip(features, values.tolist(), strict=True)
        return {feature.name: decode_value(feature, value, unseen) for feature, value in cells}

    row, moved = decoded(hit.values), decoded(hit.moved)
    changes = {name: value for name, value in moved.items() if value != row[name]}
    return Pair(row, changes, hit.score, hit.counterfactual_score)


class TestGenerator:
    """One search, with ``remaining`` tests left. Every value that it tries comes from the ``pool``."""

    def __init__(
        self, scorer: Scorer, counterfactual: Counterfactual, pool: Rows, *, tests: int, seed: int = 0
    ) -> None:
        self.scorer, self.counterfactual, self.pool, self.remaining = scorer, counterfactual, pool, tests
        self.trials: dict[bytes, GeneratedTest] = {}
        self._random = np.random.default_rng(seed)
        self._levels = {
            column: np.unique(pool.values[:, column])
            for column, feature in enumerate(scorer.model.features)
            if feature.categories is None
        }

    @property
    def hits(self) -> list[GeneratedTest]:
        return [trial for trial in self.trials.values() if trial.hit]

    def search_globally(self, reserve: int) -> None:
        """Bisect between approved and declined rows, since every hit lies close to the decision boundary.

        It leaves ``reserve`` tests for the local search, if it has found anything for that to start from.
        """
        approved = declined = self.pool.values[:0]
        for starts in np.array_split(self.pool.values, _GLOBAL_ROUNDS):
            if not self.remaining or (self.remaining <= reserve and self.hits):
                break
            favoured, hit = self.test(starts)
            approved = np.concatenate([approved, starts[favoured & ~hit]])
            declined = np.concatenate([declined, starts[~favoured & ~hit]])
            if len(approved) and len(declined):
                self._bisect(*(self._random.choice(side, len(starts)) for side in (approved, declined)))

    def _bisect(self, approved: Matrix, declined: Matrix) -> None:
        for _ in range(_BISECTIONS):
            middle = self._between(approved, declined, np.full(approved.shape, 0.5))
            favoured, hit = self.test(middle)
            approved[favoured], declined[~favoured] = middle[favoured], middle[~favoured]
            approved, declined = approved[~hit], declined[~hit]

    def search_locally(self) -> None:
        """Change one feature of a hit at a time, favouring the features whose changes have kept hits."""
        hits = np.array([hit.values for hit in self.hits])
        width = self.pool.values.shape[1]
        tried, kept = np.full(width, 2.0), np.ones(width)
        batch = 1 + self.remaining // _LOCAL_ROUNDS
        for _ in range(5 * _LOCAL_ROUNDS):  # Repeats are free, so a round may spend less than its share.
            if not (len(hits) and self.remaining):
                break
            promise = (kept / tried) ** 2
            columns = self._random.choice(width, batch, p=promise / promise.sum())
            steps = (columns[:, None] == np.arange(width)) * self._random.random((batch, 1)) ** 2
            donors = self._random.choice(self.pool.values, batch)
            neighbours = self._between(self._random.choice(hits, batch), donors, steps)
            new = np.array([row.tobytes() not in self.trials for row in neighbours])
            _, hit = self.test(neighbours)
            np.add.at(tried, columns, new)
            np.add.at(kept, columns, new & hit)
            hits = np.concatenate([hits, neighbours[new & hit]])

    def test(self, inputs: Matrix) -> tuple[Mask, Mask]:
        """Say which inputs are approved, and which are hits. Past the budget, a new input is neither."""
        keys = [row.tobytes() for row in inputs]
        new = list({key: row for row, key in enumerate(keys) if key not in self.trials}.values())
        if new := new[: self.remaining]:
            self.remaining -= len(new)
            self.trials |= {trial.values.tobytes(): trial for trial in self._run(inputs[new])}
        trials = [self.trials.get(key) for key in keys]
        approved = np.array([trial is not None and trial.approved for trial in trials], dtype=np.bool_)
        return approved, np.array([trial is not None and trial.hit for trial in trials], dtype=np.bool_)

    def _run(self, inputs: Matrix) -> Sequence[GeneratedTest]:
        scorer = self.scorer
        assert scorer.threshold is not None
        scores = scorer.mitigated(Rows(inputs, self.pool.unseen))
        moved = self.counterfactual(inputs, scores)
        moved_scores = scorer.mitigated(Rows(moved, self.pool.unseen))
        approved = decide(scores, scorer.threshold, scorer.favorable)
        hit = approved != decide(moved_scores, scorer.threshold, scorer.favorable)
        return list(map(GeneratedTest, inputs, moved, scores.tolist(), moved_scores.tolist(), approved, hit))

    def _between(self, starts: Matrix, ends: Matrix, steps: Matrix) -> Matrix:
        """Go a share of the way between rows: by rank for a number, and by chance for a category."""
        chance = self._random.random(starts.shape)
        between = np.where(chance < steps, ends, starts)
        for column, levels in self._levels.items():
            start, end = levels.searchsorted(starts[:, column]), levels.searchsorted(ends[:, column])
            ranks = np.floor(start + steps[:, column] * (end - start) + chance[:, column])
            present = ~np.isnan(starts[:, column] + ends[:, column])
            between[present, column] = levels[ranks[present].astype(np.intp)]
        return between
