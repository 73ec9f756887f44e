"""Models with their rows, for tests of the search."""

from functools import cache

import numpy as np

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.segments import read_segments
from evenscore.core.data.tables import as_table
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.offline.inputs.synthetic import lending
from evenscore.offline.progress import silent
from evenscore.offline.search import Sample, SearchSettings
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.directions import Monotone
from evenscore.offline.search.frontier import Candidate, Frontier, Outcome
from evenscore.offline.search.parts import effect_parts
from evenscore.offline.search.proxies import CloseProxy
from evenscore.offline.search.proxy_guard import ProxyGuard
from evenscore.offline.search.task import SearchTask


@cache
def lending_sample(link="logit", criterion="parity"):
    """Return 3,000 weighted rows with two protected attributes, and a model that was trained on others."""
    frame = lending(6000)
    random = np.random.default_rng(0)
    area = np.where(frame["debt_to_income"].to_numpy() + random.normal(0, 0.3, 6000) > 0.4, "south", "north")
    table = as_table(frame.with_columns(area=area, weight=random.uniform(0.5, 2, 6000)))
    spec = GroupSpec.of(group=["sex", "area"], reference=["male", "north"], weight="weight")
    features, labels = table.infer_features(without=["default", *spec.columns]), table.numbers("default")
    rows = table.encode(features)
    objective = {"logit": "binary", "log": "poisson", "identity": "regression"}[link]
    model = LightGBMModel.train(
        features, rows.values[3000:], labels[3000:], link=link, num_iterations=40, objective=objective
    )
    segments = read_segments(table, favorable="low", criterion=criterion, labels=labels)
    return Sample(model, rows, read_groups(table, spec), "low", labels, segments).take(np.arange(3000))


def task_for(sample, drivers, **options):
    """Make a task in which income has a direction, and the first occupation counts as a close proxy."""
    settings, background = SearchSettings(**options), sample.rows.values[:50]
    income = Monotone(feature="income", column=0, sign=-1, source="given")
    names = dict.fromkeys(["feature", "label", "attribute", "group"], "")
    proxy = CloseProxy(column=1, low=0, high=0, odds_ratio=10, rows=100, **names)
    constraints = Constraints(directions=(income,) * settings.monotone, proxies=(proxy,))
    parts = tuple(effect_parts(sample, background, drivers, constraints))
    guard = ProxyGuard(sample, [proxy], background)
    return SearchTask(sample, tuple(drivers), parts, settings, constraints, guard, False, 0, silent)


def handmade_frontier(*points, method="default", within_noise=False):
    """Make a frontier from ``(bias, loss, impact ratio, family)``. The first point is the original."""
    candidates = []
    for bias, loss, impact, family in points:
        outcome = Outcome(
            bias=bias,
            biases=(bias,),
            loss=loss,
            departure=0.0,
            auc=None,
            rank_bias=bias,
            impact_ratio=impact,
            threshold=0.5,
            approval_rate=0.5,
            decision_impact_ratio=impact,
        )
        candidates.append(Candidate(family=family, outcome=outcome))
    return Frontier(
        method=method,
        loss_name="log loss",
        comparisons=("sex: female",),
        drivers=(),
        parts=(),
        within_noise=within_noise,
        candidates=tuple(candidates),
    )
