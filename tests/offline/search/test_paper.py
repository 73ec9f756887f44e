import pytest
from scipy.stats import wasserstein_distance

import evenscore
from evenscore import InputError
from evenscore.core.data.tables import as_table
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.search.paper import transforms

LOANS = evenscore.lending(4000)
ASKED = {
    "label": "default",
    "positive": 1,
    "favorable": "low",
    "group": "sex",
    "reference": "male",
    "igd": "off",
}


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(transforms, "PUBLISHED", transforms.Plan(prior=12, steps=3, omegas=(0.0, 1.0)))


@pytest.mark.parametrize(
    "options",
    [
        {"search": "paper"},
        {"transform": "global", "focal_point": "mean", "calibration": "isotonic"},
        {"transform": "local", "focal_point": "ks", "calibration": "spline", "calibrate_to": "labels"},
        {"focal_point": "searched", "calibration": "logistic"},
        {"calibration": "none", "thresholdout": True},
    ],
)
def test_any_option_for_transforms_selects_algorithm_1_whose_trials_are_measured_as_served(options):
    result = evenscore.fit(LOANS, bias_cut=0.1, **ASKED, **options)
    frontier, model, selecting = result.facts.frontier, result.bundle.model, LOANS[result.split.selection]
    assert [trial.omega for trial in frontier.candidates[1:]] == [None] * 12 + [0] * 3 + [1] * 3
    rows, female = as_table(selecting).encode(model.features), (selecting["sex"] == "female").to_numpy()
    for trial in frontier.candidates:
        scores = Scorer(model, frontier.policy(trial), "low").mitigated(rows)
        assert trial.outcome.bias == pytest.approx(wasserstein_distance(scores[female], scores[~female]))


def test_it_keeps_its_own_split_and_the_volume_and_select_measures_its_trials_again():
    result = evenscore.fit(LOANS, search="paper", threshold=0.3, max_gini_loss=0.1, **ASKED)
    split = result.split
    assert sorted([*split.training, *split.search, *split.selection, *split.held_out]) == list(range(4000))
    assert result.bundle.manifest.policy.transforms
    assert result.facts.before.rows == 800
    scored = evenscore.score(result.bundle, evenscore.lending(20_000, seed=1))
    assert scored["decision"].mean() == pytest.approx((scored["original_score"] <= 0.3).mean(), abs=0.025)
    again = evenscore.select(result.bundle, LOANS, max_gini_loss=0.1, igd="off")
    assert again.bundle.manifest.id == result.bundle.manifest.id


def test_the_default_search_takes_no_option_for_transforms():
    with pytest.raises(InputError, match="transforms the inputs"):
        evenscore.fit(LOANS, search="default", transform="global", **ASKED)
