import functools
import pickle
import sys
import textwrap

import joblib
import numpy as np
import pytest
import skops.io
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from evenscore.core.bundle.bundle import describe_model
from evenscore.core.data.schema import Feature
from evenscore.core.errors import EvenscoreWarning, InputError
from evenscore.core.models.features import decode_column
from evenscore.core.models.registry import restore_model
from support import needs, user_models
from support.user_models import FEATURES, NUMBERS, adapt, categorised, fresh, scores_of, training

FRESH = fresh()


@pytest.fixture(scope="module", params=user_models.KINDS)
def user_model(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("model"))


def test_the_object_and_its_file_give_the_librarys_scores(user_model):
    for source in (user_model.fitted, user_model.path):
        assert scores_of(adapt(source)) == pytest.approx(user_model.predict(FRESH), abs=user_model.tolerance)


def test_either_class_can_be_the_positive_one(user_model):
    expected = 1 - np.asarray(user_model.predict(FRESH))
    assert scores_of(adapt(user_model.fitted, positive="0")) == pytest.approx(
        expected, abs=user_model.tolerance
    )


@pytest.mark.filterwarnings("ignore:The model holds code")
def test_a_stored_model_comes_back_with_the_same_scores(user_model, tmp_path):
    model = adapt(user_model.path, positive=0)
    restored = restore_model(
        model.save(tmp_path), model.features, tmp_path, allow_pickle=bool(user_model.flags)
    )
    assert np.array_equal(scores_of(restored, FRESH[FRESH.columns[::-1]]), scores_of(model))


@pytest.mark.parametrize(
    "kind", [user_models.xgboost_wrapper, user_models.random_forest, user_models.histogram_boosting]
)
def test_tree_ensembles_use_the_kernel(kind, tmp_path):
    assert adapt(kind(tmp_path).fitted).kernel is not None


@pytest.mark.parametrize("kind", [user_models.catboost_classifier, user_models.python_function])
def test_a_category_that_the_fit_never_saw_reaches_the_model_as_itself(kind, tmp_path):
    user_model = kind(tmp_path)
    model = adapt(user_model.fitted, FRESH[FRESH["occupation"] != "care"])
    assert scores_of(model) == pytest.approx(user_model.predict(FRESH), abs=1e-9)


def test_an_unseen_category_whose_text_was_not_kept_is_missing():
    feature = Feature("city", ("a", "b"))
    assert decode_column(feature, np.array([1, -1, -2, -9]), ["c"], None).tolist() == ["b", "c", None, None]


def test_a_pipeline_asks_only_for_the_columns_that_it_uses():
    frame, labels = training()
    model = adapt(user_models.pipeline().fit(frame, labels))
    assert [feature.name for feature in model.features] == FEATURES
    assert scores_of(model, FRESH[FEATURES]) == pytest.approx(model.estimator.predict_proba(FRESH)[:, 1])


def test_numbers_that_a_pipeline_encodes_are_categories():
    frame, labels = training()
    estimator = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model = adapt(estimator.fit(frame[["late_payments"]], labels))
    assert model.features[0].categories[:2] == ("0", "1")
    assert scores_of(model) == pytest.approx(estimator.predict_proba(FRESH[["late_payments"]])[:, 1])


def test_no_rows_have_no_scores(user_model):
    model = adapt(user_model.fitted)
    assert model.margins(np.empty((0, len(model.features)))).shape == (0,)


@pytest.mark.parametrize("missing", [np.nan, None])
def test_a_category_that_is_missing_from_a_whole_batch_is_scored_as_in_training(missing):
    frame, labels = training()
    frame = frame.astype({"occupation": object})
    frame.loc[frame["occupation"] == "care", "occupation"] = missing
    estimator = user_models.pipeline().fit(frame, labels)
    without = frame[frame["occupation"].isna()]
    assert scores_of(adapt(estimator, frame), without) == pytest.approx(
        estimator.predict_proba(without)[:, 1]
    )


@pytest.mark.parametrize(
    "wrapper",
    [
        GridSearchCV(LGBMClassifier(n_estimators=5, verbose=-1), {"num_leaves": [4]}, cv=2),
        CalibratedClassifierCV(LGBMClassifier(n_estimators=5, verbose=-1), cv=2),
        VotingClassifier([("only", user_models.pipeline())], voting="soft"),
    ],
)
def test_a_wrapper_takes_the_categories_of_the_model_inside_it(wrapper):
    frame, labels = training()
    wrapper.fit(categorised(frame), labels)
    assert scores_of(adapt(wrapper)) == pytest.approx(wrapper.predict_proba(categorised(FRESH))[:, 1])


