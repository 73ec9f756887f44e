"""Write the fixtures, from whichever evenscore is imported.

They record a release, so run this only on a release's own code, and never to make a failing test pass:

    PYTHONPATH=RELEASE/src:tests OMP_NUM_THREADS=1 python -m released.write_fixtures
"""

import io
import json
import tarfile
import tempfile
import warnings
from operator import methodcaller
from pathlib import Path

import numpy as np
import polars as pl
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import evenscore
from released import stored

GROUPS = {"group": "sex", "reference": "male", "favorable": "low"}
COMPLETE = ["income", "debt_to_income", "card_utilization"]
NUMBERS = [*COMPLETE, "years_employed", "late_payments"]
FEATURES = [*NUMBERS, "occupation"]
TARGETS = [{"bias_cut": 0.05, "igd": "off"}, {"omega": 20.0, "igd": "off"}]


def write_rows():
    evenscore.lending(1200, seed=1).write_csv(stored.FIXTURES / "holdout.csv")
    row = pl.int_range(pl.len())
    evenscore.lending(60, seed=2).with_columns(
        occupation=pl.when(row == 1).then(pl.lit("astronaut")).when(row != 2).then("occupation"),
        years_employed=pl.when(row % 20 != 3).then("years_employed"),
        income=pl.when(row == 4).then(1e6).when(row == 5).then(0.0).otherwise("income"),
    ).write_csv(stored.FIXTURES / "applicants.csv")


def recipes(upstream):
    """Give each bundle's options for ``fit``."""
    rows = evenscore.lending(4000).to_pandas()
    coded = rows.astype({"occupation": "category", "sex": "category"})
    labels, small = rows["default"], {"n_estimators": 12, "max_depth": 3, "learning_rate": 0.3}
    prejudiced = labels | ((rows["sex"] == "female") & (rows.index % 6 == 0))  # So that the model reads sex.
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["occupation"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
    )
    linear = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows[COMPLETE].to_numpy(), labels)
    catboost = CatBoostClassifier(
        12, 0.4, 3, cat_features=["occupation"], verbose=0, thread_count=1, allow_writing_files=False
    )
    default = {"label": "default", "positive": 1, "threshold": 0.15}
    return {
        "lightgbm": default
        | {
            "model": LGBMClassifier(**small, verbose=-1).fit(coded[[*FEATURES, "sex"]], prejudiced),
            "threshold": 0.25,
            "freeze": "sex",
            "igd": "enforce",
        },
        "lightgbm-poisson": {
            "model": LGBMRegressor(**small, objective="poisson", verbose=-1).fit(
                coded[[*COMPLETE, "occupation"]], rows["late_payments"]
            ),
            "label": "late_payments",
            "calibration": "none",
            "igd": "off",
        },
        "xgboost": default
        | {
            "model": XGBClassifier(**small, enable_categorical=True).fit(coded[FEATURES], labels),
            "calibration": "isotonic",
            "threshold": None,
            "approval_rate": 0.6,
            "igd": "enforce",
        },
        "pipeline": default
        | {
            "model": make_pipeline(columns, LogisticRegression()).fit(rows[FEATURES], labels),
            "calibration": "spline",
            "igd": "audit",
        },
        "sklearn-regressor": {
            "model": GradientBoostingRegressor(**small, random_state=0).fit(
                rows[COMPLETE], rows["loan_amount"]
            ),
            "label": "loan_amount",
            "favorable": "high",
            "search": "paper",
            "transform": "local",
            "drivers": 1,
            "igd": "off",
        },
        "catboost": default
        | {
            "model": catboost.fit(rows[FEATURES], labels),
            "calibration": "logistic",
            "calibrate_to": "labels",
            "igd": "audit",
            "detector": DecisionTreeClassifier(max_depth=3, random_state=0),
        },
        "onnx": default
        | {
            "model": to_onnx(linear, np.zeros((1, len(COMPLETE)), np.float32)),
            "drop": [name for name in rows if name not in (*COMPLETE, "sex", "default")],
            "transform": "global",
            "igd": "off",
        },
        "function": default
        | {
            # Its pickle holds no bytecode, so any version of Python can load it.
            "model": methodcaller(
                "eval", "1 / (1 + exp(1.5 + income / 40000 - 2.5 * card_utilization - debt_to_income))"
            ),
            "positive": 0,
            "favorable": "high",
            "threshold": 0.85,
            "igd": "audit",
        },
        "endpoint": default | {"model": evenscore.Endpoint(upstream), "igd": "audit"},
    }


def pack(folder):
    with tarfile.open(stored.FIXTURES / f"{folder.name}.tar.xz", "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            member = tarfile.TarInfo(path.name)  # It has no owner and no time.
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))


def write_bundle(name, options, folder, upstream):
    # A small cut and a high impact target leave IGD some rows to flag.
    rows, target = stored.holdout(), {"bias_cut": 0.2, "igd": options["igd"], "impact_target": 0.97}
    fitted = evenscore.fit(rows, **GROUPS | {"drivers": 3} | target | options)
    fitted.bundle.save(folder / name)
    pack(folder / name)
    bundle = stored.load(folder / name, upstream)
    selections = []
    for each in [*TARGETS, target]:
        chosen = evenscore.select(bundle, rows, **each)
        found = {"id": chosen.bundle.manifest.id, "scored": stored.scored(chosen.bundle)}
        selections.append({"target": each, "target_met": chosen.target_met, **found})
    expected = {
        "id": bundle.manifest.id,
        "scored": stored.scored(bundle),
        "reasons": stored.scored(bundle, stored.applicants().head(6), reasons=2),
        "selections": selections,
    }
    (stored.FIXTURES / f"{name}.json").write_text(json.dumps(expected) + "\n")


def main():
    warnings.simplefilter("ignore", evenscore.EvenscoreWarning)
    stored.FIXTURES.mkdir(exist_ok=True)
    write_rows()
    with stored.model_server() as upstream, tempfile.TemporaryDirectory() as folder:
        for name, options in recipes(upstream).items():
            write_bundle(name, options, Path(folder), upstream)


if __name__ == "__main__":
    main()
