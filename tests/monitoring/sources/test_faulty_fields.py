"""A faulty field costs that field alone, and nothing is read as something else."""

import math

import pytest

from support.monitoring import InProcess, plain_events, scipy_w1

GOOD = {"id": "x", "score": 0.9, "group": "b"}


def ignored(metrics):
    return {
        one.labels["field"]: one.value for one in metrics.all("monitor_ignored_fields_total") if one.value
    }


def test_nan_is_a_missing_value_and_the_score_counts():
    events = plain_events(300)
    pending = [event | {"label": math.nan, "decision": math.nan, "note": math.nan} for event in events]
    metrics = InProcess().send([*pending, {"score": 0.5, "group": math.nan}]).scrape()
    assert (metrics.counted(), metrics.rejected(), ignored(metrics)) == (301, {}, {})
    assert metrics("bias_w1") == pytest.approx(scipy_w1(events), abs=1e-5)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("label", 7),
        ("label", "pending"),
        ("label", math.inf),
        ("id", 1.5),
        ("decision", "refer"),
        ("original_score", 650),
        ("group", ["a"]),
        ("group", {"a": 0.9, "b": 0.9}),
        ("group", "\ud800"),
        ("groups", "a"),
    ],
)
def test_a_score_counts_without_its_faulty_field(field, value, caplog):
    metrics = InProcess().send([GOOD | {field: value}]).scrape()
    assert (metrics("window_rows"), metrics.rejected(), ignored(metrics)) == (1, {}, {field: 1})
    assert f"'{field}' must be" in caplog.text
    assert metrics("join_coverage_ratio", stream="groups") == (field != "group")
    assert metrics("join_coverage_ratio", stream="labels") == 0


def test_the_threshold_does_not_stand_in_for_a_decision_that_cannot_be_read():
    referred = [GOOD | {"id": row, "decision": "refer"} for row in range(30)]
    assert InProcess().send(referred).scrape()("group_decided_rows") == 0


@pytest.mark.parametrize(
    ("stream", "event", "named"),
    [
        ("scores", {"p": math.nan}, "'p' must be a number, and not NaN"),
        ("scores", {"p": 0.5, "time": "03/01/2025"}, "'time' must be ISO 8601"),
        ("scores", {"p": 0.5, "time": 20250301}, "'time' must be ISO 8601"),
        ("groups", {"group": "a"}, "'id' must be"),
        ("groups", {"id": 1, "sex": "a"}, "'group' must be"),
        ("labels", {"id": 1, "label": 2}, "'label' must be"),
    ],
)
def test_a_refusal_names_the_field(stream, event, named, caplog):
    metrics = InProcess(field={"score": "p"}).send([event], stream).scrape()
    assert sum(metrics.rejected(stream).values()) == 1
    assert named in caplog.text


def test_a_group_event_is_not_lost_for_a_field_that_it_does_not_need():
    monitor = InProcess().send([{"id": 1, "score": 0.5}])
    monitor.send([{"id": 1, "group": "a", "label": 7, "time": {}}], "groups")
    assert monitor.scrape()("group_rows") == 1


def test_values_that_look_like_others_keep_their_meaning():
    events = [
        {"score": 0.5, "bundle": 0, "time": "20250301", "source": {"evenscore": 1}},
        {"score": 1 + 1e-7, "bundle": 0, "time": "20250301", "group": {"a": 0.5, "b": 0.25, "B": 0.25}},
    ]
    metrics = InProcess().send(events).scrape()
    assert (metrics("window_rows", bundle="0"), metrics("group_rows", group="b")) == (2, 0.5)
    assert metrics("monitor_last_event_timestamp_seconds") == 1_740_787_200
