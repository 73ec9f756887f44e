import json
import threading

import numpy as np
import pytest

from evenscore.core.data.schema import Feature, Rows, Schema, join_rows
from evenscore.core.errors import InputError
from evenscore.core.policy.policy import Policy
from evenscore.service.deployment import deployment as deployment_module
from evenscore.service.deployment.deployment import Deployment, recoded
from evenscore.service.options import ServiceSettings
from evenscore.service.protocols.binding import Binder
from support.events import unpacked
from support.processes import eventually
from support.serving import in_process, shown, variant


@pytest.fixture(scope="module")
def rival(bundle, tmp_path_factory):
    """The model's own scores, with another threshold."""
    path = tmp_path_factory.mktemp("rival") / "bundle"
    variant(bundle, policy=Policy(), threshold=0.2).save(path)
    return str(path)


def sabotage(client, score):
    client.app.deployment._challenger.slot.loaded.score = score


def test_a_challenger_is_compared_and_published_apart_and_answers_nobody(
    bundle, rival, rows, expected, tmp_path
):
    ids = [f"row-{row}" for row in range(40)]
    with in_process(bundle, challenger=rival, events=f"file:{tmp_path}/events") as client:
        for part in (slice(0, 25), slice(25, 40)):
            answer = client.post("/v1/score", json={"rows": rows[part], "ids": ids[part]}).json()
            assert answer["scores"] == expected.score[part].tolist()
        eventually(lambda: shown(client, "challenger_rows_total", outcome="scored") == 40)
        lost = (expected.decision & (expected.original_score > 0.2)).sum()
        assert shown(client, "challenger_decisions_changed_total", to="unfavorable") == lost > 0
        difference = np.abs(expected.score - expected.original_score).sum()
        assert shown(client, "challenger_score_difference_total") == pytest.approx(difference)
        assert shown(client, "rows_scored_total") == 40
    events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    nested = [unpacked(json.dumps(event["challenger"])) for event in events if "challenger" in event]
    assert [row_id for event in nested for row_id in event["ids"]] == ids
    assert [s for event in nested for s in event["scores"]] == pytest.approx(expected.original_score.tolist())


def test_a_challenger_that_hangs_or_fails_never_reaches_a_caller(bundle, rival, rows, monkeypatch, caplog):
    monkeypatch.setattr(deployment_module, "MAX_WAITING_ROWS", 80)
    entered, released = threading.Event(), threading.Event()

    def hang_and_fail(batch):
        entered.set()
        released.wait(60)
        raise ValueError(f"private {batch.rows.values[0]}")

    with in_process(bundle, challenger=rival) as client:
        sabotage(client, hang_and_fail)
        statuses = [client.post("/v1/score", json={"rows": rows}).status_code]
        entered.wait(60)
        statuses += [client.post("/v1/score", json={"rows": rows}).status_code for _ in range(5)]
        assert statuses == [200] * 6
        assert shown(client, "challenger_rows_total", outcome="dropped") == 120
        released.set()
        eventually(lambda: shown(client, "challenger_rows_total", outcome="failed") == 120)
        assert shown(client, "challenger_up") == 0
        assert client.get("/readyz").is_success and client.get("/livez").is_success  # noqa: PT018
    assert "private [" not in caplog.text


def test_a_promoted_challenger_publishes_no_row_twice(rival, rows, tmp_path):
    with in_process(None, bundle=rival, challenger=rival, events=f"file:{tmp_path}/events") as client:
        client.post("/v1/score", json={"rows": rows})
    assert "challenger" not in (tmp_path / "events").read_text()


def test_a_challenger_that_reads_a_column_otherwise_is_refused(bundle, tmp_path):
    income, *others = bundle.manifest.schema.features
    schema = Schema((Feature(income.name, missing=("-9",)), *others), "low")
    variant(bundle, schema=schema).save(tmp_path / "rival")
    with pytest.raises(InputError, match="'income' in the same form"):
        Deployment(bundle, ServiceSettings(challenger=str(tmp_path / "rival")))


def test_rows_are_recoded_as_if_they_had_been_sent_to_the_challenger():
    source = (Feature("age"), Feature("job", ("clerk", "nurse", "cook")), Feature("city", ("Rome",)))
    target = (Feature("job", ("pilot", "Cook", "clerk")), Feature("age"))
    requests = [
        [{"age": -1, "job": "pilot", "city": "Oslo"}, {"age": 30, "job": "nurse", "city": None}],
        [{"age": None, "job": "diver", "city": "Rome"}, {"age": -2, "job": "cook", "city": "Bern"}],
        [{"age": 5, "job": None, "city": "Rome"}],
    ]

    def spelt(rows: Rows):
        jobs = [*target[0].categories, *reversed(rows.unseen)]
        return [(None if np.isnan(job) else (job < 0, jobs[int(job)]), str(age)) for job, age in rows.values]

    joined = join_rows([Binder(source).records(request) for request in requests], source)
    sent = Binder(target).records([row for request in requests for row in request])
    assert spelt(recoded(joined, source, target)) == spelt(sent)
