"""The main reasons for an unfavourable score, from the mitigated model, in the user's own features."""

import math
from collections.abc import Sequence

from msgspec import Struct

from evenscore.core.arrays import Matrix
from evenscore.core.data.schema import Feature, Rows, favorable_sign
from evenscore.core.errors import InputError
from evenscore.core.explain.shapley import shapley_values
from evenscore.core.policy.scorer import Scorer

_BACKGROUND_ROWS = 32
_COALITIONS = 64
_ROUNDING = 1e-12


class Reason(Struct, frozen=True):
    """A feature, the person's value of it, and how far that moved the score from the average one."""

    feature: str
    value: float | str | None
    contribution: float


def reasons(scorer: Scorer, background: Matrix, rows: Rows, count: int = 4) -> list[list[Reason]]:
    """List, for each row, up to ``count`` features that push its score the unfavourable way, strongest first.

    Contributions are Shapley values of the served score against the bundle's background rows. Each row
    costs some thousands of rows of the model, and its reasons do not depend on the rows beside it.
    """
    if count < 1:
        raise InputError(f"The number of reasons is {count}. Ask for at least 1.")
    if not len(background):
        raise InputError("This bundle has no background rows to measure reasons against. Fit it again.")
    contributions = shapley_values(
        lambda values: scorer.mitigated(Rows(values, rows.unseen)),
        rows.values,
        background[:_BACKGROUND_ROWS],
        coalitions=_COALITIONS,
    )
    benefits = favorable_sign(scorer.favorable) * contributions
    features = scorer.model.features
    return [
        [
            Reason(
                features[column].name,
                decode_value(features[column], float(rows.values[row, column]), rows.unseen),
                float(contributions[row, column]),
            )
            for column in columns
            if benefits[row, column] < -_ROUNDING
        ]
        for row, columns in enumerate(benefits.argsort(axis=1, kind="stable")[:, :count].tolist())
    ]


def decode_value(feature: Feature, value: float, unseen: Sequence[str]) -> float | str | None:
    """Turn an encoded cell back into what the user gave."""
    if math.isnan(value):
        return None
    if feature.categories is None:
        return value
    return feature.categories[int(value)] if value >= 0 else unseen[-1 - int(value)]
