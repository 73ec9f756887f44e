import gzip
import re
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import TableFile, grids
from evenscore.core.errors import EvenscoreWarning, InputError

CLEAN = """\
income,city,age,sex,good
1250.5,Zürich,31,female,1
0.25,NA,,male,0
31000,007,58,male,1
-4.75,Zürich,22,,0
"""
FEATURES = (Feature("income"), Feature("city", ("007", "NA", "Zürich")), Feature("age"))
VALUES = [[1250.5, 2, 31], [0.25, 1, np.nan], [31000, 0, 58], [-4.75, 2, 22]]


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "thousands commas": CLEAN.replace("31000", '"31,000"'),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("0.25", "\n   \n,,,,\n0.25") + "\n,,,,\n",
    "title": "Loans, first quarter\n\n" + CLEAN,
    "padded title": "Loans,,,,\n,,,,\n" + CLEAN,
    "index column": "".join(
        f"{row - 1 if row else ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())
    ),
    "separator ends each line": each_line(lambda line: line + ","),
    "separator ends the header": CLEAN.replace("good", "good,"),
    "separator ends the rows": each_line(lambda line: line + ",").replace("good,", "good"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "capitals in the header": CLEAN.replace("income", "INCOME").replace("sex", "Sex"),
    "spaces in a group": CLEAN.replace("58,male", "58, male "),
    "yes and no": CLEAN.replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "TRUE and FALSE": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",FALSE\n"),
    "labels as floats": CLEAN.replace(",1\n", ",1.0\n", 1),
    "separate accent": CLEAN.replace("-4.75,Zü", "-4.75,Zu\u0308"),
    "null group": CLEAN.replace("22,,", "22,NULL,"),
} | {
    f"missing as {word}": CLEAN.replace("NA,,", f"NA,{word},")
    for word in ("NA", "#N/A", "null", "NaN", "?", ".")
}


def read(folder, content, name="data.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return TableFile(folder / name, **options).read()


def assert_clean(table):
    inferred = table.infer_features(without=["sex", "good"])
    assert [feature.name.lower() for feature in inferred] == ["income", "city", "age"]
    assert [len(feature.categories or ()) for feature in inferred] == [0, 3, 0]
    np.testing.assert_array_equal(table.encode(inferred).values, VALUES)
    assert table.classes("sex").to_list() == ["female", "male", "male", None]
    assert table.labels("good", 1).tolist() == [1, 0, 1, 0]


def clean_frame():
    return pl.read_csv(CLEAN.encode())


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_reads_as_the_clean_file(tmp_path, form):
    assert_clean(read(tmp_path, FORMS[form]))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", "write_parquet"),
        ("a.jsonl", "write_ndjson"),
        ("a.xlsx", "write_excel"),
        ("A.CSV", "write_csv"),
        ("a.parquet.gzip", "write_parquet"),
        ("part-0000", "write_parquet"),
        ("a.feather", "write_ipc"),
        ("a.json", "write_json"),
    ],
)
def test_every_format_gives_the_same_table(tmp_path, name, write):
    getattr(clean_frame(), write)(tmp_path / name)
    table = TableFile(tmp_path / name).read()
    assert_clean(table)
    assert table.infer_features(without=["sex", "good"]) == FEATURES


def test_a_compressed_file_is_read(tmp_path):
    assert_clean(read(tmp_path, gzip.compress(CLEAN.encode()), "data.csv.gz"))


@pytest.mark.parametrize("name", ["loans/data.csv", "data.json"])
def test_a_zip_of_one_file_is_read(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, CLEAN if name.endswith("csv") else clean_frame().write_json())
        archive.writestr("__MACOSX/._data", "resource fork")
    assert_clean(TableFile(tmp_path / "a.zip").read())
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(InputError, match=r"'other.csv'. Unzip it"):
        TableFile(tmp_path / "a.zip").read()


@pytest.mark.parametrize("version", [114, 118])
def test_a_stata_file_is_read(tmp_path, version):
    clean_frame().to_pandas().to_stata(tmp_path / "a.dta", write_index=False, version=version)
    assert_clean(TableFile(tmp_path / "a.dta").read())


