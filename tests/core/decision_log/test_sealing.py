import itertools
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pandas as pd
import polars as pl
import pytest

import evenscore
from evenscore.core.decision_log.files import merge_days, seal
from evenscore.core.decision_log.journal import Journal
from evenscore.core.decision_log.reading import open_log, read_rows
from support.decisions import MARCH, entry, read_log, with_ids, write_files, writer
from support.processes import eventually

pytestmark = pytest.mark.filterwarnings("ignore:.*has not seen")

PEOPLE = with_ids(evenscore.lending(60, seed=5))
IDS = PEOPLE["id"].to_list()


def merge(log):
    merge_days(log, threading.Event(), {})


def files(log):
    return sorted(log.glob("*/*.parquet"))


def ids(log, bundle, **days):
    return [each for chunk in read_rows(log, bundle.manifest, **days) for each in chunk.frame["id"]]


def test_the_journals_of_many_writers_become_one_file(bundle, tmp_path):
    for part in PEOPLE.iter_slices(15):
        Journal(tmp_path).append([entry(bundle, part)])
    seal(tmp_path, before=time.time() - 60)
    assert not files(tmp_path)
    seal(tmp_path)
    assert (read_log(tmp_path)["id"].to_list(), len(files(tmp_path))) == (IDS, 1)


def test_a_service_merges_finished_days_and_leaves_today(bundle, tmp_path):
    odd = PEOPLE[:3].with_columns(occupation=pl.Series(["diver", None, "poet"]))
    write_files(tmp_path, bundle, [*odd.iter_slices(1), PEOPLE[3:40]])
    write_files(tmp_path, bundle, PEOPLE[40:].iter_slices(10), time.time())
    before, opened = read_log(tmp_path), writer(tmp_path)
    eventually(lambda: len(files(tmp_path)) == 3)
    opened.close()
    assert read_log(tmp_path).equals(before)
    assert pd.read_parquet(tmp_path).id.tolist() == IDS
    assert ids(tmp_path, bundle, until=date(2026, 3, 1)) == IDS[:40]

    write_files(tmp_path, bundle, [with_ids(PEOPLE[:1], "late")])
    merge(tmp_path)
    assert (len(files(tmp_path)), ids(tmp_path, bundle)) == (3, [*IDS[:40], "late0", *IDS[40:]])


def test_a_kill_at_any_step_of_sealing_or_merging_neither_loses_nor_repeats(bundle, tmp_path, monkeypatch):
    write_files(tmp_path / "start", bundle, PEOPLE[:40].iter_slices(20))
    for day, part in enumerate(PEOPLE[40:].iter_slices(10)):
        Journal(tmp_path / "start").append([entry(bundle, part, MARCH + 86_400 * day)])

    def dying(real, steps, last):
        def step(*arguments, **keywords):
            if next(steps) >= last:
                raise KeyboardInterrupt
            return real(*arguments, **keywords)

        return step

    for last in itertools.count():
        log, steps = shutil.copytree(tmp_path / "start", tmp_path / str(last)), itertools.count()
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir", "fsync"):
                patch.setattr(os, name, dying(getattr(os, name), steps, last))
            try:
                seal(log)
                merge(log)
                break
            except KeyboardInterrupt:
                pass
        assert ids(log, bundle) == IDS
        merge(log)
        assert (pd.read_parquet(log).id.tolist(), len(files(log))) == (IDS, 2)
        assert {path.name for path in (log / "_journals").iterdir()} == {"lock", "readers"}
    assert last > 20


def test_nothing_is_merged_under_a_reader(bundle, tmp_path):
    merge(write_files(tmp_path, bundle, [PEOPLE[:20]]))
    with open_log(write_files(tmp_path, bundle, [PEOPLE[20:]])) as opened:
        merge(tmp_path)
        assert sum(len(chunk) for file in opened for chunk in file.chunks()) == 60
    merge(tmp_path)
    assert len(files(tmp_path)) == 1


def test_writers_mergers_and_readers_side_by_side_keep_each_row_once(bundle, tmp_path):
    merge(write_files(tmp_path, bundle, [PEOPLE[:4]]))

    def work(people):
        journal, mine = Journal(tmp_path), set()
        for part in people.iter_slices(2):
            journal.append([entry(bundle, part)])
            mine.update(part["id"])
            found = ids(tmp_path, bundle)
            assert len(set(found)) == len(found)
            assert mine <= set(found)
            merge(tmp_path)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, PEOPLE[4:].iter_slices(14)))
    merge(tmp_path)
    assert sorted(read_log(tmp_path)["id"]) == sorted(IDS)


def test_a_flipped_bit_in_a_sealed_file_is_seen_and_the_other_files_are_merged(bundle, tmp_path, caplog):
    bad = files(write_files(tmp_path, bundle, PEOPLE.iter_slices(20)))[1]
    content = bytearray(bad.read_bytes())
    content[content.index(pl.read_parquet(bad)["score"].to_numpy()[:1].tobytes())] ^= 1
    bad.write_bytes(content)
    merge(tmp_path)
    assert (len(files(tmp_path)), bad.read_bytes()) == (2, content)
    assert f"{bad} is damaged" in caplog.text
    with pytest.raises(evenscore.InputError, match=f"{bad.name} is damaged"):
        ids(tmp_path, bundle)
