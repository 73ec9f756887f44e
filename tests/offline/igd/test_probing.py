from dataclasses import replace

import polars as pl
import pytest

from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.offline.igd import probe
from evenscore.offline.inputs.synthetic import lending
from support.igd import applicants, counted, flagging_bundle, prejudiced, rows_and_groups

FRAME = applicants(5000)


def probed(scorer, frame=FRAME, grouping=(), **options):
    return probe(scorer, *rows_and_groups(frame, scorer.model.features, *grouping), **options)


@pytest.mark.parametrize("counterfactual", ["flip", "transport"])
def test_pairs_really_get_different_decisions_and_the_budget_holds(counterfactual):
    scorer, frame = (
        (prejudiced(), FRAME) if counterfactual == "flip" else (flagging_bundle().scorer, lending(3000))
    )
    counting, calls = counted(scorer)
    (result,) = probed(counting, frame, budget=1001, drivers=[0, 1])
    assert result.counterfactual == counterfactual
    assert 900 < result.calls == sum(calls) <= 1001
    assert len(result.pairs) == 10
    for pair in result.pairs:
        assert set(pair.changes) <= ({"sex"} if counterfactual == "flip" else {"income", "occupation"})
        rows = as_table(pl.DataFrame([pair.row, pair.row | pair.changes])).encode(scorer.model.features)
        scores = scorer.score(rows)
        assert scores.score.tolist() == [pair.score, pair.counterfactual_score]
        assert scores.decision[0] != scores.decision[1]


def test_it_finds_more_for_each_call_than_sampling_rows_does():
    scorer = prejudiced(female=-0.1)
    women = FRAME.filter(sex="female")
    own, flipped = (
        scorer.score(as_table(frame).encode(scorer.model.features)).decision
        for frame in (women, women.with_columns(sex=pl.lit("male")))
    )
    (result,) = probed(scorer, budget=4000)
    assert result.found > 5 * (own != flipped).mean() * result.calls / 2


@pytest.mark.parametrize("scorer", [prejudiced(female=0.0), replace(prejudiced(), threshold=1.0)])
def test_nothing_is_found_where_the_group_decides_nothing(scorer):
    (result,) = probed(scorer, budget=1000)
    assert (result.found, result.pairs) == (0, ())
    assert result.tested > 400


def test_groups_share_the_budget_and_the_seed_settles_the_result():
    options = {"grouping": (["sex", "race"], ["male", "a"]), "budget": 3000}
    results = probed(prejudiced(b=-1.0), **options)
    assert {result.group: result.found > 0 for result in results} == {"female": True, "b": True, "c": False}
    assert sum(result.calls for result in results) <= 3000
    assert results == probed(prejudiced(b=-1.0), **options)


def test_a_small_group_is_insufficient_data():
    (result,) = probed(prejudiced(), FRAME.head(20))
    assert "insufficient data" in result.statement
    assert result.calls == 0


def test_it_needs_a_threshold_and_a_workable_budget():
    with pytest.raises(InputError, match="`threshold`"):
        probed(replace(prejudiced(), threshold=None))
    with pytest.raises(InputError, match="`probe_budget` is 10"):
        probed(prejudiced(), budget=10)
