"""Made-up data whose bias is known: a lending book."""

import numpy as np
import polars as pl
from scipy.special import expit

# Each occupation's share among men, its share among women, and what it adds to the log-odds of default.
_OCCUPATIONS = {
    "care": (0.05, 0.24, 0.55),
    "clerical": (0.12, 0.24, 0.25),
    "engineering": (0.25, 0.07, -0.55),
    "management": (0.20, 0.12, -0.40),
    "retail": (0.14, 0.26, 0.40),
    "trades": (0.24, 0.07, -0.10),
}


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
