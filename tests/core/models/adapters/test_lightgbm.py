import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest

from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import as_table
from evenscore.core.errors import EvenscoreWarning, InputError
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.core.models.links import to_score
from support.boosters import CODES, adapted, awkward_rows, encoded, people, train

FRAME, TARGET = people()
QUIET = {"n_estimators": 10, "verbose": -1, "n_jobs": 1}


@pytest.fixture(scope="module")
def booster():
    return train(FRAME, TARGET)


def scores(model, frame):
    return to_score(model.margins(encoded(model, frame)), model.link)


def assert_scores(model, frame, expected):
    np.testing.assert_allclose(scores(model, frame), expected, rtol=1e-9, atol=1e-9)


def reloaded(model, folder):
    return LightGBMModel.restore(model.save(folder), model.features, folder, allow_pickle=False)


def test_each_kind_of_column_is_recognised(booster):
    assert adapted(booster, FRAME).features == (
        *map(Feature, ("loan amount", "negative", "gappy", "sparse")),
        Feature("grade", ("low", "mid", "top")),
        Feature("branch", tuple(map(str, CODES)), "number"),
        Feature("city", tuple("abcdefg")),
        Feature("term", ("12", "36", "60"), "number"),
        Feature("constant"),
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_text_file_and_a_csv_file_give_the_scores_of_the_training_frame(booster, newline, tmp_path):
    (tmp_path / "model.txt").write_text(booster.model_to_string(), newline=newline)
    FRAME[FRAME.columns[::-1]].to_csv(tmp_path / "people.csv", index=False)
    model = adapted(tmp_path / "model.txt", tmp_path / "people.csv")

    assert model.kernel is not None
    assert_scores(model, tmp_path / "people.csv", booster.predict(FRAME))


@pytest.mark.parametrize(
    "categories",
    [[True, False], [2.5, 0.5, 1.0], [3, 1, 2], ["007", "7", "NA"], ["é", "a b", 'c"'], [1, "one"]],
    ids=str,
)
@pytest.mark.parametrize("ordered", [False, True])
def test_pandas_categories_of_any_type_bind(categories, ordered):
    random = np.random.default_rng(0)
    codes = random.integers(len(categories), size=400)
    frame = pd.DataFrame(
        {
            "before": random.integers(0, 2, 400),
            "unused": pd.Categorical(["same"] * 400),
            "kind": pd.Categorical.from_codes(codes, categories, ordered),
            "after": random.integers(0, 2, 400),
        }
    )
    regressor = lightgbm.LGBMRegressor(**QUIET).fit(frame, codes**2 + frame.before - frame.after)
    as_text = frame.assign(kind=frame.kind.astype(str))
    assert_scores(adapted(regressor, as_text), as_text, regressor.predict(frame))


def test_categories_that_fit_two_columns_are_not_guessed_at():
    plain, rating = np.random.default_rng(0).integers(3, size=(2, 400))
    frame = pd.DataFrame({"plain": plain, "rating": pd.Categorical(rating, [2, 1, 0], ordered=True)})
    with pytest.raises(InputError, match="which of 'plain', 'rating'"):
        adapted(train(frame, plain + rating), frame)

    frame["rating"] = frame.rating.cat.reorder_categories([0, 1, 2])
    booster = train(frame, plain + rating)
    assert_scores(adapted(booster, frame), frame, booster.predict(frame))


def test_one_row_gets_its_score_from_the_training_frame(booster):
    row = {name: [value] for name, value in FRAME[FRAME.city == "b"].iloc[0].items()}
    assert_scores(adapted(booster, FRAME), row, booster.predict(FRAME[FRAME.city == "b"][:1]))


def test_a_missing_or_ambiguous_column_is_named(booster):
    with pytest.raises(InputError, match="no column 'gappy'"):
        adapted(booster, FRAME.drop(columns="gappy"))
    with pytest.raises(InputError, match=r"ambiguous.*'loan amount', 'loan_amount'"):
        adapted(booster, FRAME.assign(loan_amount=1))


def test_a_model_without_names_takes_the_other_columns_in_order():
    table = FRAME[["negative", "city", "gappy"]]
    values = table.drop(columns="city").to_numpy()
    booster = train(values, TARGET)

    assert_scores(adapted(booster, table, not_features=["city"]), table, booster.predict(values))
    assert_scores(adapted(booster, values), values, booster.predict(values))
    with pytest.raises(InputError, match=r"takes 2 features.* 3 to offer.*`drop`"):
        adapted(booster, table)


def test_early_stopping_leaves_out_the_trees_after_the_best(tmp_path):
    booster = train(FRAME, TARGET, rounds=30)
    booster.best_iteration = 20
    model = reloaded(adapted(booster, FRAME), tmp_path)

    assert booster.num_trees() == 30
    assert len(model.kernel.ensemble.trees) == 20
    assert_scores(model, FRAME, booster.predict(FRAME))


@pytest.mark.parametrize(("positive", "column"), [("bad", 0), ("good", 1)])
def test_either_class_can_be_the_positive_one(positive, column, tmp_path):
    classifier = lightgbm.LGBMClassifier(**QUIET).fit(FRAME, np.where(TARGET > 1, "good", "bad"))
    model = reloaded(adapted(classifier, FRAME, positive=positive), tmp_path)

    assert model.kernel is not None
    assert_scores(model, FRAME, classifier.predict_proba(FRAME)[:, column])
    with pytest.raises(InputError, match="classes are 'bad', 'good'"):
        adapted(classifier, FRAME, positive="fair")


def test_a_booster_scores_class_zero_when_that_is_positive(booster):
    assert_scores(adapted(booster, FRAME, positive="0"), FRAME, 1 - booster.predict(FRAME))


@pytest.mark.parametrize(
    ("objective", "link"), [("l2", "identity"), ("poisson", "log"), ("xentropy", "logit")]
)
def test_the_objective_gives_the_link(objective, link):
    assert adapted(train(FRAME, TARGET / TARGET.max(), objective=objective), FRAME).link == link


@pytest.mark.parametrize(
    "options",
    [
        {"linear_tree": True},
        {"objective": "regression", "reg_sqrt": True},
        {"objective": "cross_entropy_lambda"},
        {"objective": "multiclass", "num_class": 2},
    ],
    ids=str,
)
def test_what_the_kernel_does_not_cover_is_predicted_natively(options, tmp_path):
    booster = train(FRAME, TARGET, **options)
    model = reloaded(adapted(booster, FRAME), tmp_path)
    rows = awkward_rows(train(FRAME, TARGET), FRAME)

    assert model.kernel is None
    assert_scores(model, rows, booster.predict(rows).reshape(len(rows), -1)[:, -1])


def test_a_wrapper_that_stops_predicting_early_is_followed(tmp_path):
    early = {"pred_early_stop": True, "pred_early_stop_freq": 2, "pred_early_stop_margin": 0.5}
    classifier = lightgbm.LGBMClassifier(**QUIET, **early).fit(FRAME, TARGET > 1)
    expected = classifier.predict_proba(FRAME)[:, 1]

    assert not np.allclose(expected, classifier.booster_.predict(FRAME))
    assert_scores(reloaded(adapted(classifier, FRAME), tmp_path), FRAME, expected)


def test_trees_added_later_with_other_data_and_options_match():
    first = train(FRAME, TARGET)
    later = FRAME.branch < 7
    for options in ({}, {"zero_as_missing": True}):
        data = lightgbm.Dataset(
            FRAME[later], TARGET[later] > 1, categorical_feature=["branch", "city", "term"]
        )
        booster = lightgbm.train({"objective": "binary", "verbose": -1} | options, data, 5, init_model=first)
        assert_scores(adapted(booster, FRAME), FRAME, booster.predict(FRAME))


def test_a_custom_objective_is_taken_as_log_odds_with_a_warning():
    def objective(margins, data):
        return to_score(margins, "logit") - (data.get_label() > 1), np.full(len(margins), 0.25)

    booster = train(FRAME, TARGET, objective=objective)
    with pytest.warns(EvenscoreWarning, match="log-odds"):
        model = adapted(booster, FRAME, positive=1)
    assert_scores(model, FRAME, to_score(booster.predict(FRAME), "logit"))
    assert_scores(adapted(booster, FRAME), FRAME, booster.predict(FRAME))


def test_an_unfitted_model_is_refused():
    with pytest.raises(InputError, match="not fitted"):
        adapted(lightgbm.LGBMClassifier(), FRAME)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[: len(text) // 2],
        lambda text: text[:-10],
        lambda text: b"\xff" + text,
        lambda text: text.replace(b"leaf_value", b"leaf"),
        lambda text: text.replace(b"feature_names", b"names"),
    ],
)
def test_a_damaged_file_is_refused(booster, damage, tmp_path):
    (tmp_path / "model.txt").write_bytes(damage(booster.model_to_string().encode()))
    with pytest.raises(InputError, match=r"model\.txt is not a whole LightGBM model"):
        adapted(tmp_path / "model.txt", FRAME)


def test_training_takes_any_header_and_gives_the_same_file_again():
    table = as_table(FRAME.rename(columns={"negative": "a:[b]", "gappy": "a,{b}"}))
    features = table.infer_features()
    first, second = (
        LightGBMModel.train(features, table.encode(features).values, 1.0 * (TARGET > 1), link="logit")
        for _ in range(2)
    )
    assert first.kernel is not None
    assert str(first.text) == str(second.text)


def test_a_reloaded_model_gives_the_same_bits(booster, tmp_path):
    model = adapted(booster, FRAME)
    assert np.array_equal(scores(reloaded(model, tmp_path), FRAME), scores(model, FRAME))


def test_a_bundle_is_served_without_importing_lightgbm(bundle_path):
    script = (
        "import sys; from evenscore.core.bundle.bundle import Bundle;"
        "assert not Bundle.load(sys.argv[1]).model_changed(); print('lightgbm' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, bundle_path]).strip() == b"False"
