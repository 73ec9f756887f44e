import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.monitoring.state.counting import MAX_BUNDLES
from evenscore.monitoring.state.windows import BUCKETS
from support.monitoring import InProcess, plain_events, scipy_w1

LONG_AGO = 1_700_002_800  # On the hour.


def rows_at(monitor, wall_time):
    return {figures.window.name: figures.rows for figures in monitor.monitor.snapshot(wall_time).windows}


def test_each_window_of_a_saved_stream_has_scipy_s_w1_for_its_own_rows():
    events = plain_events(9000, start=LONG_AGO, seconds=9000) + plain_events(
        600, seed=1, start=LONG_AGO + 9000, seconds=600, gap=2
    )
    metrics = InProcess(window=["10m", "1h"]).send(events, backlog=True).scrape()

    # A window takes its oldest bucket, a sixtieth of its length, whole.
    for window, rows in (("10m", 610), ("1h", 3660)):
        assert metrics("window_rows", window=window) == rows
        assert metrics("bias_w1", window=window) == pytest.approx(scipy_w1(events[-rows:]), abs=1e-5)
    assert metrics.rejected() == {}


def test_a_saved_stream_stays_on_show():
    monitor = InProcess().send(plain_events(500, start=LONG_AGO, seconds=60), backlog=True)
    assert rows_at(monitor, time.time() + 86400) == {"1h": 500}


@pytest.mark.parametrize("start", [None, LONG_AGO], ids=["current times", "old times"])
def test_live_windows_empty_in_turn_when_traffic_stops(start):
    monitor = InProcess(window=["1m", "1h"]).send(plain_events(500, start=start))

    assert rows_at(monitor, time.time() + 30) == {"1m": 500, "1h": 500}
    assert rows_at(monitor, time.time() + 62) == {"1h": 500}
    assert rows_at(monitor, time.time() + 3700) == {}


def test_a_retired_bundle_s_series_disappear_and_free_its_place():
    monitor = InProcess(limit=0.1)
    for hours in range(0, 4 * MAX_BUNDLES, 2):
        events = plain_events(200, start=LONG_AGO + 3600 * hours)
        monitor.send([event | {"bundle": f"v{hours}"} for event in events])

    metrics = monitor.scrape()
    assert {sample.labels.get("bundle") for sample in metrics.samples} == {None, f"v{hours}"}
    assert metrics.rejected() == {}
    assert metrics("monitor_remembered_ids") == 200


@pytest.mark.parametrize("position", [0, 250, 500])
@pytest.mark.parametrize("wrong_time", ["2099-01-01T00:00:00Z", LONG_AGO + 86400 * 30, LONG_AGO + 1800])
def test_an_event_from_the_far_future_does_not_wipe_the_windows(position, wrong_time):
    events = plain_events(500, start=LONG_AGO, seconds=60)
    stray = {"id": "stray", "time": wrong_time, "score": 0.5, "group": "a"}
    monitor = InProcess(window=["10m", "1h"])
    for part in (events[:position], [stray], events[position:]):
        monitor.send(part, backlog=True)

    assert monitor.scrape()("bias_w1", window="10m") == pytest.approx(scipy_w1(events), abs=1e-5)


def test_a_clock_that_is_a_little_fast_is_forgiven():
    events = plain_events(200) + plain_events(200, seed=1, start=time.time() + 200)
    assert InProcess(window=["1m"]).send(events).scrape()("window_rows") == 400


def test_a_window_with_too_little_data_exports_no_bias():
    few = [{"score": 0.1, "group": "b"}] * 29
    monitor = InProcess().send([{"score": 0.9, "group": "a"}] * 1000 + few)
    assert monitor.scrape()("group_rows", group="b") == 29
    assert not [
        sample for sample in monitor.scrape().samples if "bias" in sample.name or "impact" in sample.name
    ]

    assert monitor.send(few[:1]).scrape()("bias_w1") == pytest.approx(0.8)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 40))
def test_the_figures_do_not_depend_on_order_or_on_how_events_are_delivered(seed, parts):
    events = plain_events(400, seed=seed, start=LONG_AGO, seconds=3000)
    monitor = InProcess()
    for part in np.array_split(np.random.default_rng(seed).permutation(events + events[:50]), parts):
        monitor.send(part, backlog=True)

    metrics = monitor.scrape()
    assert metrics("bias_w1") == pytest.approx(scipy_w1(events), abs=1e-5)
    assert (metrics.counted(), metrics.rejected()) == (400, {"repeated": 50})


def test_the_state_stays_bounded_however_long_the_stream():
    monitor = InProcess(window=["1m"], remember=100)
    for minute in range(5):
        monitor.send(plain_events(600, seed=minute, start=LONG_AGO + 60 * minute, seconds=60), backlog=True)

    assert len(monitor.monitor._counts.windows[0].tallies) <= BUCKETS + 1
    assert monitor.scrape()("monitor_remembered_ids") == 100
