"""Models of several classes, of ranks and of prices, against their own libraries."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import GammaRegressor, LogisticRegression, TweedieRegressor
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evenscore
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.models.links import Loss, to_score
from evenscore.core.models.registry import adapt_model, restore_model
from support import needs
from support.upstreams import json_server

RANDOM = np.random.default_rng(0)
WOMAN = RANDOM.random(3000) < 0.5
X = pd.DataFrame({"a": RANDOM.normal(-0.8 * WOMAN), "b": RANDOM.normal(size=3000)})
GRADE = np.digitize(X.a + X.b + RANDOM.normal(size=3000), [-1, 0.5])
LETTER = np.array(["A", "B", "C"])[GRADE]
YEARS = RANDOM.uniform(0.05, 0.8, 3000)
CLAIMS = RANDOM.poisson(YEARS * np.exp(0.5 * X.a - 1))
ROWS = X.assign(sex=np.where(WOMAN, "f", "m"))
POLICIES = ROWS.assign(years=YEARS, claims=CLAIMS)
GROUPS = {"group": "sex", "reference": "m"}
LIGHTGBM = {"n_estimators": 15, "num_leaves": 5, "verbose": -1}
CATBOOST = {"iterations": 10, "depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def library(name):
    needs.module(name)
    return __import__(name)


def stored(source, folder, **options):
    model = adapt_model(source, as_table(X), **options)
    return restore_model(model.save(folder), model.features, folder, allow_pickle=True)


def scores(model):
    return to_score(model.margins(as_table(X).encode(model.features).values), model.link)


@pytest.mark.parametrize(
    ("make", "labels", "positive"),
    [
        (LogisticRegression, LETTER, "A,C"),
        (lambda: lightgbm.LGBMClassifier(**LIGHTGBM), LETTER, ["A", "C"]),
        (lambda: library("xgboost").XGBClassifier(n_estimators=5), GRADE, "0,2"),
        (lambda: library("catboost").CatBoostClassifier(**CATBOOST), LETTER, "a, c"),
    ],
)
def test_the_score_is_the_probability_of_the_positive_classes(make, labels, positive, tmp_path):
    native = make().fit(X, labels)
    expected = native.predict_proba(X)[:, [0, 2]].sum(axis=1)
    assert scores(stored(native, tmp_path, positive=positive)) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match="has 3 classes"):
        adapt_model(native, as_table(X))


@pytest.mark.filterwarnings("ignore:.*(pickle|missing value)")
def test_several_classes_of_a_function_an_onnx_model_and_a_server(tmp_path):
    native = LogisticRegression().fit(X.to_numpy(), LETTER)
    expected = native.predict_proba(X.to_numpy())[:, 1:].sum(axis=1)

    def function(frame):
        return native.predict_proba(frame.fillna(0).to_numpy())

    assert scores(stored(function, tmp_path, positive="1,2")) == pytest.approx(expected)
    with json_server(lambda request, _: (200, function(pd.DataFrame(request["rows"])).tolist())) as url:
        assert scores(stored(url, tmp_path, positive="1,2")) == pytest.approx(expected)
    for zipmap in (True, False):
        graph = library("skl2onnx").to_onnx(native, X.to_numpy(np.float32), options={"zipmap": zipmap})
        assert scores(stored(graph, tmp_path, positive="B,C")) == pytest.approx(expected, abs=1e-6)


def test_several_classes_from_audit_to_the_bundle(tmp_path):
    native, rows = lightgbm.LGBMClassifier(**LIGHTGBM).fit(X, LETTER), ROWS.assign(grade=LETTER)
    options = {"label": "grade", "positive": ["B", "C"], **GROUPS}
    own = native.predict_proba(X)[:, 1:].sum(axis=1)
    by_hand = rows.assign(own=own, grade=GRADE > 0)
    expected = evenscore.audit(by_hand, score="own", favorable="high", **options | {"positive": True}).bias
    found = evenscore.audit(rows, model=native, favorable="high", **options).bias
    assert (found.auc, found.comparisons[0].w1) == pytest.approx((expected.auc, expected.comparisons[0].w1))

    fitted = evenscore.fit(rows, model=native, favorable="high", bias_cut=0.2, igd="off", **options)
    fitted.bundle.save(tmp_path / "bundle")
    scored = evenscore.score(tmp_path / "bundle", X, reasons=1)
    assert scored["original_score"].to_numpy() == pytest.approx(own)
    assert (
        evenscore.audit(rows, bundle=tmp_path / "bundle", **options).comparisons[0].w1
        < found.comparisons[0].w1
    )


def test_a_label_that_is_not_the_models_classes_is_refused():
    booster = lightgbm.LGBMClassifier(**LIGHTGBM).fit(X, GRADE + 1).booster_
    with pytest.raises(InputError, match=r"'3' is in row.*classes are '0', '1', '2'"):
        evenscore.audit(
            ROWS.assign(grade=GRADE + 1), model=booster, label="grade", positive=2, favorable="high", **GROUPS
        )


def test_an_onnx_output_is_chosen_by_name_or_asked_for(tmp_path):
    helper, kind = library("onnx").helper, library("onnx").TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("Sigmoid", ["a"], ["risk"]), helper.make_node("Sigmoid", ["b"], ["doubt"])],
        "heads",
        [helper.make_tensor_value_info(name, kind, [None, 1]) for name in "ab"],
        [helper.make_tensor_value_info(name, kind, [None, 1]) for name in ("risk", "doubt")],
    )
    path = tmp_path / "heads.onnx"
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outputs 'risk', 'doubt'"):
        adapt_model(path, as_table(X))
    assert scores(stored(f"{path}:risk", tmp_path)) == pytest.approx(1 / (1 + np.exp(-X.a)), abs=1e-6)


QUERIES = np.arange(len(X)) // 10


@pytest.mark.parametrize(
    "train",
    [
        lambda: lightgbm.LGBMRanker(**LIGHTGBM).fit(X, GRADE, group=np.bincount(QUERIES).astype(np.int32)),
        lambda: library("xgboost").XGBRanker(n_estimators=10, max_depth=3).fit(X, GRADE, qid=QUERIES),
        lambda: library("catboost").CatBoostRanker(**CATBOOST).fit(X, GRADE, group_id=QUERIES),
    ],
)
def test_a_ranking_model_is_scored_and_corrected(train, tmp_path):
    native = train()
    model = stored(native, tmp_path)
    assert model.loss == Loss("ranking")
    assert scores(model) == pytest.approx(native.predict(X), abs=1e-5)
    rows = ROWS.assign(grade=GRADE)
    fitted = evenscore.fit(rows, model=native, label="grade", favorable="high", bias_cut=0.5, **GROUPS)
    after, before = evenscore.score(fitted.bundle, X).select("score", "original_score").to_numpy().T
    gaps = [(own[~WOMAN].mean() - own[WOMAN].mean()) / own.std() for own in (after, before)]
    assert gaps[0] < 0.8 * gaps[1]


@pytest.mark.parametrize(
    ("make", "loss"),
    [
        (lambda: lightgbm.LGBMRegressor(**LIGHTGBM), Loss("squared error")),
        (lambda: lightgbm.LGBMRegressor(objective="gamma", **LIGHTGBM), Loss("gamma")),
        (
            lambda: lightgbm.LGBMRegressor(objective="tweedie", tweedie_variance_power=1.3, **LIGHTGBM),
            Loss("Tweedie", 1.3),
        ),
        (
            lambda: library("xgboost").XGBRegressor(
                objective="reg:tweedie", tweedie_variance_power=1.25, n_estimators=3
            ),
            Loss("Tweedie", 1.25),
        ),
        (
            lambda: library("catboost").CatBoostRegressor(
                loss_function="Tweedie:variance_power=1.7", **CATBOOST
            ),
            Loss("Tweedie", 1.7),
        ),
        (lambda: make_pipeline(StandardScaler(), TweedieRegressor(power=1.9)), Loss("Tweedie", 1.9)),
        (GammaRegressor, Loss("gamma")),
        (lambda: HistGradientBoostingRegressor(loss="poisson", max_iter=5), Loss("Poisson")),
    ],
)
def test_a_model_states_its_loss(make, loss, tmp_path):
    native = make().fit(X, CLAIMS + 0.5)
    model = stored(native, tmp_path)
    assert (model.loss, model.link) == (loss, "log" if loss.is_for_prices else "identity")
    assert scores(model) == pytest.approx(native.predict(X), rel=1e-5)


@pytest.mark.parametrize("power", [0, 1, 1.4, 2, 3])
def test_deviance_is_scikit_learns(power):
    outcomes = CLAIMS + 0.5 * (power >= 2)
    found = Loss.named("tweedie", power).deviance(outcomes, YEARS).mean()
    assert found == pytest.approx(mean_tweedie_deviance(outcomes, YEARS, power=power))


def test_log_loss_is_scikit_learns():
    assert Loss("log loss").deviance(WOMAN * 1.0, YEARS).mean() == pytest.approx(log_loss(WOMAN, YEARS))


def audit_prices(model, **options):
    return evenscore.audit(POLICIES, model=model, label="claims", favorable="low", **GROUPS, **options)


@pytest.mark.parametrize("kind", ["lightgbm", "statsmodels"])
def test_a_model_with_an_offset_needs_the_exposure(kind):
    if kind == "lightgbm":
        native = lightgbm.LGBMRegressor(objective="poisson", **LIGHTGBM | {"n_estimators": 100})
        rates = native.fit(X, CLAIMS, init_score=np.log(YEARS)).predict(X)
    else:
        needs.module("statsmodels")
        import statsmodels.formula.api

        native = statsmodels.formula.api.poisson("claims ~ a + b", POLICIES, exposure=YEARS).fit(disp=0)
        rates = native.predict() / YEARS
    with pytest.raises(InputError, match="trained with an offset"):
        adapt_model(native, as_table(X))
    model = adapt_model(native, as_table(X), exposure="years")
    assert (model.link, model.loss) == ("log", Loss("Poisson"))
    assert scores(model) == pytest.approx(rates)


def test_an_offset_that_a_file_does_not_record_shows_in_the_totals():
    native = library("xgboost").XGBRegressor(objective="count:poisson", n_estimators=60, max_depth=2)
    native.fit(X, CLAIMS, base_margin=np.log(YEARS))
    with pytest.raises(InputError, match="base_margin"):
        audit_prices(native, exposure="years")
    native.get_booster().set_param("base_score", 1)
    with pytest.raises(InputError, match="name the column with `exposure`"):
        audit_prices(native)
    rates = scores(adapt_model(native, as_table(X), exposure="years"))
    assert rates * YEARS == pytest.approx(native.predict(X, base_margin=np.log(YEARS)), rel=1e-4)
    assert audit_prices(native, exposure="years").comparisons


def test_a_functions_rate_is_not_taken_for_a_probability():
    model = adapt_model(lambda frame: np.exp(0.1 * frame.a - 2), as_table(X), exposure="years")
    assert (model.link, model.loss) == ("log", Loss("Poisson"))


def test_an_exposure_must_be_above_zero():
    with pytest.raises(InputError, match=r"'b' is -.* in row"):
        evenscore.audit(POLICIES, score="a", label="claims", exposure="b", favorable="low", **GROUPS)
