import time

import pytest

import evenscore
from evenscore.core.data.groups import Attribute
from evenscore.offline.inputs.synthetic import lending
from support.monitoring import InProcess, Watching, batches, scored, with_limit, write_lines

LIVE = lending(500, seed=3)


@pytest.fixture(scope="module")
def bundles():
    return with_limit(0.01), with_limit(0.9, threshold=0.4)


def limits(metrics):
    return {one.labels["bundle"]: one.value for one in metrics.all("bias_w1_limit")}


def switch(link, target):
    (draft := link.with_name("draft")).symlink_to(target)
    draft.replace(link)


def test_each_bundle_is_judged_by_its_own_limit_baseline_and_reference(bundles):
    other = with_limit(0.5, threshold=0.3, attributes=(Attribute("sex", ("female", "male"), "female"),))
    monitor = InProcess(*(bundle.manifest for bundle in (*bundles, other)))
    for bundle in (*bundles, other):
        monitor.send(batches(scored(LIVE, ids=range(500)), bundle=bundle))

    metrics = monitor.scrape()
    assert limits(metrics) == {bundles[0].manifest.id: 0.01, bundles[1].manifest.id: 0.9}
    assert len(metrics.all("score_drift_psi")) == 3
    assert metrics("bias_w1", bundle=other.manifest.id, group="male", reference="female") > 0


@pytest.mark.parametrize("late", [False, True], ids=["before its rows", "after its rows"])
def test_the_monitor_follows_its_path_and_keeps_the_earlier_bundle(bundles, tmp_path, late):
    for name, bundle in zip(("old", "new"), bundles, strict=True):
        bundle.save(tmp_path / name)
    (old, new), link, path = (one.manifest.id for one in bundles), tmp_path / "current", tmp_path / "events"
    switch(link, tmp_path / "old")
    events = write_lines(path, batches(scored(LIVE), bundle=bundles[0]))

    with evenscore.monitor(link, events=events, window="1h", port=0) as server:
        monitor = Watching(None, server.url)
        monitor.after(500)
        switch(link, tmp_path / "damaged")
        assert limits(monitor.once(lambda metrics: metrics("monitor_reload_failed"))) == {old: 0.01}

        if not late:
            switch(link, tmp_path / "new")
        write_lines(path, batches(scored(LIVE), bundle=bundles[1]))
        assert monitor.after(1000)("bundle_known", bundle=new) == (not late)
        if late:
            switch(link, tmp_path / "new")
        metrics = monitor.once(lambda metrics: metrics("bundle_known", bundle=new))

    assert limits(metrics) == {old: 0.01, new: 0.9}
    assert (metrics.counted(), metrics("monitor_reload_failed")) == (1000, 0)
    drifts = [metrics("driver_drift_psi", bundle=name, driver="income") for name in (old, new)]
    assert drifts[0] == drifts[1] > 0


def test_a_challenger_is_counted_apart_until_it_is_promoted_and_again_after_a_roll_back(bundles):
    monitor, start = InProcess(*(one.manifest for one in bundles), window=["1m", "1h"]), time.time() - 600
    champion, challenger = (one.manifest.id for one in bundles)

    def modes_after(second, bundle, **mode):
        request = scored(LIVE, at=start + second)
        metrics = monitor.send(batches(request, bundle=bundle, **mode), arrival=start + second).scrape()
        return {one.labels["bundle"]: one.labels["mode"] for one in metrics.all("bundle_info")}

    modes_after(0, bundles[0])
    assert modes_after(0, bundles[1], challenger=True) == {champion: "live", challenger: "challenger"}
    assert [one.value for one in monitor.scrape().all("window_rows", window="1h")] == [500, 500]
    assert modes_after(10, bundles[1])[challenger] == "live"
    assert modes_after(20, bundles[1], challenger=True)[challenger] == "live"  # One replica lags behind.
    assert modes_after(100, bundles[1], challenger=True)[challenger] == "challenger"
