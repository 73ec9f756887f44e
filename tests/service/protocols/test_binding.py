import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.models.registry import adapt_model
from evenscore.service.protocols.binding import Binder
from evenscore.service.protocols.wire_format import MAX_NESTING, parse_json

BINDER = Binder([Feature("loan_amount"), Feature("city", ("a", "b", "NA"))])


def bound(amount=1, city="a"):
    return BINDER.records([{"loan_amount": amount, "city": city}]).values[0]


def test_one_row_scores_as_it_did_in_the_pandas_training_frame():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"city": pd.Categorical(random.choice(["a", "b", "c"], 600), ["c", "a", "b"])})
    frame["loan amount"] = random.normal(size=600)
    labels = (frame["city"] == "b") + frame["loan amount"] > 0.5
    estimator = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(frame, labels)
    model = adapt_model(estimator, as_table(frame))
    row = frame[frame["city"] == "b"].iloc[:1]

    rows = Binder(model.features).records(row.to_dict("records"))

    assert model.margins(rows.values) == pytest.approx(estimator.predict(row, raw_score=True), abs=1e-9)


@pytest.mark.parametrize("key", ["loan amount", " Loan_Amount ", "LOAN\N{NO-BREAK SPACE}AMOUNT"])
def test_keys_bind_in_any_order_case_and_spacing(key):
    assert BINDER.records([{"note": [1], "City": "b", key: 7}]).values.tolist() == [[7, 1]]


def test_each_row_may_have_its_own_layout():
    rows = BINDER.records([{"loan_amount": 1, "city": "a"}, {"CITY": "b", "loan amount": 2}])
    assert rows.values.tolist() == [[1, 0], [2, 1]]


def test_a_name_given_with_a_space_and_with_an_underscore_is_ambiguous():
    with pytest.raises(InputError, match=r"Row 0: 'loan_amount' is ambiguous"):
        BINDER.records([{"loan amount": 1, "loan_amount": 2, "city": "a"}])


def test_an_absent_column_is_named_with_its_row():
    with pytest.raises(InputError, match="Row 1 has no column 'city'"):
        BINDER.records([{"loan_amount": 1, "city": "a"}, {"loan_amount": 1}])


def test_one_key_never_fills_two_features_that_differ_only_in_case():
    binder = Binder([Feature("age"), Feature("Age")])
    assert binder.records([{"Age": 2, "age": 1}]).values.tolist() == [[1, 2]]
    with pytest.raises(InputError, match="no column 'Age'"):
        binder.records([{"age": 1}])


@pytest.mark.parametrize(
    ("sent", "number"), [("12.5", 12.5), (" 1e3 ", 1000), (True, 1), ("false", 0), (3, 3)]
)
def test_numbers_may_come_as_text_or_truth_values(sent, number):
    assert bound(amount=sent)[0] == number


@pytest.mark.parametrize("sent", [None, float("nan"), "", " ", "null", "NaN", "N/A"])
def test_missing_values_have_many_spellings(sent):
    assert np.isnan(bound(amount=sent, city=sent)).all()


def test_a_category_that_is_spelled_like_a_missing_value_is_that_category():
    assert bound(city="NA")[1] == 2


@pytest.mark.parametrize("sent", [2, 2.0, "2", " 2.0"])
def test_numeric_categories_match_by_value(sent):
    binder = Binder([Feature("grade", ("1", "2"), "number")])
    assert binder.records([{"grade": sent}]).values.tolist() == [[1]]


def test_unseen_categories_keep_their_text():
    rows = BINDER.table(None, [[1, "x"], [1, " b "], [1, "y"], [1, "x "]])
    assert (rows.values[:, 1].tolist(), rows.unseen) == ([-1, 1, -2, -1], ("x", "y"))


@pytest.mark.parametrize("sent", ["1,234", "secret", "inf", float("inf"), 10**400, [1], {}])
def test_a_bad_number_is_refused_by_row_and_column_without_its_value(sent):
    with pytest.raises(InputError, match="Row 1, column 'loan_amount'") as refusal:
        BINDER.table(["city", "loan_amount"], [["a", 1], ["a", sent]])
    assert "secret" not in str(refusal.value)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.floats(allow_infinity=False) | st.none(), st.sampled_from(["a", "b", "z", None])),
        min_size=1,
    )
)
def test_json_binds_exactly_as_a_table_does(pairs):
    records = [{"loan_amount": amount, "city": city} for amount, city in pairs]
    table = as_table(pd.DataFrame(records).astype({"loan_amount": float, "city": "string"}))
    rows = BINDER.records(parse_json(json.dumps(records).encode()))
    np.testing.assert_array_equal(rows.values, table.encode(BINDER.features).values)


def test_nesting_is_allowed_up_to_the_limit():
    assert parse_json(b"[" * MAX_NESTING + b"]" * MAX_NESTING)
    for depth in (MAX_NESTING + 1, 100_000):
        with pytest.raises(InputError, match="nested more than 16"):
            parse_json(b"[" * depth + b"]" * depth)
