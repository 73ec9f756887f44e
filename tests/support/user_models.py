"""One model of each kind that users bring, with the file they would save and the scores it gives."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from evenscore.core.data.tables import as_table
from evenscore.core.models.links import to_score
from evenscore.core.models.registry import adapt_model
from evenscore.offline.inputs.synthetic import lending
from support import needs

NUMBERS = ["income", "debt_to_income", "card_utilization", "late_payments", "loan_amount"]
FEATURES = ["income", "occupation", "years_employed", *NUMBERS[1:]]

FUNCTION = """
import numpy as np

RISKY = ["care", "retail"]

def score(rows):
    margin = 5 * rows["debt_to_income"] - np.log(rows["income"] / 5000) + rows["occupation"].isin(RISKY) - 1
    return 1 / (1 + np.exp(-margin))
"""


@dataclass
class UserModel:
    fitted: object
    path: str
    predict: object  # From a pandas frame to the probability of default.
    tolerance: float = 1e-9
    flags: tuple = ()


@cache
def training():
    frame = lending(3000).to_pandas()
    return frame, frame["default"]


@cache
def fresh():
    return lending(600, seed=5).to_pandas()


def adapt(source, data=None, **options):
    options = {"not_features": ("sex", "default"), **options}
    return adapt_model(source, as_table(fresh() if data is None else data), **options)


def scores_of(model, data=None):
    rows = as_table(fresh() if data is None else data).encode(model.features)
    return to_score(model.margins(rows.values, rows.unseen), model.link)


def categorised(frame):
    return frame[FEATURES].astype({"occupation": "category"})


def pipeline(last_step=None):
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["occupation"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), [*NUMBERS, "years_employed"]),
        sparse_threshold=0,
    )
    return make_pipeline(columns, last_step or LogisticRegression())


def _with_skops(estimator, prepare, folder):
    import skops.io

    frame, labels = training()
    skops.io.dump(estimator.fit(prepare(frame), labels), folder / "model.skops")
    return UserModel(
        estimator, folder / "model.skops", lambda rows: estimator.predict_proba(prepare(rows))[:, 1]
    )


def sklearn_pipeline(folder):
    return _with_skops(pipeline(), lambda frame: frame[FEATURES], folder)


def random_forest(folder):
    forest = RandomForestClassifier(30, min_samples_leaf=5, random_state=0)
    return _with_skops(forest, lambda frame: frame[NUMBERS], folder)


def histogram_boosting(folder):
    return _with_skops(HistGradientBoostingClassifier(max_iter=30, max_leaf_nodes=8), categorised, folder)


def lightgbm_wrapper(folder):
    from lightgbm import LGBMClassifier

    frame, labels = training()
    model = LGBMClassifier(n_estimators=40, num_leaves=8, verbose=-1).fit(categorised(frame), labels)
    model.booster_.save_model(folder / "model.txt")
    return UserModel(model, folder / "model.txt", lambda rows: model.predict_proba(categorised(rows))[:, 1])


def xgboost_wrapper(folder):
    needs.module("xgboost")
    from xgboost import XGBClassifier

    frame, labels = training()
    model = XGBClassifier(max_depth=3, enable_categorical=True, early_stopping_rounds=5, n_jobs=1)
    model.fit(
        categorised(frame)[:2000],
        labels[:2000],
        eval_set=[(categorised(frame)[2000:], labels[2000:])],
        verbose=0,
    )
    model.save_model(folder / "model.json")
    return UserModel(
        model, folder / "model.json", lambda rows: model.predict_proba(categorised(rows))[:, 1], 1e-6
    )


def catboost_classifier(folder):
    needs.module("catboost")
    from catboost import CatBoostClassifier

    frame, labels = training()
    model = CatBoostClassifier(40, depth=3, cat_features=["occupation"], verbose=0, allow_writing_files=False)
    model.fit(frame[FEATURES], labels).save_model(str(folder / "model.cbm"))
    return UserModel(model, folder / "model.cbm", lambda rows: model.predict_proba(rows[FEATURES])[:, 1])


def onnx_pipeline(folder):
    needs.module("skl2onnx")
    from skl2onnx import to_onnx

    frame, labels = training()
    fitted = pipeline().fit(frame[FEATURES], labels)
    example = frame[FEATURES].astype(dict.fromkeys(FEATURES, np.float32) | {"occupation": object})
    converted = to_onnx(fitted, example[:1])
    (folder / "model.onnx").write_bytes(converted.SerializeToString())
    return UserModel(
        converted, folder / "model.onnx", lambda rows: fitted.predict_proba(rows[FEATURES])[:, 1], 1e-6
    )


def python_function(folder):
    namespace = {}
    exec(FUNCTION, namespace)
    (folder / "scoring.py").write_text(FUNCTION)
    score = namespace["score"]
    return UserModel(score, f"{folder / 'scoring.py'}:score", score, flags=("--allow-pickle",))


KINDS = [
    lightgbm_wrapper,
    xgboost_wrapper,
    random_forest,
    histogram_boosting,
    sklearn_pipeline,
    catboost_classifier,
    onnx_pipeline,
    python_function,
]