@pytest.mark.parametrize("name", ["clean.sas7bdat", "clean.xpt"])
def test_a_sas_file_is_read(name):
    """ReadStat made the fixtures from the clean file."""
    assert_clean(TableFile(Path(__file__).parent / "fixtures" / name).read())


@pytest.mark.parametrize(
    "note", ["Total amount funded in policy code 1: 460296150", "Source: our own book", "(4 rows)"]
)
@pytest.mark.parametrize("padding", ["", ",,,,"])
def test_a_note_among_or_below_the_rows_is_passed_over_aloud(tmp_path, note, padding):
    line = note + padding + "\n"
    with pytest.warns(EvenscoreWarning, match="is a note and not a person.*1 more"):
        table = read(tmp_path, CLEAN.replace("31000", line + "31000") + "\n" + line)
    assert_clean(table)
    assert table.place(2) == "row 4 (line 5)"


NAMED = "name,income,owner,age\n" + "".join(f"p{row},{row}000,{'YN'[row % 2]},40\n" for row in range(30))


@pytest.mark.parametrize(
    "note", ["(30 rows)", "(30 rows affected)", "30 rows selected.", "30 record(s)", "N=30", "EOF"]
)
def test_a_sql_clients_last_line_is_passed_over_among_names_too(tmp_path, note):
    with pytest.warns(EvenscoreWarning, match="is a note and not a person"):
        assert len(read(tmp_path, f"{NAMED}{note},,,\n")) == 30


@pytest.mark.parametrize(
    "footer",
    ["Count,30,,", "N,30,,", "Grand Count,30,30,30", "Total records:,30,,", ",,Rows,30", "TRAILER,32,,"],
)
@pytest.mark.parametrize("rows", [NAMED, NAMED.replace("\np", "\n")], ids=["names", "numbers"])
def test_a_count_of_the_rows_is_refused(tmp_path, monkeypatch, rows, footer):
    monkeypatch.setattr(grids, "_BLOCK_BYTES", 200)
    with pytest.raises(InputError, match="ends with totals, in row 31"):
        read(tmp_path, f"{rows}{footer}\n")


@pytest.mark.parametrize("footer", ["Max,29000,,40", "StdDev,8803,,0", "N,28,,30"])
def test_a_statistic_under_a_column_of_numbers_is_refused(tmp_path, footer):
    with pytest.raises(InputError, match="ends with totals, in row 31"):
        read(tmp_path, NAMED.replace("\np", "\n") + footer)


@pytest.mark.parametrize("last", ["Max,30,,", "N,52000,,", "Trailer,31,Y,30", "Count Basie,30,,", ",,N,30"])
def test_a_last_person_who_looks_like_a_footer_is_kept(tmp_path, last):
    assert len(read(tmp_path, NAMED + last)) == 31
    assert len(read(tmp_path, "owner,children\nY,2\nN,1\n")) == 2


def test_a_person_of_whom_little_is_known_is_no_note(tmp_path):
    assert len(read(tmp_path, "job,income,age\ncare,1,2\nself employed,,\npilot,,\n")) == 3
    assert len(read(tmp_path, "income,job,age\n1,care,2\nNA,,\nunknown,,\n7,,\n", missing=["unknown"])) == 4


def test_a_repeated_header_matters_only_if_it_is_used_and_the_copies_differ(tmp_path):
    table = read(tmp_path, "a,b,c,a,b\n1,2,3,1,9\n4,5,6,4,5\n")
    assert table.numbers("a").tolist() == [1, 4]
    assert table.numbers("b.1").tolist() == [9, 5]
    with pytest.raises(InputError, match="names 'b' more than once, and those columns differ"):
        table.numbers("b")


@pytest.mark.parametrize("name", ["a.data", "a.xlsx"])
def test_a_file_without_a_header_is_recognised_and_can_be_named(tmp_path, name):
    write = clean_frame().write_excel if name.endswith("xlsx") else clean_frame().write_csv
    write(tmp_path / name, include_header=False)
    with pytest.raises(InputError, match=r"seems to have no header.*`columns`"):
        TableFile(tmp_path / name).read().numbers("income")
    assert_clean(TableFile(tmp_path / name, columns=clean_frame().columns).read())
    with pytest.raises(InputError, match="names 2 columns, and the rows have 5"):
        TableFile(tmp_path / name, columns=["a", "b"]).read()


