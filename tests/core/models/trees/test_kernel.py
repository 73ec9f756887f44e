import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Model
from evenscore.core.models.trees.ensemble import float32_edges
from evenscore.core.models.trees.kernel import blocks, for_each_block, useful_threads
from support.boosters import adapted, awkward_rows, encoded, people, train, training_options

FRAME, TARGET = people()


@pytest.fixture(scope="module")
def model():
    return adapted(train(FRAME, TARGET, rounds=100), FRAME)


@pytest.fixture(scope="module")
def many_rows(model):
    return np.tile(encoded(model, FRAME), (50, 1))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(training_options)
def test_any_model_matches_lightgbm_at_and_beside_every_threshold(options):
    booster = train(FRAME, TARGET, **options)
    model, rows = adapted(booster, FRAME), awkward_rows(booster, FRAME, also=(1e-36, -1e-36))
    values = encoded(model, rows)
    margins = model.kernel.margins(values)

    np.testing.assert_allclose(to_score(margins, model.link), booster.predict(rows), rtol=1e-12, atol=1e-12)
    assert [model.margins(row[None]).item() for row in values[::7]] == margins[::7].tolist()


def test_a_feature_with_more_thresholds_than_a_byte_holds_matches():
    values = np.random.default_rng(0).normal(size=(5000, 2))
    booster = train(
        values, np.sin(400 * values[:, 0]), objective="l2", max_bin=5000, num_leaves=256, min_data_in_leaf=1
    )
    model = adapted(booster, values)
    edges = model.thresholds(0)
    rows = np.repeat(np.concatenate([edges, np.nextafter(edges, np.inf), [np.nan]])[:, None], 2, axis=1)

    assert len(edges) > 2 * 255
    assert np.array_equal(model.kernel.margins(rows), booster.predict(rows))


def test_a_model_with_no_split_is_constant():
    booster = train(FRAME, TARGET, min_gain_to_split=1e9)
    model = adapted(booster, FRAME)
    assert np.array_equal(model.kernel.margins(encoded(model, FRAME)), booster.predict(FRAME, raw_score=True))


@pytest.mark.parametrize("count", [0, 1, 24, 25, 63, 64, 1024, 1025, 1100])
def test_a_row_has_the_same_bits_in_a_batch_of_any_size(model, many_rows, count):
    assert np.array_equal(model.margins(many_rows[:count]), model.native_margins(many_rows[:count]))


def test_infinite_values_go_where_lightgbm_sends_them(model, many_rows):
    rows = many_rows[:100].copy()
    rows[::2, :4], rows[1::2, :4] = np.inf, -np.inf
    for count in (10, 100):
        assert np.array_equal(model.margins(rows[:count]), model.native_margins(rows[:count]))


def test_any_kind_of_array_is_taken_but_not_a_wrong_width(model, many_rows):
    rows = many_rows[:100].astype(np.float32).astype(np.float64)
    frozen = rows.copy()
    frozen.flags.writeable = False
    for variant in (np.asfortranarray(rows), rows.astype(np.float32), frozen):
        assert np.array_equal(model.margins(variant), model.margins(rows))
    with pytest.raises(ValueError, match="rows of 9 values"):
        model.margins(rows[:, :3])


@pytest.mark.parametrize(
    "options", [{}, {"zero_as_missing": True}, {"num_leaves": 400, "min_data_in_leaf": 1}]
)
def test_varying_and_sweep_equal_predicting_the_changed_rows(options):
    model = adapted(train(FRAME, TARGET, objective="l2", **options), FRAME)
    values, columns = np.tile(encoded(model, FRAME), (2, 1)), [6, 3, 2]
    margins = model.varying(values, columns)
    for shift in (1, 2):
        changed = values.copy()
        changed[:, columns] = np.roll(values[:, columns], shift, axis=0)
        assert np.array_equal(margins(changed[:, columns]), model.native_margins(changed))

    grid = np.array([-1, 0, 2, np.nan])
    for column in columns:
        assert np.array_equal(model.sweep(values, column, grid), Model.sweep(model, values, column, grid))


@pytest.mark.parametrize("options", [{}, {"zero_as_missing": True}])
def test_the_prediction_is_level_between_thresholds(options):
    model = adapted(train(FRAME, TARGET, **options), FRAME)
    background = encoded(model, FRAME)[:50]
    for column in range(4):
        edges = model.thresholds(column)
        lows, highs = np.append(-1e9, np.nextafter(edges, np.inf)), np.append(edges, 1e9)
        assert np.array_equal(model.sweep(background, column, lows), model.sweep(background, column, highs))


def test_a_kernel_that_disagrees_is_not_used(model, many_rows):
    fresh = LightGBMModel(model.text, model.features, model.link, model.settings)
    fresh.accelerate(replace(model.ensemble(), start=1e-6))

    assert fresh.kernel is None
    assert fresh.thresholds(0) is None
    assert np.array_equal(fresh.margins(many_rows[:50]), model.margins(many_rows[:50]))


@given(st.floats(-1e38, 1e38))
@settings(derandomize=True, database=None, deadline=None)
def test_a_float32_edge_is_the_last_float64_that_goes_left(threshold):
    edge = float32_edges([threshold])
    assert edge.astype(np.float32).item() <= threshold < np.nextafter(edge, np.inf).astype(np.float32).item()


def test_concurrent_callers_each_get_their_own_rows(model, many_rows, monkeypatch):
    expected = model.margins(many_rows)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda first: model.margins(many_rows[first:]), range(8)))
    assert all(np.array_equal(answer, expected[first:]) for first, answer in enumerate(answers))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_threads_after_its_parent_has(model, many_rows, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    expected = model.margins(many_rows)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(model.margins(many_rows), expected)), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("limit", [1, 3])
def test_large_batches_use_as_many_threads_as_omp_num_threads_allows(limit, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(limit))
    threads, all_started = set(), threading.Barrier(limit, timeout=60)

    def work(_block):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            all_started.wait()

    for_each_block(work, blocks(100_000, 1000), threads=useful_threads(rows=100_000, trees=100))
    assert len(threads) == limit
