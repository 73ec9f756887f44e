import errno
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import duckdb
import httpx
import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from prometheus_client import CollectorRegistry
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import evenscore
from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Schema
from evenscore.core.data.tables import as_table
from evenscore.core.decision_log import sealing
from evenscore.core.decision_log.journal import Journal
from evenscore.core.models.registry import adapt_model
from evenscore.offline.inputs.synthetic import lending
from evenscore.service.deployment.outputs.table import Outputs
from evenscore.service.options import ServiceSettings
from support.decisions import MARCH, decided, read_log, with_ids, write_log, writer
from support.igd import flagging_bundle
from support.lending import applications
from support.processes import eventually, free_port
from support.serving import metric, served, variant

pytestmark = pytest.mark.filterwarnings("ignore:.*has not seen")

PEOPLE = with_ids(lending(60, seed=5))


@pytest.fixture(scope="module")
def bundle():
    return flagging_bundle()


def test_pandas_and_duckdb_read_the_log_and_scoring_it_gives_the_same_bits(bundle, tmp_path):
    odd = [
        PEOPLE[at : at + 1].with_columns(occupation=pl.lit(job, pl.String))
        for at, job in enumerate(["diver", None, "poet"])
    ]
    parts = [*odd, PEOPLE[3:]]
    write_log(tmp_path, *(decided(bundle, part, MARCH - 2 + at) for at, part in enumerate(parts)))
    sent = pl.concat(parts)

    frame = pd.read_parquet(tmp_path)
    assert frame.decision_date.astype(str).tolist() == ["2026-02-28"] * 2 + ["2026-03-01"] * 58
    assert frame.time[2] == pd.Timestamp("2026-03-01", tz="UTC")
    assert "sex" not in frame
    query = f"select id, occupation, income from '{tmp_path}/**/*.parquet' order by time, id"
    assert sorted(duckdb.sql(query).fetchall()) == sorted(sent.select("id", "occupation", "income").rows())

    again = evenscore.score(tmp_path / "_bundles" / bundle.manifest.id, tmp_path, keep="id")
    assert again.drop("flagged").equals(read_log(tmp_path).select(again.drop("flagged").columns))
    assert again.equals(evenscore.score(bundle, sent.drop("sex"), keep="id"))
    assert evenscore.score(bundle, tmp_path, keep="id", id="a7").equals(again[7])
    with pytest.raises(evenscore.InputError, match="no decision with the id 'nobody'"):
        evenscore.score(bundle, tmp_path, id="nobody")


def test_a_typed_models_features_are_kept_as_it_got_them(tmp_path):
    frame = pd.DataFrame(
        {
            "count": [1, 2, 3, 4] * 50,
            "owner": [True, False, False, True, True] * 40,
            "job": ["NA", " clerk", "clerk", "", "007"] * 40,
            "grade": pd.Categorical([10, 20] * 100),
            "rate": np.linspace(0, 1, 200, dtype=np.float32),
        }
    )
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job", "grade"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(frame, np.arange(200) % 3 == 0)
    adapted = adapt_model(model, as_table(frame))
    stored, digest = describe_model(adapted)
    typed = Bundle(Manifest(schema=Schema(adapted.features, "low"), model=stored, model_hash=digest), adapted)
    sent = frame.assign(job=[*frame.job[:-2], "Clerk ", "null"])

    logged = read_log(write_log(tmp_path, decided(typed, sent)))
    assert logged["job"].to_list() == sent.job.tolist()
    assert evenscore.score(typed, tmp_path)["score"].equals(logged["score"])
    assert logged["original_score"].to_list() == pytest.approx(model.predict_proba(sent)[:, 1], abs=1e-12)


