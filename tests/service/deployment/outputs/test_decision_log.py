import errno
import os
import shutil
import signal
from dataclasses import replace
from io import FileIO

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


def block(log):
    shutil.rmtree(log)
    log.touch()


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
    assert frame[["flagged", "decision_before"]].isna().all(axis=None)  # Only women would be flagged.
    query = f"select id, occupation, income from '{tmp_path}/**/*.parquet' order by time, id"
    assert sorted(duckdb.sql(query).fetchall()) == sorted(sent.select("id", "occupation", "income").rows())

    again = evenscore.score(tmp_path / "_bundles" / bundle.manifest.id, tmp_path, keep="id")
    kept = ["id", "score", "original_score", "decision"]
    assert again[kept].equals(read_log(tmp_path)[kept])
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
    bundle = variant(bundle, original_threshold=0.15)
    for mode in ("shadow", "challenger"):
        outputs.put(decided(bundle, PEOPLE, mode=mode))
    outputs.close(60)
    logged = read_log(tmp_path)
    assert logged["mode"].to_list() == ["shadow"] * 60
    assert logged["decision"].to_list() == (logged["original_score"] <= 0.15).to_list()


def test_the_logs_copy_of_a_bundle_has_its_model_though_a_server_stood_in_for_it(bundle, tmp_path):
    bundle.save(tmp_path / "bundle")
    standing_in = Bundle.load(tmp_path / "bundle", upstream=f"http://127.0.0.1:{free_port()}/score")
    log = write_log(tmp_path / "log", replace(decided(bundle, PEOPLE), bundle=standing_in))
    again = evenscore.score(log / "_bundles" / bundle.manifest.id, log)
    assert again["score"].equals(read_log(log)["score"])


def test_a_full_queue_refuses_decisions_until_the_log_can_be_written_again(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("evenscore.service.deployment.outputs.output.MAX_PENDING_BYTES", 1000)
    outputs = Outputs(ServiceSettings(log=str(tmp_path / "log")), CollectorRegistry())
    assert outputs.fault is None
    block(tmp_path / "log")
    for part in (PEOPLE[:30], PEOPLE[30:]):  # Both were admitted before the queue filled.
        outputs.put(decided(bundle, part))
    assert "no decisions are made" in outputs.fault
    (tmp_path / "log").unlink()
    assert outputs.flush(60)
    assert outputs.fault is None
    outputs.close(60)
    assert (outputs.unwritten, read_log(tmp_path / "log")["id"].to_list()) == (0, PEOPLE["id"].to_list())


def test_dropping_is_a_choice_and_what_is_unwritten_at_the_end_is_told(bundle, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("evenscore.service.deployment.outputs.output.MAX_PENDING_BYTES", 1000)
    registry = CollectorRegistry()
    outputs = Outputs(ServiceSettings(log=str(tmp_path / "log"), log_overflow="drop"), registry)
    block(tmp_path / "log")
    for part in (PEOPLE[:25], PEOPLE[25:]):
        outputs.put(decided(bundle, part))
    assert outputs.fault is None
    outputs.close(0.1)
    assert registry.get_sample_value("evenscore_log_dropped_total", {"reason": "overflow"}) == 35
    assert outputs.unwritten == 25
    assert "25 rows had not reached --log" in caplog.text


def test_no_kind_of_error_lets_a_stream_commit_decisions_that_are_not_logged(bundle, tmp_path, monkeypatch):
    outputs = Outputs(ServiceSettings(log=str(tmp_path)), CollectorRegistry(), lossless=True)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", lambda *_: 1 / 0)
        outputs.put(decided(bundle, PEOPLE))
        assert not outputs.flush(0.3)
    assert outputs.flush(60)
    outputs.close(60)
    assert read_log(tmp_path)["id"].equals(PEOPLE["id"])


def test_other_accounts_can_read_nothing_of_a_log_or_a_file_of_events(bundle, tmp_path):
    settings = ServiceSettings(log=f"{tmp_path}/log", events=f"file:{tmp_path}/events/scores.jsonl")
    outputs = Outputs(settings, CollectorRegistry())
    outputs.put(decided(bundle, PEOPLE))
    outputs.close(60)
    evenscore.erase(tmp_path / "log", "a1")
    evenscore.archive(settings.events, tmp_path / "archive")
    assert len(list(tmp_path.rglob("*.parquet"))) == 2
    assert not [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o007]


def test_two_stored_bundles_with_one_id_each_withhold_their_own_attribute(bundle, tmp_path):
    first = variant(bundle, stored_id="0" * 12, detector=None)
    second = variant(first, attributes=(Attribute("occupation", ("x", "y"), "x"),))
    logged = read_log(write_log(tmp_path, decided(first, PEOPLE[:5]), decided(second, PEOPLE[5:])))
    assert logged.drop_nulls("occupation")["id"].equals(PEOPLE[:5]["id"])


def test_a_challengers_rows_are_not_counted_as_lost_decisions(bundle, tmp_path):
    registry = CollectorRegistry()
    outputs = Outputs(ServiceSettings(log=str(tmp_path)), registry)
    outputs.close(30)
    for mode in ("live", "challenger"):
        outputs.put(decided(bundle, PEOPLE, mode=mode))
    assert registry.get_sample_value("evenscore_log_dropped_total", {"reason": "shutdown"}) == 60


def test_a_full_disk_is_shown_and_half_a_write_is_taken_back(bundle, tmp_path, monkeypatch):
    registry = CollectorRegistry()
    opened = writer(tmp_path, registry=registry)

    class FullFile(FileIO):
        def write(self, content):
            super().write(content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")

    opened.write([decided(bundle, PEOPLE[:10])])
    with monkeypatch.context() as patch:
        patch.setattr("evenscore.core.decision_log.journal.FileIO", FullFile)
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
