import time
from itertools import permutations

import msgspec
import numpy as np
import pytest
from scipy.stats import wasserstein_distance
from sklearn.metrics import log_loss, roc_auc_score

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from support.events import packed
from support.monitoring import InProcess, only, plain_events, scipy_w1, watched_bundle

FIELDS = {"scores": ("id", "time", "score"), "groups": ("id", "group"), "labels": ("id", "label")}


def labelled_events(count):
    random = np.random.default_rng(1)
    return [
        event | {"label": int(random.random() < event["score"] ** 2)}
        for event in plain_events(count, seconds=600)
    ]


@pytest.mark.parametrize("order", list(permutations(FIELDS)), ids="-".join)
def test_groups_and_labels_join_their_scores_in_any_order(order):
    events, monitor = labelled_events(1000), InProcess()
    sent = {"scores": events, "groups": events[:900], "labels": events[100:800]}
    for stream in order:
        monitor.send(2 * only(sent[stream], *FIELDS[stream]), stream)

    metrics = monitor.scrape()
    assert metrics("bias_w1") == pytest.approx(scipy_w1(events[:900]), abs=1e-5)
    assert [metrics("join_coverage_ratio", stream=stream) for stream in ("groups", "labels")] == [0.9, 0.7]
    assert metrics("equal_opportunity_w1") == pytest.approx(
        scipy_w1([event for event in sent["labels"] if event["label"]]), abs=1e-5
    )
    labels, scores = np.array(
        [(event["label"], event["score"]) for event in sent["labels"] if event["group"] == "b"]
    ).T
    assert metrics("outcome_loss", group="b") == pytest.approx(log_loss(labels, scores))
    assert metrics("outcome_auc", group="b") == pytest.approx(roc_auc_score(labels, scores), abs=1e-3)
    gaps = [abs((scores - labels)[np.floor(10 * scores) == band].sum()) for band in range(10)]
    assert metrics("outcome_calibration_error", group="b") == pytest.approx(sum(gaps) / len(scores))


def test_equal_opportunity_is_among_negatives_when_a_low_score_is_favourable():
    events = labelled_events(600)
    metrics = InProcess(favorable="low").send(events).scrape()
    assert metrics("equal_opportunity_w1") == pytest.approx(
        scipy_w1([event for event in events if not event["label"]]), abs=1e-5
    )


def test_a_regressor_s_loss_is_its_squared_error():
    metrics = InProcess(score_range=(0, 100)).send([{"score": 40, "label": 43, "group": "a"}] * 30).scrape()
    assert (metrics("outcome_loss"), metrics("outcome_calibration_error"), metrics("outcome_auc")) == (
        9,
        3,
        None,
    )


def test_group_probabilities_weigh_each_row_in_each_group():
    events = plain_events(800)
    scores = np.array([event["score"] for event in events])
    in_b = np.random.default_rng(0).beta(1 + scores, 2)
    groups = [
        {"id": event["id"], "group": {"a": 1 - p, "b": p}} for event, p in zip(events, in_b, strict=True)
    ]

    metrics = InProcess().send(only(events, "id", "score")).send(groups, "groups").scrape()

    assert metrics("bias_w1") == pytest.approx(wasserstein_distance(scores, scores, in_b, 1 - in_b), abs=1e-5)


def test_intersections_follow_from_their_parts():
    random = np.random.default_rng(0)
    people = {"sex": random.choice(["f", "m"], 800), "age": random.choice(["old", "mid", "young"], 800)}
    scores = random.random(800) * np.where((people["sex"] == "f") & (people["age"] == "old"), 0.5, 1)
    groups = read_groups(
        as_table(people), GroupSpec.of(group=["sex", "age"], reference=["m", "mid"], intersections=True)
    )
    manifest = msgspec.structs.replace(
        watched_bundle().manifest, attributes=groups.attributes, reference=None
    )
    events = [
        {"score": scores[row], "groups": {name: people[name][row] for name in people}} for row in range(800)
    ]

    metrics = InProcess(manifest).send(events).scrape()

    assert len(metrics.all("bias_w1")) == 1 + 2 + 5
    for pair in groups.comparisons:
        expected = wasserstein_distance(scores, scores, *groups.weights(pair))
        assert metrics("bias_w1", attribute=pair.attribute, group=pair.group) == pytest.approx(
            expected, abs=1e-4
        )


def test_one_group_event_serves_every_bundle_that_scored_the_id():
    events, monitor = plain_events(200), InProcess()
    for bundle in ("live", "shadow"):
        monitor.send([event | {"bundle": bundle} for event in only(events, "id", "score")])
    metrics = monitor.send(only(events, "id", "group"), "groups").scrape()
    assert [one.value for one in metrics.all("bias_w1")] == pytest.approx([scipy_w1(events)] * 2, abs=1e-5)


def test_a_score_s_own_group_is_not_counted_again_and_a_number_matches_its_text():
    scores = [{"id": 1, "score": 0.5, "group": "a"}, {"id": 2, "score": 0.5}]
    metrics = InProcess().send(scores).send([{"id": text, "group": "b"} for text in "12"], "groups").scrape()
    assert [one.value for one in metrics.all("group_rows")] == [1, 1]


def test_a_reference_row_that_was_flagged_before_its_group_was_known_is_not_counted():
    scores = {"scores": [0.5] * 4, "original_scores": [0.5] * 4}
    batch = packed(times=[[time.time(), 4]], ids=list("1234"), flagged=[1, 0] * 2, **scores)
    groups = [{"id": row, "group": group} for row, group in zip("1234", "aabb", strict=True)]
    metrics = InProcess(min_group_size=2).send([batch]).send(groups, "groups").scrape()
    assert [metrics("flag_ratio", group=group) for group in "ab"] == [0, 0.5]


def test_a_group_waits_no_longer_than_the_longest_window():
    events = plain_events(100)
    monitor = InProcess().send(only(events[:70], "id", "group"), "groups", arrival=time.time() - 3700)
    monitor.send(only(events[70:], "id", "group"), "groups", arrival=time.time() - 3500)
    assert monitor.send(only(events, "id", "score")).scrape()("join_coverage_ratio", stream="groups") == 0.3


def test_joins_beyond_the_memory_cap_show_as_lost_coverage():
    events = plain_events(1000)
    monitor = (
        InProcess(remember=250).send(only(events, "id", "score")).send(only(events, "id", "group"), "groups")
    )
    metrics = monitor.scrape()
    assert (metrics("join_coverage_ratio", stream="groups"), metrics("monitor_remembered_ids")) == (0.25, 500)
