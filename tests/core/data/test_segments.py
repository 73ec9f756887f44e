import numpy as np
import pytest

from evenscore.core.data.segments import read_segments
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError

TABLE = as_table({"region": ["north", "North ", "south", None]})
LABELS = np.array([1, 0, np.nan, 1])


def read(favorable="high", **options):
    segments = read_segments(TABLE, favorable=favorable, **options)
    return [(np.flatnonzero(segment.mask).tolist(), segment.weight) for segment in segments]


def test_parity_has_every_row():
    assert read() == [([0, 1, 2, 3], 1)]


def test_equal_opportunity_keeps_those_whose_outcome_was_good_for_them():
    assert read("high", criterion="equal-opportunity", labels=LABELS) == [([0, 3], 1)]
    assert read("low", criterion="equal-opportunity", labels=LABELS) == [([1], 1)]


def test_equalised_odds_weighs_the_outcomes_alike():
    assert read(criterion="equalized-odds", labels=LABELS) == [([0, 3], 0.5), ([1], 0.5)]


def test_a_column_s_values_weigh_alike_unless_weights_are_given():
    assert read(segment="region") == [([0, 1], 0.5), ([2], 0.5)]
    assert read(segment="region", segment_weights={"South": 1, "north": 3}) == [([2], 0.25), ([0, 1], 0.75)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "odds"}, "Choose from 'parity'"),
        ({"criterion": "equalized-odds"}, "`label` and `positive`"),
        ({"criterion": "equalized-odds", "labels": np.arange(4.0)}, "yes-or-no"),
        ({"criterion": "equalized-odds", "segment": "region"}, "Give one of them"),
        ({"segment_weights": {"north": 1}}, "needs `segment`"),
        ({"segment": "region", "segment_weights": {"east": 1}}, "names 'east'"),
        ({"segment": "region", "segment_weights": {"north": 0}}, "above 0"),
        ({"segment": "region", "segment_weights": {"north": 1, "NORTH": 2}}, "twice"),
    ],
)
def test_bad_segments_are_refused_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        read(**options)
