import numpy as np
import pytest
from scipy.stats import ks_2samp

import evenscore
from evenscore.core.metrics.figures import FIGURES, Figure


def audit(reference, group):
    rows = {"score": [*reference, *group], "sex": ["m"] * len(reference) + ["f"] * len(group)}
    return evenscore.audit(rows, score="score", group="sex", reference="m", favorable="high")


def test_the_largest_approval_gap_is_the_kolmogorov_distance_with_a_sign():
    random = np.random.default_rng(0)
    better, worse = random.normal(1, 1, 200), random.normal(0, 1, 300)
    distance = ks_2samp(better, worse).statistic
    assert audit(better, worse).comparisons[0].figures["largest_approval_gap"] == pytest.approx(distance)
    assert audit(worse, better).comparisons[0].figures["largest_approval_gap"] == pytest.approx(-distance)


def test_a_new_figure_takes_one_function_and_one_line(monkeypatch):
    def top_score_gap(reference, group, _):
        return float(group.support[reference.scores > 0].max() - group.support[group.scores > 0].max())

    monkeypatch.setitem(FIGURES, "top_score_gap", Figure("Gap between the top scores", top_score_gap))
    found = audit(np.arange(50.0), np.arange(43.0))
    assert found.to_dict()["comparisons"][0]["figures"]["top_score_gap"] == 7
    assert len({*found.comparisons, *found.comparisons}) == 1