def test_a_protected_attribute_is_kept_only_on_request_even_as_a_feature(bundle, tmp_path):
    logged = read_log(write_log(tmp_path / "a", decided(bundle, PEOPLE), groups=True))
    assert logged["sex"].equals(PEOPLE["sex"])
    assert evenscore.score(bundle, tmp_path / "a")["flagged"].equals(logged["flagged"])  # It needs the group.

    reading = variant(bundle, attributes=(Attribute("occupation", ("x", "y"), "x"),), detector=None)
    opened = writer(tmp_path / "b")
    opened.write([decided(reading, PEOPLE.with_columns(occupation=pl.lit("secret")))])
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "b").rglob("*.journal"))
    opened.close()
    assert not {"occupation", "sex"} & set(read_log(tmp_path / "b").columns)
    with pytest.raises(evenscore.InputError, match="logged only with `--log-groups`"):
        evenscore.score(reading, tmp_path / "b")


def test_a_feature_keeps_a_name_that_the_log_also_uses(bundle, tmp_path):
    first, *others = bundle.manifest.schema.features
    renamed = variant(bundle, schema=Schema((msgspec.structs.replace(first, name="Score"), *others), "low"))
    people = PEOPLE.rename({first.name: "Score"})
    logged = read_log(write_log(tmp_path, decided(renamed, people), decided(bundle, PEOPLE[:5])))[:60]
    with pytest.warns(evenscore.EvenscoreWarning, match="5 decisions are left out"):
        assert evenscore.score(renamed, tmp_path)["score"].to_list() == logged["evenscore_score"].to_list()
    assert logged["Score"].to_list() == people["Score"].to_list()


def test_shadow_mode_logs_the_callers_decision_and_a_challenger_nothing(bundle, tmp_path):
    outputs = Outputs(ServiceSettings(log=str(tmp_path)), CollectorRegistry())
    for mode in ("shadow", "challenger"):
        outputs.put(decided(bundle, PEOPLE, mode=mode))
    outputs.close(60)
    logged = read_log(tmp_path)
    assert logged["mode"].to_list() == ["shadow"] * 60
    assert logged["decision"].to_list() == (logged["original_score"] <= 0.1).to_list()


def test_the_logs_copy_of_a_bundle_has_its_model_though_a_server_stood_in_for_it(bundle, tmp_path):
    bundle.save(tmp_path / "bundle")
    standing_in = Bundle.load(tmp_path / "bundle", upstream=f"http://127.0.0.1:{free_port()}/score")
    log = write_log(tmp_path / "log", replace(decided(bundle, PEOPLE), bundle=standing_in))
    again = evenscore.score(log / "_bundles" / bundle.manifest.id, log)
    assert again["score"].equals(read_log(log)["score"])


def test_the_journals_of_many_writers_become_one_file(bundle, tmp_path):
    writers, one = [writer(tmp_path) for _ in range(4)], decided(bundle, PEOPLE[0])
    for opened in writers:
        opened._stopped.set()
        for _ in range(60):
            opened.write([one])
    sealing.seal(tmp_path)
    assert read_log(tmp_path).is_empty()  # They are still being written.
    for opened in writers:
        opened._end_journal()
    sealing.seal(tmp_path)
    assert (len(read_log(tmp_path)), len(list(tmp_path.glob("*/*.parquet")))) == (240, 1)


def test_a_seal_that_is_cut_short_is_finished_without_repeats(bundle, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            shutil, "rmtree", lambda path, **_: Path(path).rmdir() if "journal" in str(path) else None
        )
        write_log(tmp_path, decided(bundle, PEOPLE))
    assert list(tmp_path.rglob("*.journal"))
    sealing.seal(tmp_path)
    assert len(read_log(tmp_path)) == 60
    assert not list(tmp_path.rglob("*.journal"))


def test_a_kill_while_sealed_journals_are_deleted_repeats_no_row(bundle, tmp_path, monkeypatch):
    for day, people in enumerate([PEOPLE[:30], PEOPLE[30:]]):
        opened = writer(tmp_path)
        opened._stopped.set()
        opened.write([decided(bundle, people, MARCH + 86_400 * day)])
        opened._end_journal()

    def delete_one(folder):
        min(folder.glob("*.journal")).unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", delete_one)
        with pytest.raises(KeyboardInterrupt):
            sealing.seal(tmp_path)
    sealing.seal(tmp_path)
    assert read_log(tmp_path)["id"].to_list() == PEOPLE["id"].to_list()
    assert not list(tmp_path.rglob("*.journal"))


