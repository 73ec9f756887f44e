import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from evenscore.offline.api.fit import fit
from evenscore.offline.inputs.synthetic import lending


@pytest.fixture(scope="session")
def loans():
    return lending(4000)


@pytest.fixture(scope="session")
def fit_loans(loans):
    def fit_with(data=loans, **options):
        usual = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}
        return fit(data, **usual | options)

    return fit_with


@pytest.fixture(scope="session")
def halved(fit_loans):
    return fit_loans(bias_cut=0.5)


@pytest.fixture(scope="session")
def inferred(loans, fit_loans):
    """A fit with amounts and tiers, in which sex is known only by a calibrated probability."""
    female = (loans["sex"] == "female").to_numpy()
    evidence = np.random.default_rng(5).normal(2.0 * female - 1, 1.2)
    data = loans.drop("sex").with_columns(female=pl.Series(expit(2 * evidence / 1.44 + np.log(0.45 / 0.55))))
    groups = {"group": (), "group_probabilities": "female", "reference": "not female"}
    return fit_loans(data, **groups, bias_cut=0.3, igd="off", amount="loan_amount", tiers=[0.1, 0.3])
