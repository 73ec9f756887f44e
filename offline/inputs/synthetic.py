"""Made-up data whose bias is known: a lending book, and the models of Miroshnikov et al."""

from typing import Literal

import numpy as np
import polars as pl
from scipy.special import expit

from evenscore.core.arrays import Matrix, Vector

# Each occupation's share among men, its share among women, and what it adds to the log-odds of default.
_OCCUPATIONS = {
    "care": (0.05, 0.24, 0.55),
    "clerical": (0.12, 0.24, 0.25),
    "engineering": (0.25, 0.07, -0.55),
    "management": (0.20, 0.12, -0.40),
    "retail": (0.14, 0.26, 0.40),
    "trades": (0.24, 0.07, -0.10),
}

# For M1 to M3: how far group 0's means lie below group 1's, and each group's variances.
_GAUSSIAN_MODELS = {
    "M1": ((0.5, -0.2, 0.8, 0.05, -0.15), (0.5, 1, 1, 1, 1), (1.5, 1, 1, 0.5, 0.25)),
    "M2": ((0.25, 0.1, 0.4, -0.025, 0.075), (0.5, 1, 1, 1, 1), (1.25, 1, 1, 0.25, 1)),
    "M3": ((0.25, 0.1, 0.4, 0.025, 0.075), (1, 1, 1, 1, 1), (1, 1, 1, 1, 1)),
}
_MEAN = 5.0


def lending(rows: int, seed: int = 0, shift: float = 0.0) -> pl.DataFrame:
    """Make loan applications with the label ``default`` and the protected column ``sex``.

    Sex has no effect of its own, but income, years employed and occupation all stand in for it.

    Parameters
    ----------
    rows : int
        How many applications to make.
    seed : int, default 0
        The same seed gives the same rows.
    shift : float, default 0
        At 1, a downturn raises women's debts and card balances, and not men's.

    Returns
    -------
    polars.DataFrame
        One row for each application.

    Examples
    --------
    >>> evenscore.lending(100).columns[:3]
    ['income', 'occupation', 'years_employed']
    """
    random = np.random.default_rng(seed)
    female = random.random(rows) < 0.45
    men, women, risk = np.array(list(_OCCUPATIONS.values())).T
    occupation = np.where(female, *(random.choice(len(risk), rows, p=shares) for shares in (women, men)))
    income = random.lognormal(10.9 - 0.22 * female, 0.4).round(-2)
    years_employed = random.gamma(2.0, 4.5 - 1.2 * female).round(1)
    debt_to_income = random.beta(2.5 + 1.5 * shift * female, 6.0).round(3)
    card_utilization = random.beta(1.8 + 1.2 * shift * female, 3.0 + 0.3 * female).round(3)
    late_payments = random.poisson(0.7 - 0.1 * female)
    loan_amount = random.lognormal(9.4, 0.6, rows).round(-2)
    log_odds = (
        -4.6
        - 1.1 * np.log(income / 50_000)
        - 0.06 * years_employed
        + 5.5 * debt_to_income
        + 3.6 * card_utilization
        + 0.7 * late_payments
        + 0.4 * np.log(loan_amount / 12_000)
        + risk[occupation]
    )
    return pl.DataFrame(
        {
            "income": income,
            "occupation": np.array(list(_OCCUPATIONS))[occupation],
            "years_employed": pl.Series(np.where(random.random(rows) < 0.03, np.nan, years_employed)),
            "debt_to_income": debt_to_income,
            "card_utilization": card_utilization,
            "late_payments": late_payments,
            "loan_amount": loan_amount,
            "sex": np.where(female, "female", "male"),
            "default": (random.random(rows) < expit(log_odds)).astype(np.int64),
        }
    ).fill_nan(None)


def paper_data(model: Literal["M1", "M2", "M3", "M4"], rows: int, seed: int = 0) -> pl.DataFrame:
    """Draw ``x1`` to ``x5``, ``group``, the label ``y`` and its true probability ``truth``.

    The groups are equally likely, group 0 is the reference, and a low score is favourable. The paper's
    ``N(m, s)`` is read as mean and variance.
    """
    random = np.random.default_rng(seed)
    group = random.integers(2, size=rows)
    if model == "M4":
        features = _locally_biased(group.astype(np.float64), random)
        truth = expit(1.5 * (features.sum(axis=1) - 24))
    else:
        gaps, *variances = map(np.array, _GAUSSIAN_MODELS[model])
        features = random.normal(_MEAN - np.outer(1 - group, gaps), np.sqrt(variances)[group])
        truth = expit(2 * (features.sum(axis=1) - 24.5))
    columns = {f"x{number}": column for number, column in enumerate(features.T, start=1)}
    labels = (random.random(rows) < truth).astype(np.int64)
    return pl.DataFrame({**columns, "group": group, "y": labels, "truth": truth})


def _locally_biased(group: Vector, random: np.random.Generator) -> Matrix:
    """Draw M4's features.

    As printed, M4 multiplies two indicators that exclude each other, and its X1 and X3 ignore the group.
    It is read here as: in group 1, a value inside the band 5 ± 1.6 is replaced by the skew-normal draw.
    """
    rows = len(group)

    from scipy.stats import skewnorm  # Slow to import, and the demo does without it.

    def banded(variance: float, skew: float, location: float) -> Vector:
        values = random.normal(_MEAN, np.sqrt(variance), rows)
        skewed = skewnorm.rvs(skew, location, 2.4, size=rows, random_state=random)
        return np.where((group == 1) & (np.abs(values - _MEAN) < 1.6), skewed, values)

    return np.column_stack(
        [
            banded(1.25, 8.0, _MEAN - 1.5),
            random.normal(_MEAN - 0.6 * (1 - group), 1),
            banded(1.0, -1.0, _MEAN + 1.5),
            random.normal(_MEAN + 0.15 * (1 - group), np.sqrt(1.25 - 0.75 * group)),
            random.normal(_MEAN - 0.45 * (1 - group), 1),
        ]
    )
