import json

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression

import evenscore
from evenscore.core.data.schema import Feature
from evenscore.core.models import registry
from evenscore.core.models.model import Model, StoredModel
from support import needs
from support.user_models import NUMBERS, adapt, fresh, scores_of, training

COLUMNS = NUMBERS[1:4]


class PointsModel(Model):
    """A whole adapter, for a library whose files hold ``POINTS`` and then a weight for each column."""

    link = "logit"

    def __init__(self, weights):
        self.weights, self.features = weights, tuple(map(Feature, weights))

    @classmethod
    def adapt(cls, path, table, *, positive, not_features):
        return cls(json.loads(path.read_text().removeprefix("POINTS")))

    @classmethod
    def restore(cls, stored, features, folder, *, allow_pickle):
        return cls(json.loads((folder / "model.json").read_text()))

    def margins(self, values, unseen=()):
        return values @ list(self.weights.values()) - 3

    def monotone_directions(self):
        return tuple(int(np.sign(weight)) for weight in self.weights.values())

    def save(self, folder):
        (folder / "model.json").write_text(json.dumps(self.weights))
        return StoredModel("points", self.link)


def test_a_model_library_needs_one_class_and_one_line(tmp_path, monkeypatch):
    monkeypatch.setitem(registry.LIBRARIES, "points", registry.Library(f"{__name__}:PointsModel", b"POINTS"))
    (tmp_path / "card").write_text('POINTS {"income": -1e-5, "debt_to_income": 4}')
    rows, people = training()[0], {"group": "sex", "reference": "male", "favorable": "low"}
    fitted = evenscore.fit(
        rows, model=tmp_path / "card", label="default", positive=1, bias_cut=0.2, igd="off", **people
    )
    fitted.bundle.save(tmp_path / "bundle")
    scored = evenscore.score(tmp_path / "bundle", rows)
    own = 1 / (1 + np.exp(3 + 1e-5 * rows["income"] - 4 * rows["debt_to_income"]))
    assert scored["original_score"].to_numpy() == pytest.approx(own)
    assert not np.allclose(scored["score"], own)


@pytest.mark.parametrize("method", ["predict_proba", "predict"])
def test_any_object_that_predicts_is_a_model(method):
    def risk(_, rows):
        return rows["debt_to_income"].clip(0, 1) / (1 + (rows["occupation"] == "care"))

    own = type("Own", (), {method: risk})()
    assert scores_of(adapt(own)) == pytest.approx(risk(own, fresh()))


def test_a_subclass_that_predicts_in_its_own_way_is_asked_and_not_its_trees():
    class Capped(LGBMClassifier):
        def predict_proba(self, rows):
            return super().predict_proba(rows).clip(0.2, 0.8)

    frame, labels = training()
    model = Capped(n_estimators=5, verbose=-1).fit(frame[COLUMNS], labels)
    assert scores_of(adapt(model)) == pytest.approx(model.predict_proba(fresh()[COLUMNS])[:, 1])


def test_a_randomised_reduction_is_scored_by_its_chance_of_the_positive_class():
    needs.module("fairlearn")
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient

    frame, labels = (part[:400] for part in training())
    reduction = ExponentiatedGradient(LogisticRegression(), DemographicParity(), eps=0.001, max_iter=5)
    reduction.fit(frame[COLUMNS], labels, sensitive_features=frame["sex"])
    draws = np.mean([reduction.predict(fresh()[COLUMNS][:60], random_state=seed) for seed in range(40)], 0)
    assert scores_of(adapt(reduction))[:60] == pytest.approx(draws, abs=0.3)
    assert scores_of(adapt(reduction)) == pytest.approx(
        reduction._pmf_predict(fresh()[COLUMNS])[:, 1], abs=1e-9
    )


@pytest.mark.parametrize("as_given", [pd.DataFrame, np.asarray])
def test_a_statsmodels_logit_on_a_matrix_gets_its_constant(as_given):
    needs.module("statsmodels")
    from statsmodels.discrete.discrete_model import Logit
    from statsmodels.tools import add_constant

    frame, labels = training()
    results = Logit(labels, add_constant(as_given(frame[COLUMNS]))).fit(disp=0)
    rows = fresh()[COLUMNS]
    assert scores_of(adapt(results, rows), rows) == pytest.approx(results.predict(add_constant(rows)))


def test_features_bind_though_their_punctuation_was_replaced_for_the_library():
    frame, labels = training()
    headers = ["debt/income [%]", "card: use", "late payments"]
    stored = ["debt_income", "card_use", "late payments"]
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(frame[COLUMNS].set_axis(stored, axis=1), labels)
    rows = fresh()[COLUMNS].set_axis(headers, axis=1)
    assert scores_of(adapt(model, rows), rows) == pytest.approx(
        model.predict_proba(rows.set_axis(stored, axis=1))[:, 1]
    )
