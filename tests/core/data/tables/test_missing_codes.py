from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from evenscore.core.data.tables import TableFile
from evenscore.core.data.tables.cells import blank
from evenscore.core.errors import EvenscoreWarning, InputError

FRAME = pl.DataFrame({"income": [-9.0, 2.5, 3.0], "age": [30, -9, 50], "job": ["care", "tech", "Unknown"]})
WRITERS = {"csv": "write_csv", "parquet": "write_parquet", "jsonl": "write_ndjson", "xlsx": "write_excel"}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("code", ["-9", "-9.0", -9, " -9 "])
def test_a_code_means_the_same_in_every_format_and_spelling(tmp_path, suffix, code):
    getattr(FRAME, WRITERS[suffix])(path := tmp_path / f"a.{suffix}")
    table = TableFile(path, missing=[code, "unknown"]).read()
    np.testing.assert_array_equal(table.numbers("income"), [np.nan, 2.5, 3])
    np.testing.assert_array_equal(table.numbers("age"), [30, np.nan, 50])
    assert table.texts("job").to_list() == ["care", "tech", None]


@pytest.mark.parametrize("missing", [["Income=-9"], "income=-9", {"income": -9}, {"income": ["-9", "-8"]}])
def test_a_code_can_be_for_one_column(tmp_path, missing):
    FRAME.write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True)
    table = TableFile(tmp_path / "a.csv", missing=missing).read()
    np.testing.assert_array_equal(table.numbers("income"), [np.nan, 2.5, 3])
    assert table.numbers("age").tolist() == [30, -9, 50]
    assert list(table.missing) == ["income"]


def test_a_code_for_a_column_that_is_not_there_is_not_lost_in_silence(tmp_path):
    FRAME.write_csv(tmp_path / "a.csv")
    with pytest.warns(EvenscoreWarning, match="no column 'salary'"):
        TableFile(tmp_path / "a.csv", missing=["salary=-9"]).read()
    with pytest.raises(InputError, match="names 'salary'"):
        TableFile(tmp_path / "a.csv", missing={"salary": -9}).read()


@pytest.mark.parametrize(
    ("column", "code"),
    [
        (pl.Series([-999.9, 1], dtype=pl.Float32), "-999.9"),
        (pl.Series([Decimal("-9.00"), Decimal("1.00")]), "-9"),
        (pl.Series([date(1900, 1, 1), date(2020, 1, 1)]), "1900-01-01"),
        (pl.Series(["99", "1"], dtype=pl.Categorical), "99.0"),
        (pl.Series(["0", "no"]), "0"),
    ],
)
def test_a_column_of_any_type_loses_the_code_and_keeps_its_type(column, code):
    blanked = blank(column, [code])
    assert blanked.to_list() == [None, column[1]]
    assert blanked.dtype == column.dtype