def test_xgboost_in_a_pipeline_takes_a_batch_with_no_category():
    needs.module("xgboost")
    from xgboost import XGBClassifier

    frame, labels = training()
    estimator = make_pipeline(XGBClassifier(n_estimators=5, enable_categorical=True))
    estimator.fit(categorised(frame), labels)
    rows = categorised(FRESH)
    rows.loc[:, "occupation"] = np.nan
    assert scores_of(adapt(estimator), rows) == pytest.approx(estimator.predict_proba(rows)[:, 1])


def test_a_linear_booster_that_stopped_early_is_used_whole():
    needs.module("xgboost")
    from xgboost import XGBClassifier

    frame, labels = training()
    rows = frame[NUMBERS[1:3]]
    model = XGBClassifier(booster="gblinear", early_stopping_rounds=1)
    model.fit(rows, labels, eval_set=[(rows, 1 - labels)], verbose=0)
    assert scores_of(adapt(model), rows) == pytest.approx(model.predict_proba(rows)[:, 1], abs=1e-6)


def test_catboost_gets_categories_with_the_spaces_that_it_was_trained_on():
    needs.module("catboost")
    from catboost import CatBoostClassifier

    frame, labels = training()
    frame = frame[["occupation", "income"]].assign(occupation=" " + frame["occupation"])
    native = CatBoostClassifier(10, cat_features=["occupation"], verbose=0, allow_writing_files=False)
    expected = native.fit(frame, labels).predict_proba(frame)[:, 1]
    assert scores_of(adapt(native, frame), frame) == pytest.approx(expected)


def test_probabilities_that_round_past_one_are_probabilities_and_others_are_refused():
    model = adapt(lambda rows: (rows["income"] / FRESH["income"].median()).clip(-1e-7, 1 + 1e-7))
    assert model.link == "logit"
    with pytest.raises(InputError, match="outside 0 to 1"):
        scores_of(adapt(lambda rows: rows["income"] / FRESH["income"].max()), FRESH.assign(income=1e9))


def test_a_forest_is_stored_as_the_same_bytes_each_time():
    frame, labels = training()
    saved = pickle.dumps(RandomForestClassifier(3).fit(frame[NUMBERS], labels))
    forests = [pickle.loads(saved) for _ in range(3)]
    assert len({describe_model(adapt(forest))[1] for forest in forests}) == 1


def test_a_skops_file_with_other_code_inside_a_partial_needs_the_flag(tmp_path):
    skops.io.dump(FunctionTransformer(functools.partial(textwrap.indent, prefix=" ")), tmp_path / "own.skops")
    with pytest.raises(InputError, match=r"would run code: 'textwrap\.indent'"):
        adapt(tmp_path / "own.skops")


def test_text_classes_are_found_by_name():
    frame, labels = training()
    estimator = user_models.pipeline().fit(frame, np.where(labels, "bad", "good"))
    assert scores_of(adapt(estimator, positive="Bad")) == pytest.approx(estimator.predict_proba(FRESH)[:, 0])
    with pytest.raises(InputError, match="classes are 'bad', 'good'"):
        adapt(estimator, positive="awful")


@pytest.mark.parametrize("regressor", [LinearRegression(), GradientBoostingRegressor(n_estimators=20)])
def test_a_regressor_without_names_takes_the_other_columns_in_order(regressor):
    frame, _ = training()
    regressor.fit(frame[NUMBERS[1:]].to_numpy(), frame["income"])
    model = adapt(regressor, FRESH[NUMBERS], not_features=["income"])
    assert scores_of(model) == pytest.approx(regressor.predict(FRESH[NUMBERS[1:]].to_numpy()))
    with pytest.raises(InputError, match=r"takes 4 features.*`drop`"):
        adapt(regressor)


def test_an_onnx_matrix_model_finds_its_text_classes():
    needs.module("skl2onnx")
    from skl2onnx import to_onnx

    frame, labels = training()
    columns = NUMBERS[1:4]
    estimator = LogisticRegression().fit(frame[columns].to_numpy(), np.where(labels, "bad", "good"))
    converted = to_onnx(estimator, np.zeros((1, 3), np.float32), options={"zipmap": False})
    expected = estimator.predict_proba(FRESH[columns].to_numpy())[:, 0]
    assert scores_of(adapt(converted, FRESH[columns], positive="bad")) == pytest.approx(expected, abs=1e-6)


