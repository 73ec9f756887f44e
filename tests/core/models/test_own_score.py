"""Over column types, model libraries and ways in, ``original_score`` is the model's own or a clear error."""

import json
import os
from contextlib import nullcontext, suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import evenscore
from evenscore import Bundle, InputError
from support import needs
from support.column_types import (
    TYPES,
    json_rows,
    own_columns,
    own_function,
    typed_frame,
    uncorrected_bundle,
)
from support.serving import in_process
from support.streaming import at_least, requests, streaming
from support.upstreams import json_server

pytestmark = pytest.mark.filterwarnings("ignore")

SEED = int(os.environ.get("SEED", 0))
"""Set ``SEED`` to try other rows and another order of columns."""


def having(frame, *roles):
    return [name for name in frame.columns if TYPES[name].role in roles]


def fitted(estimator, frame, labels):
    estimator.fit(frame, labels)
    return estimator, lambda rows: estimator.predict_proba(rows)[:, 1]


def encoding(frame):
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), having(frame, "text", "category")),
        (make_pipeline(SimpleImputer(), StandardScaler()), having(frame, "number")),
    )


def booster():
    return LGBMClassifier(n_estimators=12, num_leaves=6, min_data_per_group=5, n_jobs=1, verbose=-1)


def function(frame, labels):
    return own_function, own_function


def own_transformer(frame, labels):
    return fitted(make_pipeline(FunctionTransformer(own_columns), LogisticRegression()), frame, labels)


def pipeline(frame, labels):
    return fitted(make_pipeline(encoding(frame), LogisticRegression()), frame, labels)


def stack(frame, labels):
    parts = [(f"C{c}", make_pipeline(encoding(frame), LogisticRegression(C=c))) for c in (1, 9)]
    return fitted(StackingClassifier(parts, cv=2), frame, labels)


def histogram_boosting(frame, labels):
    return fitted(
        HistGradientBoostingClassifier(max_iter=8, categorical_features="from_dtype"), frame, labels
    )


def lightgbm(frame, labels):
    return fitted(booster(), frame, labels)


def calibrated_lightgbm(frame, labels):
    return fitted(CalibratedClassifierCV(booster(), cv=2), frame, labels)


def xgboost(frame, labels):
    needs.module("xgboost")
    from xgboost import XGBClassifier

    return fitted(XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1), frame, labels)


def catboost(frame, labels):
    needs.module("catboost")
    from catboost import CatBoostClassifier

    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    categories = having(frame, "text", "category") + [name for name in frame if name == "codes"]
    return fitted(CatBoostClassifier(12, depth=3, cat_features=categories, **quiet), frame, labels)


def explainable_boosting(frame, labels):
    needs.module("interpret")
    from interpret.glassbox import ExplainableBoostingClassifier

    quick = {"interactions": 0, "outer_bags": 1, "max_rounds": 20, "smoothing_rounds": 0, "n_jobs": 1}
    return fitted(ExplainableBoostingClassifier(**quick), frame, labels)


def scorecard(frame, labels):
    needs.module("optbinning")
    from optbinning import BinningProcess, Scorecard

    binning = BinningProcess(
        list(frame.columns), max_n_prebins=4, categorical_variables=having(frame, "text", "category")
    )
    return fitted(Scorecard(binning, LogisticRegression()), frame, labels)


def reduction(frame, labels):
    needs.module("fairlearn")
    from fairlearn.reductions import DemographicParity, GridSearch

    search = GridSearch(booster(), DemographicParity(), grid_size=2, grid_limit=0.1)
    search.fit(frame, labels, sensitive_features=np.arange(len(frame)) % 2)
    return search, lambda rows: search.predict_proba(rows)[:, 1]


def logit(frame, labels):
    needs.module("statsmodels")
    from statsmodels.formula.api import logit

    terms = " + ".join(f"C(Q('{name}'))" if name == "codes" else f"Q('{name}')" for name in frame.columns)
    results = logit(f"label ~ {terms}", frame.assign(label=labels)).fit(method="lbfgs", disp=0)
    return results, results.predict


def upstream(frame, labels):
    """A server that builds a frame from the JSON that it is sent, and nothing more."""

    def answer(request, _):
        try:
            return 200, own_function(pd.DataFrame(request["rows"])).tolist()
        except (AttributeError, TypeError) as error:
            return 500, str(error)

    return json_server(answer), own_function


def _types(*roles, without=()):
    return [name for name, kind in TYPES.items() if kind.role in roles and name not in without]


