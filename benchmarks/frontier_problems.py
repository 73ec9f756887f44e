"""The problems of frontier.py: each one's rows, split, with a model that was trained on the first part."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
from harness import PROBLEMS, Problem

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.offline.inputs.split import split_rows
from evenscore.offline.inputs.synthetic import paper_data
from evenscore.offline.search import Sample

_ACS_ROWS = 100_000
_ACS_CATEGORIES = ("OCCP", "POBP", "RELP", "COW", "MAR")
_OTHERS = {
    "Adult": PROBLEMS["Adult, sex"],
    "Adult, unconstrained": PROBLEMS["Adult, sex"],
    "HMDA": Problem(
        "hmda.parquet", "high_priced", "1", "low", "race", "White", ("ethnicity", "sex", "age_group")
    ),
    "ACS": Problem("acs_income.parquet", "PINCP", "1", "high", "SEX", "1", ("RAC1P",)),
    "M1": Problem("", "y", "1", "low", "group", "0", ("truth",)),
}
DIRECTIONS = {
    "Adult": dict.fromkeys(["age", "education_num", "hours_per_week", "capital_gain"], 1),
    "HMDA": {
        "income_std": -1,
        "property_value_std": -1,
        "loan_to_value_ratio_std": 1,
        "debt_to_income_ratio_std": 1,
    },
    "ACS": {"SCHL": 1, "WKHP": 1},
}
"""The monotone constraints that each problem's model is trained with."""


@dataclass(frozen=True)
class Split:
    """One problem's model and rows. ``rows`` has each part's positions in ``everyone``."""

    parameters: dict
    rows: object
    everyone: Sample
    seed: int

    @cached_property
    def searching(self):
        return self.everyone.take(self.rows.search)

    @cached_property
    def selection(self):
        return self.everyone.take(self.rows.selection)

    @cached_property
    def test(self):
        return self.everyone.take(self.rows.held_out)


def read_table(name, folder, seed):
    """Read a problem's rows. M1's are drawn anew for each seed, as in the paper, and so are ACS's."""
    problem = (PROBLEMS | _OTHERS)[name]
    if name == "M1":
        return problem, as_table(paper_data("M1", 50_000, seed))
    if name == "HMDA":
        return problem, as_table(
            pl.read_parquet(folder / problem.file).filter(pl.col("race").is_in(["White", "Black"]))
        )
    if name == "ACS":
        table = as_table(pl.read_parquet(folder / problem.file).sample(_ACS_ROWS, seed=seed))
        return problem, replace(table, categorical=_ACS_CATEGORIES)
    return problem, as_table(folder / problem.file)


def train_and_split(name, folder, seed):
    """Compare the reference group with everyone else."""
    problem, table = read_table(name, folder, seed)
    other = (table.texts(problem.group) != problem.reference).cast(pl.Int8).alias("other")
    groups = read_groups(as_table(other.to_frame()), GroupSpec.of(group="other", reference=0))
    labels = table.labels(problem.label, problem.positive)
    features = table.infer_features(without=(problem.label, problem.group, *problem.drop))
    rows = table.encode(features)
    leaves, rate = (6, 0.05) if len(table) < 10_000 else (16, 0.07)
    parameters = {"num_iterations": 150, "num_leaves": leaves, "learning_rate": rate}
    if name in DIRECTIONS:
        parameters["monotone_constraints"] = [DIRECTIONS[name].get(each.name, 0) for each in features]
    parts = split_rows(groups, labels, trains=True, seed=seed)
    training = rows.values[parts.training], labels[parts.training]
    model = LightGBMModel.train(features, *training, link="logit", seed=seed, **parameters)
    return Split(parameters, parts, Sample(model, rows, groups, problem.favorable, labels), seed)
