"""Whoever reads the metrics must not be able to work out one person's decision."""

import time

import pytest

from evenscore.monitoring.outputs.status import StatusPage
from support.monitoring import InProcess, plain_events


def approvals(monitor):
    return [one for one in monitor.scrape().samples if "approv" in one.name and "gap" not in one.name]


def person(approved, **fields):
    return {"score": 0.9 if approved else 0.1, "decision": approved, **fields}


def test_nothing_that_is_shown_depends_on_a_small_group_s_decisions():
    now, events = time.time(), plain_events(300)
    one, other = (InProcess().send([*events, person(each, group="c", time=now)]) for each in (0, 1))
    assert one.scrape()("group_rows", group="c") == 1
    assert one.scrape(fleet=True).text == other.scrape(fleet=True).text
    assert StatusPage(one.monitor).html(now) == StatusPage(other.monitor).html(now)


def test_an_impact_ratio_needs_enough_decisions_and_not_only_enough_rows():
    undecided = [{"score": 0.7, "group": "b", "decision": "refer"}] * 50
    metrics = InProcess().send([person(1, group="a")] * 50 + undecided + [person(1, group="b")]).scrape()
    assert metrics("bias_w1") is not None
    assert (metrics("disparate_impact_ratio"), metrics("group_approved_rows", group="b")) == (None, None)


def test_two_scrapes_differ_by_no_decision_or_by_enough():
    monitor = InProcess().send([person(row % 2, group=group) for row in range(100) for group in "ab"])
    before = monitor.scrape()
    for _ in range(29):
        now = monitor.send([person(1, group="b")]).scrape()
        assert (now("group_approved_rows", group="b"), now("disparate_impact_ratio")) == (50, 1)
    assert now("group_rows", group="b") == before("group_rows", group="b") + 29
    assert monitor.send([person(1, group="b")]).scrape()("group_approved_rows", group="b") == 80


@pytest.mark.parametrize(("earlier", "shown"), [(0, 40), (1, None), (30, 40)])
def test_two_windows_differ_by_no_decision_or_by_enough(earlier, shown):
    events = [person(1, group="a", time=time.time() - 1800)] * earlier + [person(1, group="a")] * 40
    metrics = InProcess(window=["10m", "1h"]).send(events).scrape()
    assert metrics("group_approved_rows", window="10m") == shown
    assert metrics("group_approved_rows", window="1h") == 40 + earlier


@pytest.mark.parametrize("odd_one", [{"sex": "f", "race": "rare"}, {"sex": "f"}], ids=["small", "unknown"])
def test_one_attribute_s_total_less_another_s_gives_no_decision(odd_one):
    cells = [{"sex": sex, "race": race} for sex in "mf" for race in "ab"]
    events = [person(int(row < 28), groups=cell) for cell in cells for row in range(50)]
    one, other = (
        InProcess(reference=["m", "a"]).send([*events, person(each, groups=odd_one)]) for each in (0, 1)
    )
    assert one.scrape()("disparate_impact_ratio", group="b") == 1
    assert approvals(one) == approvals(other) != []
    assert InProcess(reference=["m", "a"]).send(events).scrape()("group_approved_rows", group="f") == 56
