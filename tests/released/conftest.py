import pytest

from released import stored


@pytest.fixture(scope="package")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    return {name: stored.unpack(name, folder) for name in stored.NAMES}


@pytest.fixture(scope="package")
def upstream():
    with stored.model_server() as url:
        yield url
