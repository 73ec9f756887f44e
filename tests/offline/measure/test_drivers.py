import pytest

from evenscore.core.errors import InputError
from evenscore.offline.measure.explanations import Explanation, FeatureBias, select_drivers

PARTS = {"a": (0.5, 0.0), "b": (0.2, 0.15), "c": (0.01, 0.1), "d": (0.05, 0.0), "e": (0.001, 0.001)}


def explanation(parts):
    features = tuple(
        FeatureBias(name, column, *parts[name], 0, sum(parts[name])) for column, name in enumerate(parts)
    )
    return Explanation(attribute="g", group="x", reference="y", method="pdp", features=features)


def chosen(**options):
    return "".join(driver.feature for driver in select_drivers([explanation(PARTS)], **options))


def test_drivers_are_split_by_the_direction_that_dominates():
    directions = {driver.feature: driver.direction for driver in select_drivers([explanation(PARTS)])}
    assert directions == {"a": "positive", "b": "mixed", "c": "negative", "d": "positive"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"thresholds": (0.3, 0.05)}, "abc"),
        ({"thresholds": (0.04, 1)}, "abd"),
        ({"thresholds": (1, 1)}, ""),
        ({"top": 1}, "ab"),
        ({"top": 2}, "abc"),
        ({"most": 1}, "a"),
        ({"among": [2, 3], "most": 2}, "cd"),
    ],
)
def test_thresholds_and_counts_choose_the_drivers(options, expected):
    assert chosen(**options) == expected


def test_a_feature_that_drives_any_comparison_is_a_driver():
    drivers = select_drivers([explanation(PARTS), explanation(PARTS | {"e": (0, 0.9)})], most=1)
    assert [(driver.feature, driver.direction) for driver in drivers] == [("e", "negative")]


def test_no_bias_has_no_drivers():
    assert select_drivers([explanation({"a": (0, 0)})]) == select_drivers([]) == ()


@pytest.mark.parametrize("options", [{"top": 0}, {"thresholds": (-1, 0)}])
def test_impossible_limits_are_refused(options):
    with pytest.raises(InputError, match="or more"):
        chosen(**options)
