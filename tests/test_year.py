"""A year in production, in seconds: on a real socket and a real broker, with only the calendar faked."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import duckdb
import httpx
import polars as pl
import pytest
from scipy.stats import wasserstein_distance

import evenscore
from evenscore.service.deployment import deployment
from support.decisions import fitted_bundle, moment, with_ids
from support.events import unpacked
from support.processes import cli, eventually
from support.serving import listening, shown

MONTHLY = 1500


def test_a_year_of_serving_challenging_promoting_reporting_and_explaining(broker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = fitted_bundle()
    first.save("live")
    second = evenscore.select("live", evenscore.lending(8000), bias_cut=0.6, igd="off").bundle
    second.save("challenger")
    calendar = SimpleNamespace(**vars(time))
    monkeypatch.setattr(deployment, "time", calendar)
    people = with_ids(evenscore.lending(12 * MONTHLY, seed=9))
    people = people.with_columns(month=pl.int_range(len(people)) // MONTHLY + 1)
    underpaid = (pl.col("sex") == "female") & (pl.col("month") >= 11)
    people = people.with_columns(income=pl.when(underpaid).then(pl.col("income") * 0.4).otherwise("income"))
    topic, answers = broker.topic(3), []

    settings = {"bundle": "live", "challenger": "challenger", "log": "log", "events": str(topic)}
    with (
        listening(None, **settings) as (api, (host, port)),
        httpx.Client(base_url=f"http://{host}:{port}", timeout=60) as client,
        ThreadPoolExecutor(3) as callers,
    ):

        def ask(rows):
            request = {
                "rows": rows.select(first.manifest.schema.names).to_dicts(),
                "ids": rows["id"].to_list(),
            }
            answer = client.post("/v1/score", json=request).raise_for_status().json()
            told = {"score": answer["scores"], "decision": answer["decisions"], "bundle": answer["bundle"]}
            answers.append(rows.with_columns(pl.DataFrame(told)))

        def keep_asking(rows):
            """Ask for one row at a time until the new bundle answers, and then for the rest."""
            for done in range(1, len(rows)):
                ask(rows[done - 1])
                if promotion.done():
                    break
            ask(rows[done:])

        def promote():
            second.save("live")
            return api.deployment.reload()

        for (month,), rows in people.group_by("month", maintain_order=True):
            calendar.time = lambda month=month: moment(month)
            if month != 7:
                list(callers.map(ask, rows.iter_slices(250)))
                continue
            eventually(lambda: shown(client, "challenger_rows_total", outcome="scored") == 6 * MONTHLY)
            assert shown(client, "challenger_decisions_changed_total") > 0
            ask(rows[:100])
            promotion = callers.submit(promote)
            list(callers.map(keep_asking, rows[100:1400].iter_slices(650)))
            assert promotion.result()
            ask(rows[1400:])
        eventually(lambda: shown(client, "log_sent_total") == len(people))
        assert api.deployment.outputs.flush(90)
    told = pl.concat(answers)
    assert sorted(told["id"]) == sorted(people["id"])
    events = [json.loads(record.value) for record in broker.read(topic)]
    rivals = [unpacked(json.dumps(event["challenger"])) for event in events if "challenger" in event]
    assert {event["bundle"] for event in rivals} == {second.manifest.id}

    # Groups come by the quarter. Outcomes come for the approved, and for the last quarter hardly yet.
    late = ["--labels", "outcomes.parquet"]
    for (quarter,), rows in people.group_by((pl.col("month") + 2) // 3):
        rows.select("id", "sex").write_csv(f"q{quarter}.csv")
        late += ["--groups", f"q{quarter}.csv"]
    matured = (pl.col("month") <= 9) | pl.col("id").str.ends_with("0")
    told.filter(pl.col("decision") == 1, matured).select("id", "default").write_parquet("outcomes.parquet")
    shown_text = cli("history", "log", *late, "--report", "year.html").output
    assert "Bias was above its limit in 2 of 12 months" in shown_text
    assert "above its limit in 2025-11 and 2025-12" in (tmp_path / "year.html").read_text()
    periods = json.loads((tmp_path / "year.json").read_text())["periods"]
    assert [one["bundle"] for one in periods] == [first.manifest.id] * 7 + [second.manifest.id] * 6
    assert [one["outcomes"] for one in periods[-5:]] == ["approved only"] * 2 + ["too young"] * 3
    for one in periods:
        rows = told.filter(month=int(one["period"][-2:]), bundle=one["bundle"])
        w1 = wasserstein_distance(*(part["score"] for part in rows.partition_by("sex")))
        assert (one["decisions"], one["groups"][0]["w1"]["value"]) == (len(rows), pytest.approx(w1, abs=1e-4))

    # The topic alone tells the same story.
    assert evenscore.archive(str(topic), "archive") == len(people)
    bundles = [part for folder in (tmp_path / "log" / "_bundles").iterdir() for part in ("--bundle", folder)]
    assert cli("history", "archive", *late, *bundles).stdout == cli("history", "log", *late).stdout

    # An examiner asks why someone was refused in March. That bundle has been replaced since.
    refused = told.filter(month=3, decision=0).sort("id")[0]
    name = refused["id"].item()
    ((maker, day),) = duckdb.execute(
        "select bundle, decision_date::text from 'log/**/*.parquet' where id = ?", [name]
    ).fetchall()
    assert (maker, day) == (first.manifest.id, "2025-03-10")
    lookup = ("log", "--id", name, "--keep", "logged_score", "--reasons", 4, "--out", "why.parquet")
    assert f"The bundle {maker} decided {name!r}" in cli("score", "live", *lookup).output
    cli("score", f"log/_bundles/{maker}", *lookup)
    why = pl.read_parquet("why.parquet")
    assert why["score"].item() == why["logged_score"].item() == refused["score"].item()
    assert why["reason_1"].item() is not None
    assert why.drop("logged_score").equals(evenscore.score(first, refused, reasons=4))
