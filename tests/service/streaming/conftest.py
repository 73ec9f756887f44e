import pytest

from support.streaming import scored_batch


@pytest.fixture(scope="module")
def expected(bundle):
    """The scores of ``ROWS``."""
    return scored_batch(bundle, 200).scored.scores.score.tolist()


@pytest.fixture
def topics(broker):
    return {name: broker.topic() for name in ("source", "target", "dead_letter", "events")}
