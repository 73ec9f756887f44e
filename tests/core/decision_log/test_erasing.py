import json
import shutil
import threading
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pyarrow.parquet
import pytest
from click.testing import CliRunner

import evenscore
from evenscore.cli.root import main
from evenscore.core.decision_log.files import merge_days
from evenscore.core.decision_log.journal import Journal
from support.decisions import MARCH, decided, entry, read_log, with_ids, write_files, writer

pytestmark = pytest.mark.filterwarnings("ignore:.*has not seen")

PEOPLE = with_ids(evenscore.lending(30, seed=5))
ERASED = PEOPLE[:1].with_columns(id=pl.lit("ada-lovelace"), occupation=pl.lit("countess"))


def traces(log):
    """Find the person's id or occupation in any file, or in a dictionary of a Parquet file."""
    contents = {path: path.read_bytes() for path in log.rglob("*") if path.is_file()}
    for path in log.rglob("*.parquet"):
        columns = pyarrow.parquet.ParquetFile(path).read().combine_chunks().to_batches()[0]
        contents[path] = str(
            [columns["id"].to_pylist(), columns["occupation"].dictionary.to_pylist()]
        ).encode()
    return [path for path, content in contents.items() if b"lovelace" in content or b"countess" in content]


def test_a_person_is_erased_from_files_and_a_running_services_journal(bundle, tmp_path):
    write_files(tmp_path, bundle, [ERASED], MARCH - 86_400)
    write_files(tmp_path, bundle, [PEOPLE[:10], pl.concat([PEOPLE[10:15], ERASED])])
    service = writer(tmp_path)
    service.write([decided(bundle, pl.concat([ERASED, PEOPLE[15:20]]), MARCH + 86_400)])
    others = read_log(tmp_path).filter(pl.col("id") != "ada-lovelace")

    said = CliRunner().invoke(main, ["erase", str(tmp_path), "--id", "ada-lovelace", "--id", "nobody"])
    assert said.exit_code == 0
    assert "Erased 3 rows" in said.output
    assert "Kafka topics" in said.output
    assert not traces(tmp_path)
    receipt = json.loads((tmp_path / "_erasures.jsonl").read_text())
    assert receipt == {"format": 1, "date": str(datetime.now(UTC).date()), "rows": 3}

    service.write([decided(bundle, PEOPLE[20:], MARCH + 86_400)])
    service.close()
    assert read_log(tmp_path)[: len(others)].equals(others)
    assert evenscore.score(bundle, tmp_path, keep="id")["id"].equals(PEOPLE["id"])
    assert evenscore.erase(tmp_path, "ada-lovelace") == 0


def test_what_a_killed_merge_left_is_erased_too(bundle, tmp_path):
    log = write_files(tmp_path / "log", bundle, [ERASED, PEOPLE])
    unmerged = shutil.copytree(log, tmp_path / "before")
    merge_days(log, threading.Event(), {})
    shutil.copytree(unmerged, log, dirs_exist_ok=True)
    assert evenscore.erase(log, "ada-lovelace") == 1
    assert not traces(log)
    assert read_log(log)["id"].equals(PEOPLE["id"])


def test_an_id_is_blanked_in_a_damaged_part(bundle, tmp_path):
    journal = Journal(tmp_path)
    journal.append([entry(bundle, ERASED)])
    journal.path.write_bytes(journal.path.read_bytes().replace(b"countess", b"Countess"))
    with pytest.warns(evenscore.EvenscoreWarning, match="blanked in the damaged"):
        evenscore.erase(tmp_path, "ada-lovelace")
    assert not traces(tmp_path)


def test_a_file_that_cannot_be_read_fails_the_erasure_after_the_rest_is_done(bundle, tmp_path):
    write_files(tmp_path, bundle, [PEOPLE, ERASED])
    min(tmp_path.rglob("*.parquet")).write_bytes(b"junk")
    with pytest.raises(evenscore.InputError, match=r"Erased 1 rows, but more may be left.*is damaged"):
        evenscore.erase(tmp_path, "ada-lovelace")


def test_a_released_log_is_erased_from(tmp_path):
    log = shutil.copytree(Path(__file__).with_name("fixtures") / "log-format-1", tmp_path / "log")
    assert evenscore.erase(log, ["a1", "a11"]) == 2
    assert read_log(log)["id"].to_list() == [f"a{number}" for number in (0, *range(2, 11))]


@pytest.mark.parametrize(("given", "fault"), [(" ", "is empty"), ("a1", "is not a decision log")])
def test_an_empty_id_or_another_folder_is_refused(given, fault, tmp_path):
    with pytest.raises(evenscore.InputError, match=fault):
        evenscore.erase(tmp_path, given)
    assert not list(tmp_path.iterdir())
