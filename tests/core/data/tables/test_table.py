import numpy as np
import pandas as pd
import polars as pl
import pytest

from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError

CITY = Feature("city", ("a", "b"))


def test_columns_bind_by_name_in_any_order():
    table = as_table({"other": [0], " City": ["b"], "Loan amount": [5]})
    assert table.encode([Feature("loan_amount"), CITY]).values.tolist() == [[5, 1]]


def test_an_absent_column_is_named():
    with pytest.raises(InputError, match=r"no column 'city' for the model.*'town'"):
        as_table({"town": ["a"]}).encode([CITY])


def test_a_space_and_an_underscore_together_are_ambiguous():
    with pytest.raises(InputError, match="ambiguous"):
        as_table({"loan amount": [1], "loan_amount": [2]}).numbers("loan_amount")


def test_exact_case_settles_a_tie():
    table = as_table({"Rate": [1], "rate": [2]})
    assert (table.numbers("Rate"), table.numbers("rate")) == ([1], [2])
    with pytest.raises(InputError, match="ambiguous"):
        table.numbers("RATE")


def test_unseen_categories_keep_their_text_and_missing_words_are_missing():
    rows = as_table({"city": ["c", "a", None, "d", "c", "NA", ""]}).encode([CITY])
    np.testing.assert_array_equal(rows.values[:, 0], [-1, 0, np.nan, -2, -1, np.nan, np.nan])
    assert rows.unseen == ("c", "d")


def test_numbered_categories_bind_from_floats_and_text():
    grade = Feature("grade", ("1", "2"), "number")
    for cells in ([2.0, 1.0], ["2.0", "1"], [2, 1]):
        assert as_table({"grade": cells}).encode([grade]).values[:, 0].tolist() == [1, 0]


def test_spellings_of_a_group_become_the_commonest():
    cells = ["Male", " male", "Male", "MALE.", "NA", "n/a", "", "007", "7"]
    merged = ["Male", "Male", "Male", "Male", "NA", None, None, "007", "7"]
    assert as_table({"sex": cells}).classes("sex").to_list() == merged


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["bad", "BAD"], "is always"),
        ([None, None], "is empty"),
        (["bad", "good", "good", "goof", "bad"], "3 values.*'goof' is in row 4"),
        (["fine", "poor"], "`positive` is 'bad'.*'fine', 'poor'"),
    ],
)
def test_a_label_needs_two_classes_and_the_positive_one(cells, message):
    with pytest.raises(InputError, match=message):
        as_table({"y": cells}).labels("y", "bad")


def test_an_infinite_number_is_refused():
    with pytest.raises(InputError, match="'inf' in row 2"):
        as_table({"a": [1.0, np.inf]}).numbers("a")


def test_pandas_types_decide_what_a_feature_is():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], dtype="Int64"),
            "zip": ["10", "20"],
            "grade": pd.Categorical([10, 2]),
            "owner": [True, False],
            "mixed": ["a", 1],
        },
        index=[7, 3],
    )
    table = as_table(frame)
    features = table.infer_features()
    assert features == (
        Feature("count"),
        Feature("zip", ("10", "20")),
        Feature("grade", ("2", "10"), "number"),
        Feature("owner", ("false", "true"), "boolean"),
        Feature("mixed", ("1", "a")),
    )
    np.testing.assert_array_equal(table.encode(features).values, [[1, 0, 1, 1, 1], [np.nan, 1, 0, 0, 0]])


def test_an_array_binds_by_position():
    table = as_table(np.array([[1.5, "b"], [np.nan, "a"]], dtype=object))
    np.testing.assert_array_equal(table.encode([Feature("income"), CITY]).values, [[1.5, 1], [np.nan, 0]])
    with pytest.raises(InputError, match="2 columns, and the model takes 1"):
        table.encode([CITY])


def test_too_many_categories_point_to_drop():
    with pytest.raises(InputError, match=r"10,001 different values.*`drop`"):
        as_table({"id": [f"c{row}" for row in range(10_001)]}).infer_features()


@pytest.mark.parametrize("data", [np.arange(3), None, {"a": [1], "b": [1, 2]}, "no such file.csv"])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(InputError):
        as_table(data)


def test_a_nested_column_matters_only_when_it_is_read():
    table = as_table(pl.DataFrame({"tags": [["a"]], "age": [30]}))
    assert table.numbers("age") == [30]
    with pytest.raises(InputError, match="'tags' holds values of the type List"):
        table.numbers("tags")


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum([f"c{number}" for number in range(256)])])
def test_a_long_column_of_categories_is_encoded_as_its_texts_are(kind):
    texts = pl.Series("job", ["c255", None, "c1", "c7", "c0"] * 2000)
    feature = Feature("job", ("c0", "c1"))
    plain, coded = (as_table(own.to_frame()).encode([feature]) for own in (texts, texts.cast(kind)))
    np.testing.assert_array_equal(coded.values, plain.values)
    assert coded.unseen == plain.unseen == ("c255", "c7")
