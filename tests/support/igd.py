"""Models whose individual bias is known, and the lending bundle with a detector that flags rows."""

import functools
import warnings
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.schema import Feature, favorable_sign
from evenscore.core.data.tables import as_table
from evenscore.core.models.model import Model
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.igd import IgdOptions, fit_igd
from evenscore.offline.inputs.synthetic import lending
from support.lending import handmade_bundle


class Formula(Model):
    def __init__(self, features, formula, link="logit"):
        self.features, self.formula, self.link = features, formula, link

    def margins(self, values, unseen=()):
        return self.formula(values)


def counted(scorer):
    """Return the same scorer, and a list that gains the number of rows in each of its model calls."""
    calls = []

    def margins(values):
        calls.append(len(values))
        return scorer.model.margins(values)

    return replace(scorer, model=Formula(scorer.model.features, margins, scorer.model.link)), calls


def applicants(rows, seed=0):
    """Make people whose merit depends on neither their sex nor their race."""
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "merit": random.normal(size=rows),
            "luck": random.normal(size=rows),
            "sex": random.choice(["female", "male"], rows),
            "race": random.choice(["a", "b", "c"], rows),
        }
    )


def prejudiced(female=-1.0, b=0.0, c=0.0, favorable="high"):
    """Return a scorer for applicants that adds these log-odds of approval for a group."""
    features = (
        Feature("merit"),
        Feature("luck"),
        Feature("sex", ("female", "male")),
        Feature("race", tuple("abc")),
    )

    def margins(x):
        favour = 2 * x[:, 0] + x[:, 1] + female * (x[:, 2] == 0) + b * (x[:, 3] == 1) + c * (x[:, 3] == 2)
        return favorable_sign(favorable) * favour

    return Scorer(Formula(features, margins), Policy(), favorable, 0.5)


def rows_and_groups(frame, features, group="sex", reference="male", **options):
    table = as_table(frame)
    return table.encode(features), read_groups(
        table, GroupSpec.of(group=group, reference=reference, **options)
    )


@functools.cache
def flagging_bundle(mode="audit"):
    bundle = handmade_bundle(threshold=0.1)
    rows, groups = rows_and_groups(lending(6000, seed=2), bundle.model.features)
    with warnings.catch_warnings(action="ignore"):
        detector = fit_igd(bundle.scorer, rows, groups, IgdOptions(mode=mode, target=0.95), drivers=[0, 1, 2])
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, detector=detector))
