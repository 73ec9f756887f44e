import gzip
import json
import pickle
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from evenscore.core.errors import InputError
from support import needs, user_models
from support.user_models import NUMBERS, adapt, fresh, scores_of, training

OLDER = Path(__file__).parent / "fixtures" / "older"
"""Each model was trained and saved by the version in its name, and scores.json has that version's scores."""

OLDER_SCORES = json.loads((OLDER / "scores.json").read_text())
OLD_BINARY = [name for name in OLDER_SCORES if name.endswith((".bin", ".deprecated"))]
COLUMNS = NUMBERS[1:4]


@pytest.fixture(scope="module")
def estimator():
    frame, labels = training()
    return LogisticRegression().fit(frame[COLUMNS], labels)


@pytest.mark.parametrize(
    "kind", [user_models.lightgbm_wrapper, user_models.xgboost_wrapper, user_models.catboost_classifier]
)
def test_a_librarys_file_is_known_whatever_it_is_called(kind, tmp_path):
    user_model = kind(tmp_path)
    for name in ("model", "champion.pkl"):
        scores = scores_of(adapt(shutil.copy(user_model.path, tmp_path / name)))
        assert scores == pytest.approx(user_model.predict(fresh()), abs=user_model.tolerance)


@pytest.mark.parametrize(
    "write",
    [
        lambda model, path: path.write_bytes(pickle.dumps(model, protocol=0)),
        lambda model, path: path.write_bytes(gzip.compress(pickle.dumps(model))),
        *(lambda model, path, how=how: joblib.dump(model, path, compress=how) for how in (0, 3, "xz", "bz2")),
    ],
)
def test_a_pickle_of_any_name_and_compression_loads_only_by_flag(write, estimator, tmp_path):
    write(estimator, tmp_path / "model.txt")
    with pytest.raises(InputError, match="`allow_pickle`"):
        adapt(tmp_path / "model.txt")
    scores = scores_of(adapt(tmp_path / "model.txt", allow_pickle=True))
    assert scores == pytest.approx(estimator.predict_proba(fresh()[COLUMNS])[:, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'<?xml version="1.0"?>\n<PMML version="4.4">', "not a model that evenscore reads.*`upstream`"),
        (b"PK\x03\x04", "not a skops file.*ONNX"),
        (b'{"name": "tree", "version": "v4"}', "save_model"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (gzip.compress(b"tree\nversion=v4"), "uncompressed"),
        (b"", "is empty"),
    ],
    ids=range(6),
)
def test_a_format_that_is_not_read_is_refused_with_the_way_round(content, message, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(InputError, match=message):
        adapt(tmp_path / "model")


@pytest.mark.filterwarnings("ignore")
def test_folders_that_mlflow_wrote_load(estimator, tmp_path, monkeypatch):
    needs.module("mlflow")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow.lightgbm
    import mlflow.pyfunc
    import mlflow.sklearn
    from mlflow.models import infer_signature

    booster = user_models.lightgbm_wrapper(tmp_path)
    mlflow.lightgbm.save_model(booster.fitted.booster_, tmp_path / "trees", pip_requirements=[])
    assert scores_of(adapt(tmp_path / "trees")) == pytest.approx(booster.predict(fresh()))

    class Own(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            return estimator.predict_proba(model_input)[:, 1]

    mlflow.sklearn.save_model(estimator, tmp_path / "linear", pip_requirements=[])
    signature = infer_signature(fresh()[COLUMNS])
    mlflow.pyfunc.save_model(tmp_path / "own", python_model=Own(), signature=signature, pip_requirements=[])
    with pytest.raises(InputError, match="`allow_pickle`"):
        adapt(tmp_path / "own")
    for name in ("linear", "own"):
        model = adapt(tmp_path / name, allow_pickle=True)
        assert [feature.name for feature in model.features] == COLUMNS
        assert scores_of(model) == pytest.approx(estimator.predict_proba(fresh()[COLUMNS])[:, 1])
        assert np.isfinite(model.margins(np.array([[0.3, 0.4, 1.25]]))).all()  # Past an integer signature.


def test_a_folder_that_is_no_mlflow_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="without an MLmodel file"):
        adapt(tmp_path)
    (tmp_path / "MLmodel").write_text("flavors: {lightgbm: {data: model.lgb}}")
    with pytest.raises(InputError, match=r"lacks its file model\.lgb"):
        adapt(tmp_path)


@pytest.mark.parametrize("name", [name for name in OLDER_SCORES if name not in OLD_BINARY])
def test_an_older_librarys_file_scores_as_that_library_did(name):
    needs.module(name.partition("-")[0])
    rows = pd.read_csv(OLDER / "rows.csv", dtype={"job": "category"})
    model = adapt(OLDER / name, rows, not_features=["job"])
    assert scores_of(model, rows) == pytest.approx(OLDER_SCORES[name], rel=1e-6)


@pytest.mark.parametrize("name", OLD_BINARY)
def test_xgboosts_old_binary_format_is_refused_by_name(name):
    needs.module("xgboost")
    with pytest.raises(InputError, match=r"old binary format.*save_model"):
        adapt(OLDER / name)


def test_categories_that_an_older_xgboost_did_not_record_are_never_guessed():
    needs.module("xgboost")
    with pytest.raises(InputError, match="does not record the categories of 'job'"):
        adapt(OLDER / "xgboost-2.1.4-categories.ubj", OLDER / "rows.csv")
