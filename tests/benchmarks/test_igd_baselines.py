import runpy

import numpy as np
import pandas as pd
import pytest
from fairlearn.postprocessing import ThresholdOptimizer
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier

from support import needs

BASELINES = runpy.run_path(needs.ROOT / "benchmarks" / "igd_baselines.py")


@pytest.fixture(params=[0, 1])
def sample(request):
    random = np.random.default_rng(request.param)
    privileged = random.random(3000) < 0.6
    scores = expit(random.normal(privileged - 0.5, 1.5))
    return scores, privileged, random.random(3000) < scores


def test_reject_option_classification_agrees_with_aif360(sample):
    needs.module("aif360")
    from aif360.algorithms.postprocessing import RejectOptionClassification
    from aif360.datasets import BinaryLabelDataset

    scores, privileged, labels = sample
    frame = pd.DataFrame({"privileged": privileged, "label": labels}).astype(float)
    data = BinaryLabelDataset(df=frame, label_names=["label"], protected_attribute_names=["privileged"])
    data.scores = scores[:, None]
    groups = [{"privileged": 0}], [{"privileged": 1}]
    theirs = RejectOptionClassification(*groups, 0.5, 0.6, num_class_thresh=1, num_ROC_margin=50).fit(
        data, data
    )

    def parity_difference(approved, privileged):  # AIF360 offers no bounds on the ratio.
        return approved[~privileged].mean() - approved[privileged].mean()

    ours = BASELINES["RejectOption"].fit(
        *sample, fairness=parity_difference, bounds=(-0.05, 0.05), margins=50
    )
    assert ours.margin == theirs.ROC_margin > 0
    assert np.array_equal(ours.decide(scores, privileged), theirs.predict(data).labels.ravel())


def test_equalised_odds_agrees_with_fairlearn(sample):
    scores, privileged, labels = sample
    approved = scores > 0.5
    inputs = approved[:, None].astype(float)
    echo = DecisionTreeClassifier().fit(inputs, inputs.ravel())
    theirs = ThresholdOptimizer(
        estimator=echo, constraints="equalized_odds", prefit=True, predict_method="predict", grid_size=20_000
    ).fit(inputs, labels.astype(int), sensitive_features=privileged)
    chances = BASELINES["EqualizedOdds"].fit(approved, privileged, labels).chance(approved, privileged)
    np.testing.assert_allclose(
        chances, theirs._pmf_predict(inputs, sensitive_features=privileged)[:, 1], atol=2e-3
    )
    for label in (labels, ~labels):
        assert chances[label & privileged].mean() == pytest.approx(chances[label & ~privileged].mean())
