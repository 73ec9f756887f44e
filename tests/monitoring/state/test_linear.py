import time

import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from evenscore.monitoring.outputs.status import StatusPage
from support.monitoring import InProcess, only, plain_events

ROWS = 60_000


@pytest.fixture(scope="module")
def people():
    """Draw calibrated probabilities of three groups, the true groups, and scores that follow those."""
    random = np.random.default_rng(0)
    shares = random.dirichlet([1.2, 0.6, 0.4], ROWS)
    true = (random.random((ROWS, 1)) > shares.cumsum(axis=1)).sum(axis=1)
    return shares, true, random.beta(np.array([4, 2, 1])[true], 3)


def events_of(shares, scores, names):
    return [
        {"id": row, "score": score, "group": dict(zip(names, own, strict=False))}
        for row, (score, own) in enumerate(zip(scores.tolist(), shares.tolist(), strict=True))
    ]


@pytest.mark.parametrize("names", ["abc", "ab"], ids=["every group", "one group left out"])
def test_the_linear_estimate_finds_the_true_bias_that_weighting_dilutes(people, names):
    shares, true, scores = people
    w1 = wasserstein_distance(scores[true == 0], scores[true == 1])
    ratio = (scores[true == 1] > 0.5).mean() / (scores[true == 0] > 0.5).mean()

    monitor = InProcess(limit=0.1).send(events_of(shares, scores, names))

    metrics = monitor.scrape()
    assert metrics("linear_bias_w1", group="b") == pytest.approx(w1, rel=0.05)
    assert metrics("linear_bias_w1_lower", group="b") < w1 < metrics("linear_bias_w1_upper", group="b")
    assert metrics("linear_disparate_impact_ratio", group="b") == pytest.approx(ratio, abs=0.03)
    assert metrics("bias_w1_upper", group="b") < w1 / 2
    assert "weighted estimate, to which the limit applies" in StatusPage(monitor.monitor).html(time.time())


def test_it_is_the_regression_on_all_rows_however_they_come(people):
    shares, true, scores = (values[:3000].copy() for values in people)
    shares[:500] = np.eye(3)[true[:500]]
    events = events_of(shares, scores, "abc")
    known = [event | {"group": "abc"[group]} for event, group in zip(events, true[:500], strict=False)]
    monitor = InProcess().send(known).send(only(events[500:], "id", "score"))
    for part in (events[500:1000], events[1000:]):
        monitor.send(only(part, "id", "group"), "groups")

    metrics, means = monitor.scrape(), np.linalg.lstsq(shares, scores)[0]
    net = metrics("linear_bias_positive", group="b") - metrics("linear_bias_negative", group="b")
    assert net == pytest.approx(means[0] - means[1], abs=1e-6)


def test_known_groups_and_probabilities_that_say_nothing_have_no_linear_estimate():
    events = plain_events(300)
    vague = [event | {"group": {"a": 0.6, "b": 0.4}} for event in events]
    for sent in (events, vague):
        metrics = InProcess().send(sent).scrape()
        assert (metrics("bias_w1") is None, metrics("linear_bias_w1")) == (False, None)
