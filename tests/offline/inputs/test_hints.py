import warnings

import lightgbm
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.hints import warn_about
from evenscore.offline.inputs.synthetic import lending
from evenscore.offline.options import ColumnOptions

DATA = lending(3000)
COLUMNS = Columns.of(ColumnOptions(label="default", positive=1, group="sex", reference="male"), "low")
SHUFFLED = np.random.default_rng(0).permutation(len(DATA))


def hints(frame, *, without=("sex", "default"), scores=None, features=None):
    table = as_table(frame)
    features = features or table.infer_features(without=without)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_about(
            table,
            COLUMNS,
            features=features,
            values=table.encode(features).values,
            labels=table.labels("default", 1),
            scores=scores,
        )
    return [str(warning.message) for warning in caught]


def test_sound_data_gets_no_hint():
    assert hints(DATA) == []


@pytest.mark.parametrize(
    ("name", "column", "hint"),
    [
        ("row", pl.Series(SHUFFLED), "identifier"),
        ("customer_id", pl.Series(SHUFFLED * 977), "identifier"),
        ("contact", pl.Series([f"c{row}" for row in SHUFFLED]), "identifier"),
        ("written_off", pl.col("default") * pl.col("loan_amount"), "leak"),
        ("recovered", pl.when(pl.col("default") == 1).then(pl.col("income")), "leak"),
        ("status", pl.col("default").replace_strict({0: "paid", 1: "lost"}), "leak"),
        ("title", pl.col("sex").replace({"male": "Mr", "female": "Ms"}), "gives away the protected column"),
        ("applicant race", pl.Series(SHUFFLED % 3), "named like a protected attribute"),
        ("region", pl.Series(["North", "north", "South"] * 1000), "differ only in case"),
    ],
)
def test_a_doubtful_feature_gets_one_hint_that_names_it(name, column, hint):
    (found,) = hints(DATA.with_columns(column.alias(name)))
    assert hint in found
    assert repr(name) in found


def test_the_protected_column_among_the_features():
    (found,) = hints(DATA, without=["default"])
    assert "protected column 'sex' is one of the model's features" in found


def test_categories_that_the_model_has_not_seen():
    features = as_table(DATA).infer_features(without=["sex", "default"])
    (found,) = hints(DATA.with_columns(pl.col("occupation").replace("retail", "shop")), features=features)
    assert "'occupation' has a category that the model has not seen" in found


def test_copied_rows():
    (found,) = hints(pl.concat([DATA, DATA[:1000]]))
    assert found.startswith("25% of the rows repeat")


def test_training_rows_are_told_from_holdout_rows():
    def numbers(frame):
        return frame.drop("sex", "default", "occupation").to_numpy()

    model = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(numbers(DATA), DATA["default"].to_numpy())
    )
    holdout = lending(3000, seed=1)
    (found,) = hints(DATA, scores=model.predict(numbers(DATA)))
    assert "training rows" in found
    assert hints(holdout, scores=model.predict(numbers(holdout))) == []


def test_a_backwards_score_is_refused_on_any_scale_and_its_auc_is_exact():
    scores = np.round(DATA["income"].fill_null(0).to_numpy(), -3)
    with pytest.raises(InputError, match=f"AUC is {roc_auc_score(DATA['default'], scores):.2f}.*other class"):
        hints(DATA, scores=scores)


def test_a_score_that_is_mere_noise_is_not_called_backwards():
    assert hints(DATA[:200], scores=np.random.default_rng(0).random(200)) == []


def test_an_empty_feature():
    (found,) = hints(DATA.with_columns(income=pl.lit(None, pl.Float64)))
    assert "'income' is empty" in found