GAPS = ("float with gaps", "nullable float", "nullable integer", "text with gaps", "category")
TIMES = ("day", "moment", "zoned", "date", "duration", "period")
NOT_IN_TEXT = ("category", "ordered", "bands", "digits", *TIMES)
LIBRARIES = {
    function: [name for name in TYPES if name not in NOT_IN_TEXT],
    own_transformer: _types("number", "text", without=["nullable integer"]),
    pipeline: _types("number", "text", "category"),
    stack: _types("number", "text", "category"),
    histogram_boosting: _types("number", "category"),
    lightgbm: _types("number", "category"),
    calibrated_lightgbm: _types("number", "category"),
    xgboost: _types("number", "category"),
    catboost: _types("number", "text", "category", without=GAPS[1:]),
    explainable_boosting: _types("number", "text", "category"),
    scorecard: _types("number", "text", "category", without=GAPS[1:3]),
    reduction: _types("number", without=GAPS),
    logit: _types("number", "text", "category", without=GAPS),
    upstream: _types("number", "text", without=["nullable integer"]),
}


def as_frame(frame, path):
    return frame, frame


def as_csv(frame, path):
    frame.to_csv(path := path.with_suffix(".csv"), index=False)
    return path, pd.read_csv(path)


def as_parquet(frame, path):
    _storable(frame).to_parquet(path := path.with_suffix(".parquet"))
    return path, pd.read_parquet(path)


def as_polars(frame, path):
    converted = pl.from_pandas(_storable(frame))
    return converted, converted.to_pandas()


def _storable(frame):
    changes = {"sparse": float, "bands": str, "period": str}
    return frame.astype({name: changes[name] for name in frame if name in changes})


# Each gives the data, and the frame that pandas makes of it.
WAYS = [as_frame, as_csv, as_parquet, as_polars]


def through_http(bundle, frame):
    with in_process(bundle) as client:
        answer = client.post("/v1/score", json={"rows": json_rows(frame)})
    assert answer.is_success, answer.text
    return answer.json()["original_scores"]


def check_every_way_in(library, names, seed, folder):
    """Bind the model to rows that came in each way, and score others. Return the ways that were refused."""
    training, holdout, later = (typed_frame(names, rows, [seed, rows]) for rows in (300, 120, 40))
    labels = (np.random.default_rng(seed).random(300) < own_function(training)) * 1
    source, predict = library(training, labels)
    own, files = np.asarray(predict(later)), {way: way(later, folder / "later") for way in WAYS}
    assert own.std() > 0.001
    refused = {}
    with source if library is upstream else nullcontext(source) as model:
        for way in WAYS:
            try:
                bundle = uncorrected_bundle(model, way(holdout, folder / "holdout")[0])
            except InputError as error:
                refused[way.__name__] = (str(error), *getattr(error, "__notes__", ()))
                continue
            truths = [own]
            with suppress(
                Exception
            ):  # A file loses some types. The score for what pandas reads is right too.
                truths.append(np.asarray(predict(files[way][1])))
            if way is as_frame:
                bundle.save(folder / "bundle")
                bundle = Bundle.load(folder / "bundle", allow_pickle=True)
            found = {
                door.__name__: evenscore.score(bundle, files[door][0])["original_score"].to_numpy()
                for door in (WAYS if way is as_frame else [way])
            }
            if way in (as_frame, as_csv):
                found["HTTP"] = through_http(bundle, later)
            for door, scores in found.items():
                gap = min(np.abs(truth - scores).max() for truth in truths)
                assert gap < 1e-6, f"Bound {way.__name__} and scored {door}, with {names}"
    return refused


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_type_that_a_library_takes_gives_its_own_score_by_every_way_in(library, tmp_path):
    names = np.random.default_rng(SEED).permutation(LIBRARIES[library]).tolist()
    assert check_every_way_in(library, names, SEED, tmp_path) == {}


def test_a_type_that_a_way_in_cannot_keep_gives_the_own_score_or_a_clear_error(tmp_path):
    assert "as_frame" not in check_every_way_in(function, list(TYPES), SEED, tmp_path)


def test_every_type_gives_the_own_score_through_kafka(broker):
    bundle, later = uncorrected_bundle(own_function, typed_frame(TYPES, 120, 0)), typed_frame(TYPES, 10, 1)
    source, target = broker.topic(), broker.topic()
    broker.send(source, requests(*json_rows(later)))
    with streaming(bundle, source=source, target=target, dead_letter=broker.topic()):
        answers = {int(record.key): json.loads(record.value) for record in at_least(10, broker, target)}
    assert [answers[row]["original_score"] for row in range(10)] == pytest.approx(own_function(later))