def test_naming_the_columns_of_a_file_that_has_that_header_changes_nothing(tmp_path):
    assert_clean(read(tmp_path, CLEAN, columns=clean_frame().columns))


def test_a_partitioned_folder_gets_its_key_as_a_column(tmp_path):
    clean_frame().write_parquet(tmp_path / "data", partition_by="good")
    (tmp_path / "data" / "_SUCCESS").touch()
    table = TableFile(tmp_path / "data").read()
    assert table.numbers("income").tolist() == [0.25, -4.75, 1250.5, 31000]
    assert table.numbers("good").tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_option(tmp_path, encoding):
    with pytest.raises(InputError, match="`encoding`"):
        read(tmp_path, CLEAN.encode(encoding))
    assert read(tmp_path, CLEAN.encode(encoding), encoding=encoding).texts("city")[0] == "Zürich"


@pytest.mark.parametrize(("decimal", "expected"), [(".", [1.234, 5.678]), (",", [1234, 5678])])
def test_an_ambiguous_mark_needs_its_option(tmp_path, decimal, expected):
    content = "amount;age\n1.234;30\n5.678;40\n"
    with pytest.raises(InputError, match=r"'1.234' in row 1.*`decimal`"):
        read(tmp_path, content).numbers("amount")
    assert read(tmp_path, content, decimal=decimal).numbers("amount").tolist() == expected


def test_a_decimal_comma_among_points_is_not_dropped(tmp_path):
    with pytest.raises(InputError, match="'1,5' in row 2"):
        read(tmp_path, 'a,b\n0.5,x\n"1,5",y\n').numbers("a")


def test_a_stray_word_is_named_with_its_line_and_can_be_declared_missing(tmp_path):
    content = "Title\n" + CLEAN.replace("31000", "\n  \nunknown")
    table = read(tmp_path, content)
    with pytest.raises(InputError, match=r"'income' has 'unknown' in row 5 \(line 7\).*`missing`"):
        table.encode(table.infer_features())
    assert np.isnan(read(tmp_path, content, missing=["unknown"]).numbers("income")[2])


def test_a_number_can_be_declared_missing_in_parquet(tmp_path):
    clean_frame().write_parquet(tmp_path / "a.parquet")
    ages = TableFile(tmp_path / "a.parquet", missing=["58"]).read().numbers("age")
    np.testing.assert_array_equal(ages, [31, np.nan, np.nan, 22])


def test_numbers_with_units_do_not_become_categories(tmp_path):
    table = read(tmp_path, "a,b\n" + "".join(f"{row} kg,1\n" for row in range(30)))
    with pytest.raises(InputError, match="needs a number"):
        table.encode(table.infer_features())


def test_numbers_can_be_declared_categories(tmp_path):
    table = read(tmp_path, "children,b\n1,x\n2,x\n3+,x\n", categorical=["Children"])
    assert table.infer_feature("children").categories == ("1", "2", "3+")


