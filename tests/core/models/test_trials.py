"""Where the data does not say in which type a model takes a column, the model is tried."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from evenscore.core.errors import EvenscoreWarning, InputError
from support.column_types import own_function, typed_frame
from support.user_models import adapt, scores_of


def written(frame, tmp_path):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_integers_stay_integers_beside_a_row_that_lacks_one():
    frame = typed_frame(["float", "codes"], 50, 0)
    model = adapt(own_function, frame)
    with_gap = frame.assign(codes=frame["codes"].mask(frame.index == 0))
    assert scores_of(model, with_gap)[1:] == pytest.approx(own_function(frame)[1:])


def test_an_integer_that_the_model_takes_literally_is_a_category_or_stays_whole():
    frame = typed_frame(["float", "codes", "counts"], 200, 0)
    model = adapt(own_function, frame)
    assert model.features[1].categories == ("12", "36", "60")
    moved, rounded = (model.margins(np.array([[0.5, 1, count]])) for count in (6.8, 7))
    assert moved == rounded
    with pytest.raises(InputError, match="row 1, the column 'counts' has a fraction"):
        scores_of(model, frame.assign(counts=2.5))


def test_an_integer_that_the_model_takes_as_an_amount_may_become_fractional():
    model = adapt(lambda rows: rows["codes"] * 2, typed_frame(["codes"], 50, 0))
    assert model.margins(np.array([[12.25]])) == [24.5]


def test_codes_with_leading_zeros_reach_a_model_that_reacts_only_to_their_text(tmp_path):
    frame = typed_frame(["float", "digits"], 50, 0)

    def score(rows):
        return rows["float"] + (rows["digits"] == "007")

    with pytest.warns(EvenscoreWarning, match="'digits' is str or int64.*given as str"):
        model = adapt(score, written(frame, tmp_path))
    assert scores_of(model, written(frame, tmp_path)) == pytest.approx(score(frame))


def test_a_doubt_that_neither_pandas_nor_the_model_settles_is_an_error(tmp_path):
    path = written(typed_frame(["digits", "nullable integer"], 50, 0), tmp_path)
    with pytest.raises(InputError, match="whether 'nullable integer' is float64 or Int64"):
        adapt(own_function, path)


def test_dates_in_a_text_file_reach_a_model_that_takes_only_dates(tmp_path):
    frame = typed_frame(["day", "moment"], 50, 0)
    path = written(frame, tmp_path)
    assert scores_of(adapt(own_function, path), path) == pytest.approx(own_function(frame))


def test_parquet_keeps_the_types_that_pandas_noted_in_it(tmp_path):
    frame = typed_frame(["nullable integer", "ordered", "category"], 50, 0)
    frame.to_parquet(path := tmp_path / "rows.parquet")
    assert scores_of(adapt(own_function, path), path) == pytest.approx(own_function(frame))


def test_a_type_that_a_text_file_cannot_keep_is_asked_for(tmp_path):
    with pytest.raises(InputError, match="Try a frame or Parquet"):
        adapt(own_function, written(typed_frame(["ordered"], 50, 0), tmp_path))


def test_a_mix_of_numbers_and_text_that_matters_to_the_model_is_refused():
    frame = pd.DataFrame({"x": np.arange(40.0), "mixed": [1, "1"] * 20})
    with pytest.raises(InputError, match="'mixed' holds values that evenscore cannot hand"):
        adapt(lambda rows: rows["x"] + (rows["mixed"] == 1), frame)


def test_a_model_that_draws_at_random_is_refused():
    random = np.random.default_rng(0)
    with pytest.raises(InputError, match="other scores each time"):
        adapt(lambda rows: random.random(len(rows)), typed_frame(["float", "codes"], 50, 0))


def test_dummies_of_an_integer_column_keep_their_names(tmp_path):
    def dummies(rows):
        columns = ["float", "codes_12", "codes_36"]
        return pd.get_dummies(rows, columns=["codes"]).reindex(columns=columns, fill_value=0)

    frame = typed_frame(["float", "codes"], 200, 0)
    estimator = make_pipeline(FunctionTransformer(dummies), LogisticRegression())
    estimator.fit(frame, (frame["codes"] == 36) ^ (frame["float"] > 1))
    path = written(frame, tmp_path)
    assert scores_of(adapt(estimator, path), path) == pytest.approx(estimator.predict_proba(frame)[:, 1])
