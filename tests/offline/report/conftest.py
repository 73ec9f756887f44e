import pytest

from evenscore.offline.api.fit import fit
from evenscore.offline.inputs.synthetic import lending


@pytest.fixture(scope="session")
def loans():
    return lending(6000)


@pytest.fixture(scope="session")
def fit_loans(loans):
    def fit_with(data=loans, **options):
        usual = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}
        return fit(data, **usual | options)

    return fit_with


@pytest.fixture(scope="session")
def halved(fit_loans):
    return fit_loans(bias_cut=0.5)
