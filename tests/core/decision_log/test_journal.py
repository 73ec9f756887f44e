import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evenscore
from evenscore.core.decision_log.files import damaged_parts, seal
from evenscore.core.decision_log.journal import Journal
from support.decisions import entry, read_log, with_ids

FIXTURES = Path(__file__).with_name("fixtures")
PEOPLE = with_ids(evenscore.lending(30, seed=5))


def damage(content, count, seed):
    """Flip a bit or cut the end off, and yield the content with the place of the damage."""
    random = np.random.default_rng(seed)
    for number, place in enumerate(random.integers(1, len(content), count).tolist()):
        flipped = bytes([content[place] ^ 1 << int(random.integers(8))])
        yield content[:place] + (flipped + content[place + 1 :] if number % 4 else b""), place


def sealed(log, name, content):
    (log / "_journals").mkdir(parents=True)
    (log / "_journals" / name).write_bytes(content)
    seal(log)
    assert not list(log.rglob("*.journal"))
    return read_log(log)


def test_damage_changes_no_row_costs_one_write_and_is_set_aside(bundle, tmp_path):
    journal, ends = Journal(tmp_path), []
    for part in PEOPLE.iter_slices(5):
        journal.append([entry(bundle, part)])
        ends.append(journal.size)
    content = journal.path.read_bytes()
    whole = sealed(tmp_path / "whole", journal.path.name, content).rows()
    assert len(whole) == 30

    for number, (damaged, place) in enumerate(damage(content, 120, seed=0)):
        rows = sealed(log := tmp_path / str(number), journal.path.name, damaged).rows()
        assert set(rows) <= set(whole)
        assert len(set(rows)) == len(rows)
        assert len(rows) >= (25 if len(damaged) == len(content) else 5 * sum(end <= place for end in ends))
        assert damaged_parts(log) or (damaged[place:] == b"" and content[place:].startswith(b"\xffES2"))


def test_no_damage_to_a_journal_of_format_1_stops_the_sealing_or_the_reading(bundle, tmp_path):
    (path,) = (FIXTURES / "log-format-1").rglob("*.journal")
    kept = [
        len(sealed(tmp_path / str(number), path.name, damaged))
        for number, (damaged, _) in enumerate(damage(path.read_bytes(), 120, seed=1))
    ]
    assert 0 < kept.count(0) < len(kept)
    assert all(damaged_parts(tmp_path / str(number)) for number, rows in enumerate(kept) if not rows)


def test_a_reader_is_told_of_damage(bundle, tmp_path):
    journal = Journal(tmp_path)
    for part in PEOPLE.iter_slices(10):
        journal.append([entry(bundle, part)])
    journal.path.write_bytes(journal.path.read_bytes()[:-1])
    with pytest.warns(evenscore.EvenscoreWarning, match="Decisions may be missing"):
        assert len(evenscore.score(bundle, tmp_path)) == 20


def test_a_writer_goes_on_after_its_journal_is_taken_or_deleted(bundle, tmp_path):
    journal = Journal(tmp_path)
    for part in PEOPLE.iter_slices(10):
        journal.append([entry(bundle, part)])
        seal(tmp_path)
        shutil.rmtree(tmp_path / "_journals")
    assert read_log(tmp_path)["id"].equals(PEOPLE["id"])


@pytest.mark.parametrize("name", ["log-format-1", "journal-format-2"])
def test_every_format_is_sealed_and_read(name, tmp_path):
    log = shutil.copytree(FIXTURES / name, tmp_path / "log")
    again = evenscore.score(next((FIXTURES / "log-format-1" / "_bundles").iterdir()), log, keep="id")
    assert again["id"].to_list() == [f"a{number}" for number in range(12)]
    logged = read_log(log).select(pl.col("score"))
    assert again["score"].to_list() == pytest.approx(logged["score"].to_list(), abs=1e-12)
