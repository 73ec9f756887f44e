"""Whatever the model, the options and the target, no correction makes a score go the wrong way."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import evenscore
from evenscore.core.data.schema import Rows
from evenscore.core.data.tables import as_table
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.scorer import Scorer

pytestmark = pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")

NUMBERS = ["a", "b", "c", "d"]
MONOTONE = NUMBERS[:3]
ROWS = 1500
TARGETS = [{"bias_cut": 0.5}, {"max_bias": 0.01}, {"min_impact_ratio": 0.9}, {"omega": 2.0}, {}]
OPTIONS = [
    {},
    {"amplify_proxies": True, "calibration": "spline"},
    {"calibration": "quantile"},
    {"freeze": "d", "calibration": "isotonic", "calibrate_to": "labels"},
    {"calibration": "none"},
    {"shrink_only": True, "calibration": "logistic"},
]


def people(random):
    """Draw features that lean towards a group. One has missing values, and one job is a close proxy."""
    group = random.random(ROWS) < 0.4
    numbers = random.normal(size=(ROWS, 4)) + group[:, None] * random.uniform(0.3, 1, 4)
    numbers[random.random(ROWS) < 0.05, 1] = np.nan
    job = np.where(group & (random.random(ROWS) < 0.2), "nurse", random.choice(["cook", "clerk"], ROWS))
    return pd.DataFrame(numbers, columns=NUMBERS).assign(job=pd.Categorical(job)), group


def smooth(random, rows, signs):
    """Make a function in which each slope differs from row to row, and is nearly flat for some."""
    weights = random.uniform(0.5, 2, 3)

    def model(rows):
        slopes = expit(4 * rows["d"].to_numpy()[:, None] * [1, -1, 1]) * weights * signs
        terms = np.arcsinh(rows[MONOTONE].fillna(0).to_numpy()) * slopes
        return expit(terms.sum(axis=1) + np.cos(rows["d"]) + (rows["job"] == "nurse") - 1).to_numpy()

    return model, [[] for _ in MONOTONE]


def scorecard(random, rows, signs):
    edges = np.sort(random.uniform(-1, 1.5, (4, 4)).round(1))
    points = random.uniform(0.05, 0.6, (4, 5)).cumsum(axis=1) - 0.9
    points *= np.vstack([np.outer(signs, np.ones(5)), random.choice([-1, 1], 5)])

    def model(rows):
        terms = [points[at, np.digitize(rows[name].fillna(0), edges[at])] for at, name in enumerate(NUMBERS)]
        return expit(sum(terms) + 0.5 * (rows["job"] == "nurse").to_numpy())

    return model, edges[:3]


def trees(random, rows, signs):
    labels = random.random(ROWS) < smooth(random, rows, signs)[0](rows)
    settings = {"objective": "binary", "monotone_constraints": [*signs, 0, 0], "num_leaves": 8, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, labels), 25)
    splits = booster.trees_to_dataframe()
    return booster, [splits["threshold"][splits["split_feature"] == name].astype(float) for name in MONOTONE]


def swept(rows, name, edges):
    """Repeat some rows at each edge, its neighbouring floats, and values within and far beyond the data."""
    edges = np.unique(edges)
    near = [*edges, *np.nextafter(edges, np.inf), *np.nextafter(edges, -np.inf)]
    grid = np.unique([-1e6, *np.linspace(-5, 5, 41), *near, 1e6])
    return rows.loc[rows.index.repeat(len(grid))].assign(**{name: np.tile(grid, len(rows))})


def largest_fall(scores, sign):
    curves = sign * scores.reshape(12, -1)
    return (np.maximum.accumulate(curves, axis=1) - curves).max()


def fitted(make, seed, **options):
    random = np.random.default_rng(seed)
    (rows, group), signs = people(random), random.choice([-1, 1], 3)
    signs[1] = signs[0]  # So that the groups' differences do not cancel.
    model, edges = make(random, rows, signs)
    labels = random.random(ROWS) < (model.predict(rows) if make is trees else model(rows))
    result = evenscore.fit(
        rows.assign(group=group, y=labels),
        model=model,
        label="y",
        positive=True,
        favorable="low" if signs[0] > 0 else "high",
        group="group",
        reference=False,
        igd="off",
        **TARGETS[seed % len(TARGETS)],
        **options,
    )
    sweeps = [swept(rows[:12], name, own) for name, own in zip(MONOTONE, edges, strict=True)]
    return result, list(zip(sweeps, signs, strict=True))


def worst_reversal(result, sweeps):
    """Try the chosen candidate, and every third of those that another target could have chosen."""
    frontier, model = result.facts.frontier, result.bundle.model
    candidates = [result.facts.chosen, *frontier.candidates[::-3]]
    scorers = [Scorer(model, frontier.policy(each), "low") for each in candidates]
    encoded = [(as_table(rows).encode(model.features), sign) for rows, sign in sweeps]
    return max(largest_fall(scorer.mitigated(rows), sign) for scorer in scorers for rows, sign in encoded)


@pytest.mark.parametrize("seed", range(len(OPTIONS)))
@pytest.mark.parametrize("make", [trees, smooth, scorecard])
def test_no_direction_is_broken_in_the_scorer_or_the_export(make, seed, tmp_path):
    result, sweeps = fitted(make, seed, **OPTIONS[seed])
    assert min(each.outcome.bias for each in result.facts.frontier.candidates) < (
        0.9 * result.facts.frontier.original.outcome.bias
    )
    assert worst_reversal(result, sweeps) < 1e-12
    shapes = result.facts.validation.checks[:3]
    assert [check.name for check in shapes[: 3 - (seed == 1)] if check.passed is False] == []

    if make is trees and isinstance(result.bundle.manifest.policy.calibrator, LinearCalibrator):
        evenscore.export(result.bundle, tmp_path / "fair.txt")
        exported = lightgbm.Booster(model_file=tmp_path / "fair.txt")
        assert max(largest_fall(exported.predict(rows), sign) for rows, sign in sweeps) < 1e-12


def test_the_same_probes_find_reversals_when_directions_are_not_kept():
    assert worst_reversal(*fitted(trees, 0, monotone=False)) > 0.01


def test_a_floor_on_a_scorecard_is_respected_though_no_row_reaches_it():
    def floored(random, rows, signs):
        def total(rows):
            return np.floor(rows[MONOTONE].fillna(0).clip(-3, 3)).to_numpy() @ signs / 3

        floor = total(rows).min() - 0.1
        return lambda rows: expit(np.maximum(total(rows), floor)), [range(-3, 4)] * 3

    result, sweeps = fitted(floored, 0)
    assert not result.facts.frontier.constraints.additive
    assert worst_reversal(result, sweeps) < 1e-12


def test_a_scorecards_correction_is_level_within_each_of_its_bins():
    result, sweeps = fitted(scorecard, 0)
    for rows, _ in sweeps:
        values = as_table(rows).encode(result.bundle.model.features).values
        scores = result.bundle.scorer.score(Rows(values))
        after, before = (np.diff(each.reshape(12, -1)) for each in (scores.score, scores.original_score))
        assert not after[before == 0].any()
    assert not np.allclose(scores.score, scores.original_score)
    # So bins that no row has keep their points.
    assert result.bundle.manifest.policy.calibrator.slope == pytest.approx(1, abs=0.02)
