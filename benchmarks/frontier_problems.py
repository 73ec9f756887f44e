"""The problems of frontier.py. Each is split 45/25/30: to train a monotone LightGBM, to fit, and to judge."""

from dataclasses import dataclass
from functools import cached_property

import lightgbm
import numpy as np
import pandas as pd
from harness import PROBLEMS, Problem
from sklearn.metrics import roc_auc_score

import evenscore

ALL = {
    "HMDA": Problem(
        "hmda.parquet", "high_priced", "1", "low", "race", "White", ("ethnicity", "sex", "age_group")
    ),
    "Adult": PROBLEMS["Adult, sex"],
    "ACS": Problem("acs_income.parquet", "PINCP", "1", "high", "SEX", "1", ("RAC1P",)),
    "COMPAS": PROBLEMS["COMPAS, race"],
    "Taiwan": PROBLEMS["Taiwan, sex"],
    "German": PROBLEMS["German, sex"],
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
_ACS_ROWS = 100_000
_ACS_CATEGORIES = ("OCCP", "POBP", "RELP", "COW", "MAR")


@dataclass(frozen=True, eq=False)
class Split:
    """One problem's rows. The label is ``y``, and ``other`` marks everyone outside the reference group."""

    name: str
    features: list
    training: pd.DataFrame
    fitting: pd.DataFrame
    fresh: pd.DataFrame

    @classmethod
    def of(cls, name, folder, seed):
        problem, path = ALL[name], folder / ALL[name].file
        rows = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
        if name == "HMDA":
            rows = rows[rows["race"].isin(["White", "Black"])]
        rows = rows.sample(_ACS_ROWS if name == "ACS" else len(rows), random_state=seed).reset_index(
            drop=True
        )
        features = [each for each in rows if each not in (problem.label, problem.group, *problem.drop)]
        for each in features:
            if each in _ACS_CATEGORIES or not pd.api.types.is_numeric_dtype(rows[each]):
                rows[each] = rows[each].astype(str).astype("category")

        def has(column, value):
            return rows[column].astype(str).str.removesuffix(".0") == value

        rows = rows.assign(
            y=has(problem.label, problem.positive) * 1, other=~has(problem.group, problem.reference)
        )
        first, second = int(0.45 * len(rows)), int(0.7 * len(rows))
        return cls(name, features, rows[:first], rows[first:second], rows[second:])

    @property
    def sign(self):
        return 1 if ALL[self.name].favorable == "high" else -1

    @cached_property
    def share(self):
        """HMDA approves 80%, and the others as many as have the favourable outcome."""
        return 0.8 if self.name == "HMDA" else round((self.training["y"] == (self.sign > 0)).mean(), 3)

    def train(self, labels, *, monotone=True, start=None, **settings):
        small = {"num_leaves": 6, "learning_rate": 0.05} if len(self.training) < 5000 else {}
        signs = [DIRECTIONS.get(self.name, {}).get(each, 0) * monotone for each in self.features]
        usual = {
            "objective": "binary",
            "num_leaves": 16,
            "learning_rate": 0.07,
            "monotone_constraints": signs,
        }
        rows = lightgbm.Dataset(self.training[self.features], labels, init_score=start)
        return lightgbm.train(usual | small | settings | {"verbose": -1, "num_threads": 1}, rows, 150)

    @cached_property
    def model(self):
        return self.train(self.training["y"])

    def predict(self, model, rows, **options):
        return model.predict(rows[self.features], num_threads=1, **options)

    def fit(self, rows=None, **options):
        asked = {
            "label": "y",
            "positive": 1,
            "group": "other",
            "reference": False,
            "model": self.model,
        } | options
        return evenscore.fit(
            self.fitting if rows is None else rows, favorable=ALL[self.name].favorable, **asked
        )

    def approved(self, scores):
        """Approve the same share of the fresh rows, by any scores."""
        return (
            pd.Series(-self.sign * np.asarray(scores)).rank(method="first", pct=True).to_numpy() <= self.share
        )

    def judge(self, scores):
        """Return the impact ratio, the AUC, and the bad rate among the approved, on the fresh rows."""
        approved, other, labels = (
            self.approved(scores),
            self.fresh["other"].to_numpy(),
            self.fresh["y"].to_numpy(),
        )
        ratio = approved[other].mean() / approved[~other].mean()
        return ratio, roc_auc_score(labels, scores), (labels[approved] != (self.sign > 0)).mean()
