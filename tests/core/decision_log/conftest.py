import pytest

from evenscore import Bundle


@pytest.fixture(scope="session")
def bundle(bundle_path):
    return Bundle.load(bundle_path)