def onnx_layer(input_type, weights):
    needs.module("onnx")
    from onnx import TensorProto, helper, numpy_helper

    weights = np.array(weights, np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("MatMul", ["floats", "weights"], ["y"]),
        ],
        "layer",
        [helper.make_tensor_value_info("x", getattr(TensorProto, input_type), [None, len(weights)])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, weights.shape[1]])],
        [numpy_helper.from_array(weights, "weights")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def test_an_onnx_model_that_answers_two_logits_is_refused():
    with pytest.raises(InputError, match="softmax"):
        adapt(onnx_layer("FLOAT", [[1, 2], [3, -1]]), FRESH[NUMBERS[1:3]])


def test_a_missing_value_is_not_true_to_an_onnx_model():
    model = adapt(onnx_layer("BOOL", [[2], [3]]), {"owner": [0, 1, 1], "insured": [1, 0, 1]})
    assert model.margins(np.array([[1.0, 0.0], [1.0, 1.0]])).tolist() == [2, 5]
    with pytest.raises(InputError, match="has a missing value"):
        model.margins(np.array([[1.0, np.nan]]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (LogisticRegression, "not fitted"),
        (lambda: LinearSVC().fit(training()[0][NUMBERS[1:3]], training()[1]), "no probabilities"),
        (lambda: lambda rows: rows["income"] > 50_000, "labels, not scores"),
        (lambda: lambda rows: [0.5], "must score every row"),
        (lambda: lambda rows: rows["sex"], "asks for 'sex'"),
        (lambda: lambda rows: rows.sex, "refuses these rows"),
        (lambda: LinearRegression().fit(FRESH[NUMBERS[:2]], FRESH[NUMBERS[2:4]]), "2 numbers for each row"),
        (lambda: DecisionTreeClassifier().fit(FRESH[NUMBERS], FRESH["default"]), "labels, not scores"),
        (lambda: 7, "not a model"),
        (lambda: "nowhere.txt", "no model file"),
    ],
)
def test_what_cannot_score_is_refused_with_the_reason(make, message):
    with pytest.raises(InputError, match=message):
        adapt(make())


def test_a_missing_value_that_the_model_refuses_is_named():
    frame, labels = training()
    estimator = LogisticRegression().fit(frame[["years_employed"]].fillna(0), labels)
    with pytest.raises(InputError, match="'years_employed' has a missing value"):
        adapt(estimator)


@pytest.mark.parametrize(
    "name", ["model.txt", "model.json", "model.skops", "model.cbm", "model.onnx", "model.pkl"]
)
def test_a_file_that_is_no_model_is_refused(name, tmp_path):
    (tmp_path / name).write_text("income,default\n")
    with pytest.raises(InputError):
        adapt(tmp_path / name, allow_pickle=True)


def test_a_pickle_loads_only_by_flag_and_is_then_stored_with_skops(tmp_path):
    joblib.dump(user_models.pipeline().fit(*training()), tmp_path / "mine.joblib")
    with pytest.raises(InputError, match="`allow_pickle`"):
        adapt(tmp_path / "mine.joblib")
    model = adapt(tmp_path / "mine.joblib", allow_pickle=True)
    assert restore_model(model.save(tmp_path), model.features, tmp_path).features == model.features
    assert (tmp_path / "model.skops").exists()


def test_a_pipeline_with_its_own_code_needs_the_flag_to_load_again(tmp_path):
    frame, labels = training()
    estimator = make_pipeline(FunctionTransformer(lambda rows: rows**2), LogisticRegression())
    model = adapt(estimator.fit(frame[NUMBERS[1:3]], labels))
    with pytest.warns(EvenscoreWarning, match="stored as a pickle"):
        stored = model.save(tmp_path)
    with pytest.raises(InputError, match="`allow_pickle`"):
        restore_model(stored, model.features, tmp_path)
    assert np.array_equal(
        scores_of(restore_model(stored, model.features, tmp_path, allow_pickle=True)), scores_of(model)
    )


def test_a_missing_extra_is_answered_with_the_install_command(tmp_path, monkeypatch):
    (tmp_path / "model.cbm").write_bytes(b"CBM1")
    monkeypatch.setitem(sys.modules, "catboost", None)
    with pytest.raises(InputError, match="pip install catboost"):
        adapt(tmp_path / "model.cbm")