def test_skip_rows_settles_which_row_is_the_header(tmp_path):
    assert_clean(read(tmp_path, "by,the,risk,team,2024\n" + CLEAN, skip_rows=1))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "a,b\n", "is empty"),
        ("a.csv", "a,b\n,\n\n", "is empty"),
        ("a.csv", CLEAN + "12,Bern\n", "Line 6 .* has 2 fields, and the header has 5"),
        ("a.csv", CLEAN.replace("NA", "Bern, BE"), "Line 3 .* has 6 fields"),
        ("a.csv", CLEAN.replace("female,1", 'female,"1'), "quote that opens in row 1"),
        ("a.csv", CLEAN + "Total,,,,2\n", "ends with totals, in row 5"),
        ("a.csv", CLEAN + "Total of 4 loans,,111,,2\nAverage,,37,,0.5\n", "ends with totals, in row 5"),
        ("a.csv", CLEAN + "12\n", "Line 6 .* has 1 fields"),
        ("a.zip", CLEAN, "cannot be read"),
        ("a.dta", CLEAN, "cannot be read"),
        ("a.sas7bdat", CLEAN, "cannot be read"),
        ("a.xpt", CLEAN, "cannot be read"),
        ("a.feather", CLEAN, "cannot be read"),
        ("a.sav", CLEAN, "in the .sav format.*CSV or Parquet"),
        ("a.json", '{"a": {"0": 1}, "b": {"0": 2}}', "orient='records'"),
        ("a.csv", (",".join(map(str, range(5001))) + "\n") * 2, "5,001 columns, and the limit is 5,000"),
        ("a.csv.gz", CLEAN, "cannot be read"),
        ("a.parquet", CLEAN, "cannot be read"),
        ("a.xlsx", CLEAN, "cannot be read"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "Line 2 .* is not a JSON object"),
        ("a.json", '[{"a": 1}, 2]', "is not an array of JSON objects"),
        ("a.jsonl", '{"a": 1, "a": 2}\n', "a key is repeated"),
    ],
    ids=lambda value: re.sub(r"\W+", " ", value[:30]),
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_a_json_key_may_first_appear_on_the_last_line(tmp_path):
    table = read(tmp_path, '{"a": 1}\n\n{"a": NaN, "b": "007"}\n', "a.jsonl")
    assert table.texts("b").to_list() == [None, "007"]
    np.testing.assert_array_equal(table.numbers("a"), [1, np.nan])


def test_a_workbook_keeps_every_digit_and_names_its_sheets(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        for name, value in {"2023": 1e-12, "2024": 0.123456789012345}.items():
            sheet = book.add_worksheet(name)
            sheet.write("A1", "Loans")
            sheet.write_row("B3", ["rate", "failed"])
            sheet.write("B4", value)
            sheet.write_formula("C4", "=1/0", None, "#DIV/0!")
    with pytest.raises(InputError, match=r"'2023', '2024'.*`sheet`"):
        TableFile(tmp_path / "a.xlsx").read()
    assert TableFile(tmp_path / "a.xlsx", sheet="2023").read().numbers("rate") == [1e-12]
    table = TableFile(tmp_path / "a.xlsx", sheet="2024").read()
    assert table.numbers("rate") == [0.123456789012345]
    with pytest.raises(InputError, match=r"row 1 \(line 4\)"):
        table.numbers("failed")


def test_a_file_of_many_chunks_keeps_its_text_and_its_row_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "_BLOCK_BYTES", 2000)
    amounts = np.random.default_rng(0).normal(size=1000)
    codes = [f"{row}.10" for row in range(999)] + ["V70"]
    frame = pl.DataFrame({"amount": amounts, "code": codes, "branch": ["007", "7"] * 500})
    table = read(tmp_path, frame.write_csv())
    assert len(list(TableFile(tmp_path / "data.csv").chunks())) > 10
    np.testing.assert_array_equal(table.numbers("amount"), amounts)
    assert table.texts("code").to_list() == codes
    assert table.infer_feature("branch").categories == ("007", "7")
    with pytest.raises(InputError, match="'V70' in row 1000"):
        table.take(np.array([5, 999])).numbers("code")


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(
        st.tuples(st.floats(-1e300, 1e300), st.text('ab,;"é\n ', min_size=1, max_size=6)),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t"),
)
def test_what_polars_writes_is_read_back(tmp_path_factory, rows, separator):
    frame = pl.DataFrame([(0.5, "a"), *rows], ["number", "text"], orient="row").with_row_index()
    content = frame.select("index", "text", "number").write_csv(
        separator=separator, decimal_comma=separator == ";"
    )
    table = read(tmp_path_factory.getbasetemp(), content)
    assert table.numbers("number").tolist() == frame["number"].to_list()
    assert table.texts("text").to_list() == [text.strip() or None for text in frame["text"]]


@pytest.mark.parametrize("encoding", ["base64", "undefined", "klingon"])
def test_what_is_no_text_encoding_is_refused(encoding):
    with pytest.raises(InputError, match="`encoding` is"):
        TableFile("rows.csv", encoding=encoding)


def test_a_folder_of_other_files_is_refused_as_such(tmp_path):
    (tmp_path / "rows.csv").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(InputError, match="must hold Parquet files"):
        TableFile(tmp_path).read()
