"""A hand-written scorecard for the lending data, and a way to validate any policy on it without a search."""

import numpy as np
from scipy.special import expit

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.schema import Schema
from evenscore.core.data.tables import as_table
from evenscore.core.models.model import StoredModel
from evenscore.core.models.registry import adapt_model
from evenscore.core.policy.policy import Policy
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.checks.run import validate_bundle
from evenscore.offline.measure.measures import measure

FEATURES = ["income", "occupation", "years_employed", "debt_to_income"]
OCCUPATIONS = {"care": 0, "retail": 5, "clerical": 10, "trades": 20, "management": 30, "engineering": 35}


def scorecard(rows):
    """Give points, of which more are better."""
    years = rows["years_employed"]
    return (
        560.0
        + np.array([0, 15, 30, 50])[np.digitize(rows["income"], [35_000, 50_000, 75_000])]
        + rows["occupation"].astype(object).map(lambda name: OCCUPATIONS.get(name, 7)).to_numpy(float)
        + np.where(years.isna(), 4, np.array([0, 8, 22])[np.digitize(years.fillna(0), [3, 10])])
        + np.array([70, 45, 20, 0])[np.digitize(rows["debt_to_income"], [0.15, 0.3, 0.45], right=True)]
    )


def default_risk(rows):
    return expit((600 - scorecard(rows)) / 35)


def validated(data, model, policy=Policy(), *, favorable="low", threshold=None, amount=None, tiers=()):  # noqa: B008
    """Run the checks on a policy that was written by hand. ``data`` has ``sex``, and may have ``default``."""
    table = as_table(data)
    model = adapt_model(model, table, not_features=["sex", "default"])
    schema, stored = Schema(model.features, favorable), StoredModel("function", model.link)
    manifest = Manifest(schema=schema, model=stored, model_hash="", policy=policy, threshold=threshold)
    bundle, rows = Bundle(manifest, model), table.encode(model.features)
    groups = read_groups(table, GroupSpec.of(group="sex", reference="male"))
    labels = table.labels("default", 1) if table.has("default") else None
    scores = bundle.scorer.score(rows)
    before, after = (
        measure(each, groups, favorable, threshold=threshold)
        for each in (scores.original_score, scores.score)
    )
    terms = LoanTerms.read(table, amount, tiers)
    return validate_bundle(bundle, rows, groups, labels=labels, before=before, after=after, terms=terms)


def check_named(validation, name):
    [check] = [each for each in validation.checks if each.name == name]
    return check
