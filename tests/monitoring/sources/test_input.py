import time
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.monitoring.settings import FIELDS
from evenscore.monitoring.sources.group_index import MAX_GROUPS
from evenscore.monitoring.state.counting import MAX_BUNDLES
from evenscore.offline.inputs.synthetic import lending
from support.monitoring import InProcess, batches, encoded, plain_events, scipy_w1, scored, watched_bundle

MOMENT = datetime(2024, 3, 1, 12, 30, 15, 250_000, tzinfo=UTC)


def test_batches_of_format_1_are_read_without_a_bundle():
    lines = Path(__file__).with_name("events-format-1.jsonl").read_bytes().splitlines()
    metrics = InProcess(reference=["Male"], min_group_size=2).send(lines).scrape()

    assert metrics("window_rows", bundle="0123456789ab") == 5
    assert metrics("bias_positive", attribute="sex", group="female") == pytest.approx(0.4)
    assert metrics("original_bias_w1") == pytest.approx(0.55)
    assert metrics("join_coverage_ratio", stream="groups") == 0.8
    assert [metrics(name, group="female") for name in ("approval_ratio", "flag_ratio", "override_ratio")] == [
        1,
        0.5,
        0.5,
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        MOMENT.timestamp(),
        str(MOMENT.timestamp()),
        *(round(MOMENT.timestamp() * 1000) * scale for scale in (1, 1000, 1_000_000)),
        "2024-03-01T12:30:15.250Z",
        "2024-03-01 12:30:15.25",
        MOMENT.astimezone(timezone(timedelta(hours=5, minutes=30))).isoformat(),
    ],
)
def test_times_may_be_iso_8601_or_epoch_in_any_unit(spelling):
    metrics = InProcess().send([{"time": spelling, "score": 0.5}]).scrape()
    assert metrics("monitor_last_event_timestamp_seconds") == pytest.approx(MOMENT.timestamp(), abs=1e-3)


def test_another_service_s_field_names_and_scale():
    events = [event | {"score": 300 + 550 * event["score"]} for event in plain_events(500)]
    foreign = [
        {"id": "same", "n": event["id"], "fico": event["score"], "score": "high", "gender": event["group"]}
        for event in events
    ]
    monitor = InProcess(
        field={"id": "n", "score": "fico", "group": "gender"}, score_range=(300, 850), threshold=600
    )

    metrics = monitor.send(foreign).scrape()

    assert metrics("bias_w1", attribute="gender") == pytest.approx(scipy_w1(events), abs=1e-3)
    assert metrics("group_approved_rows", group="b") == sum(
        event["score"] > 600 for event in events if event["group"] == "b"
    )


def test_bad_events_are_counted_by_reason_and_change_nothing(caplog):
    events, good = plain_events(300), {"score": 0.5, "group": "a"}
    broken = [
        b"",
        b"{",
        b"[1]",
        b"\xff\xfe",
        b'{"score": NaN}',
        b'{"x":' * 100_000,
        b'{"evenscore": 2}',
        {"group": "a"},
    ]
    broken += [
        good | fault
        for fault in (
            {"score": "high"},
            {"score": "inf"},
            {"time": "today"},
            {"time": -5},
            {"time": 20250301},
            {"score": True},
            {"bundle": ["v1"]},
        )
    ]
    others = [
        good | {"score": 1.5},
        good | {"time": time.time() - 7200},
        good | {"time": time.time() + 7200},
    ]

    metrics = InProcess().send(events + broken + others + events[:3]).scrape()

    assert metrics.rejected() == {
        "broken": len(broken),
        "out_of_range": 1,
        "late": 1,
        "future": 1,
        "repeated": 3,
    }
    assert metrics("bias_w1") == pytest.approx(scipy_w1(events), abs=1e-5)
    assert len(caplog.records) == 5
    assert "--score-range" in caplog.text


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.floats(0, 1)
    | st.text()
    | st.sampled_from("ab"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2), max_size=8))
def test_every_event_is_either_counted_or_rejected(faults):
    events = [
        {"id": row, "score": 0.5, "group": "ab"[row % 2], "label": 1} | fault
        for row, fault in enumerate(faults)
    ]
    monitor = InProcess(min_group_size=2, remember=100)
    for stream in ("groups", "scores", "labels"):
        metrics = monitor.send(events, stream).scrape()
        assert metrics.counted(stream) + sum(metrics.rejected(stream).values()) == len(events)
        assert "NaN" not in metrics.text


def test_spellings_of_a_group_are_one_group():
    spellings = ["b", " B ", "b", "a", "A", None, "", "N/A"]
    messages = [b"\xef\xbb\xbf" + encoded({"score": "0.5", "group": group}) + b"\r" for group in spellings]
    metrics = InProcess().send(messages).scrape()
    assert {one.labels["group"]: one.value for one in metrics.all("group_rows")} == {"a": 2, "b": 3}


def test_label_values_are_bounded_and_the_reference_group_keeps_its_place():
    monitor = InProcess().send([{"score": 0.5, "group": f"g{number}"} for number in range(900)])
    monitor.send([{"score": 0.5, "group": "a"}, {"score": 0.5, "group": "x" * 500}])
    metrics = monitor.send([{"score": 0.5, "bundle": number} for number in range(1, 100)]).scrape()

    assert len(metrics.all("group_rows")) == MAX_GROUPS
    assert metrics("group_rows", role="reference") == 1
    assert metrics("window_unknown_group_rows", bundle="none") == 902 - MAX_GROUPS
    assert len(metrics.all("window_rows")) == MAX_BUNDLES


def test_a_group_that_the_bundle_never_saw_is_counted_as_unknown():
    metrics = (
        InProcess(watched_bundle().manifest)
        .send([{"score": 0.5, "group": name} for name in ("Female", "other")])
        .scrape()
    )
    assert (metrics("group_rows", group="female"), metrics("window_unknown_group_rows")) == (1, 1)
    assert metrics("join_coverage_ratio", stream="groups") == 0.5


def test_a_reference_that_never_comes_is_pointed_out_once(caplog):
    InProcess(reference=["male"]).send(plain_events(200)).send(plain_events(200, seed=1))
    (record,) = caplog.records
    assert "--reference is none of the groups" in record.message


def test_rows_that_are_scored_again_after_a_crash_count_once():
    frame = lending(300)
    first, again = scored(frame[:200], ids=range(200)), scored(frame[150:], ids=range(150, 300))
    metrics = InProcess(watched_bundle().manifest).send(batches(first)).send(batches(again)).scrape()
    assert (metrics("window_rows"), metrics.rejected()) == (300, {"repeated": 50})


def test_a_batch_without_ids_that_is_sent_twice_counts_once():
    request = scored(lending(100))
    metrics = InProcess(watched_bundle().manifest).send(2 * batches(request) + batches(request)).scrape()
    assert (metrics("window_rows"), metrics.rejected()) == (200, {"repeated": 100})


def test_an_id_counts_again_once_its_window_has_passed():
    monitor = InProcess(remember=150)
    for hours_ago in (6, 4, 2):
        monitor.send(plain_events(100, start=time.time() - 3600 * hours_ago))
    metrics = monitor.send(plain_events(100, start=time.time() - 7200)).scrape()
    assert (metrics.counted(), metrics.rejected()) == (300, {"repeated": 100})
