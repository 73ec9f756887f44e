"""Models with their rows, for tests of the search."""

from dataclasses import replace
from functools import cache

import numpy as np

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.segments import read_segments
from evenscore.core.data.tables import as_table
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.offline.inputs.synthetic import lending
from evenscore.offline.measure.measures import measure
from evenscore.offline.options import FitOptions
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.cut_offs import find_cut_offs
from evenscore.offline.search.directions import Monotone
from evenscore.offline.search.proxies import CloseProxy
from evenscore.offline.search.run import make_task
from evenscore.offline.search.sample import Sample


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
    model = LightGBMModel.train(features, rows.values[3000:], labels[3000:], link=link, num_iterations=40)
    segments = read_segments(table, favorable="low", criterion=criterion, labels=labels)
    return Sample(model, rows, read_groups(table, spec), "low", labels, segments).take(np.arange(3000))


def task_for(sample, **options):
    """Make a task in which income has a direction, and the first occupation counts as a close proxy."""
    options = FitOptions(favorable="low", approval_rate=0.7, **options)
    income = Monotone(feature="income", column=0, sign=-1, source="given")
    names = dict.fromkeys(["feature", "label", "attribute", "group"], "")
    proxy = CloseProxy(column=1, low=0, high=0, odds_ratio=10, rows=100, **names)
    bias = measure(sample.scores, sample.groups, "low", segments=sample.segments, approval_rate=0.7)
    constraints = Constraints(directions=(income,), proxies=(proxy,))
    cut_offs = find_cut_offs(sample, options, ())
    task = make_task(sample, options, cut_offs, bias, constraints, drivers=range(3), adjustable=range(7))
    return replace(task, guard=None) if options.amplify_proxies else task
