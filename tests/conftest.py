import os

import pytest

from support.broker import running_broker
from support.lending import handmade_bundle


def pytest_configure():
    # The workers already fill the cores, and OpenMP's threads spin while they wait for one.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def bundle_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("handmade") / "bundle"
    handmade_bundle().save(path)
    return path