def test_a_journal_that_fails_as_it_closes_repeats_no_row(bundle, tmp_path, monkeypatch):
    close = Journal.close

    def fail(journal):
        close(journal)
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(Journal, "close", fail)
    monkeypatch.setattr("evenscore.service.deployment.outputs.log_writer.JOURNAL_BYTES", 1)
    registry = CollectorRegistry()
    opened = writer(tmp_path, registry=registry)
    for part in (PEOPLE[:30], PEOPLE[30:]):
        opened.write([decided(bundle, part)])
    opened.close()
    assert read_log(tmp_path)["id"].equals(PEOPLE["id"])
    assert registry.get_sample_value("evenscore_log_errors_total") == 2


def test_a_challengers_rows_are_not_counted_as_lost_decisions(bundle, tmp_path):
    registry = CollectorRegistry()
    outputs = Outputs(ServiceSettings(log=str(tmp_path)), registry)
    outputs.close(30)
    for mode in ("live", "challenger"):
        outputs.put(decided(bundle, PEOPLE, mode=mode))
    assert registry.get_sample_value("evenscore_log_dropped_total", {"reason": "shutdown"}) == 60


@pytest.mark.parametrize(("tail", "damaged"), [(b"\x40\0\0\0half", 0), (b"\4\0\0\0junk", 1)])
def test_the_rows_before_a_torn_or_damaged_frame_are_kept(bundle, tmp_path, tail, damaged):
    opened = writer(tmp_path)
    opened._stopped.set()
    opened.write([decided(bundle, PEOPLE)])
    with next(tmp_path.rglob("*.journal")).open("ab") as file:
        file.write(tail)
    opened.close()
    assert (len(read_log(tmp_path)), len(list(tmp_path.rglob("*.damaged")))) == (60, damaged)


def test_a_full_disk_is_shown_and_half_a_write_is_taken_back(bundle, tmp_path, monkeypatch):
    registry, write = CollectorRegistry(), os.pwrite
    opened = writer(tmp_path, registry=registry)

    def fill_up(descriptor, content, offset):
        write(descriptor, content[:100], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    opened.write([decided(bundle, PEOPLE[:10])])
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", fill_up)
        with pytest.raises(OSError, match="No space"):
            opened.write([decided(bundle, PEOPLE[10:])])
    assert registry.get_sample_value("evenscore_log_disk_full") == 1
    assert registry.get_sample_value("evenscore_log_errors_total") == 1
    opened.write([decided(bundle, PEOPLE[10:])])
    opened.close()
    assert registry.get_sample_value("evenscore_log_disk_full") == 0
    assert read_log(tmp_path)["id"].equals(PEOPLE["id"])


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_is_stopped_or_killed_keeps_its_decisions(bundle, tmp_path, ending):
    bundle.save(tmp_path / "bundle")
    request = {"rows": applications(20), "ids": [str(number) for number in range(20)]}
    with served(tmp_path / "bundle", "--log", tmp_path / "log", start_new_session=True) as server:
        scores = httpx.post(f"{server.url}/v1/score", json=request).json()["scores"]
        if ending == signal.SIGKILL:
            eventually(lambda: metric(httpx.get(f"{server.url}/metrics").text, "evenscore_log_sent_total"))
            os.killpg(server.process.pid, ending)
        else:
            server.process.terminate()
        server.process.wait(60)
    if ending == signal.SIGTERM:
        assert pd.read_parquet(tmp_path / "log").score.tolist() == scores
    assert evenscore.score(bundle, tmp_path / "log")["score"].to_list() == scores


def test_format_1_is_read_from_its_files_and_its_journal(tmp_path):
    log = shutil.copytree(Path(__file__).with_name("fixtures") / "log-format-1", tmp_path / "log")
    again = evenscore.score(next((log / "_bundles").iterdir()), log, keep="id")
    assert again["id"].to_list() == [f"a{number}" for number in range(12)]
    assert again["score"].to_list() == pytest.approx(read_log(log)["score"].to_list(), abs=1e-12)
