import pytest

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import as_table
from evenscore.offline.inputs.synthetic import lending
from support.lending import applications
from support.serving import in_process


@pytest.fixture(scope="module")
def bundle(bundle_path):
    return Bundle.load(bundle_path)


@pytest.fixture(scope="module")
def client(bundle):
    with in_process(bundle) as client:
        yield client


@pytest.fixture
def rows():
    return applications(40)


@pytest.fixture(scope="module")
def expected(bundle):
    """The scores of ``rows`` by way of the table reader, which shares no binding code with the service."""
    return bundle.scorer.score(as_table(lending(40, 1)).encode(bundle.model.features))
