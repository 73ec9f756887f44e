import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import evenscore
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError, UpstreamError, UpstreamTimeoutError
from evenscore.core.models.adapters.remote import RemoteModel
from evenscore.core.models.links import to_score
from evenscore.core.models.registry import adapt_model
from evenscore.core.models.upstream.endpoint import Endpoint
from evenscore.offline.inputs.synthetic import lending
from support.processes import cli, free_port
from support.upstreams import json_server

FRAME = lending(1200).select("income", "occupation", "debt_to_income").to_pandas()
TABLE = as_table(FRAME)
pytestmark = pytest.mark.filterwarnings("ignore:The upstream takes no missing value")
ONE_NUMBER = (Feature("x"),)


def scores_of(model):
    rows = TABLE.encode(model.features)
    return to_score(model.margins(rows.values, rows.unseen), model.link)


def echo(request, _):
    return 200, [row["x"] for row in request["rows"]]


def test_a_key_in_the_url_is_sent_and_reaches_no_file_or_message(tmp_path, caplog):
    caplog.set_level("DEBUG", "urllib3")
    rows = lending(600).select("debt_to_income", "sex", "default")
    columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male", "favorable": "low"}
    flags = [f"--{name}={value}" for name, value in columns.items()]
    rows.write_csv(tmp_path / "rows.csv")
    with json_server(
        lambda body, _: (200, [(row["debt_to_income"] or 0) / 3 for row in body["rows"]])
    ) as url:
        url += "/score?code=MADE-UP-KEY"
        evenscore.fit(rows, model=url, bias_cut=0, igd="off", **columns).bundle.save(
            path := tmp_path / "bundle"
        )
        cli("audit", tmp_path / "rows.csv", "--upstream", url, *flags, "--report", tmp_path / "audit.html")
        with pytest.raises(InputError, match="does not keep the query"):
            Bundle.load(path)
        bundle = Bundle.load(path, upstream=url)
        assert not bundle.model_changed()
    with pytest.raises(UpstreamError) as failure:
        Bundle.load(path, upstream=url).model_changed()
    said = [caplog.text, repr(bundle.model.endpoint), *traceback.format_exception(failure.value)]
    assert b"MADE-UP" not in b"".join([*map(str.encode, said), *map(Path.read_bytes, tmp_path.rglob("*.*"))])


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        (lambda scores: scores, {}),
        (lambda scores: {"model": "v3", "scores": scores}, {}),
        (lambda scores: {"predictions": [[1 - score, score] for score in scores]}, {}),
        (lambda scores: [[score, 1 - score] for score in scores], {"scored_class": 0}),
        (lambda scores: {"predictions": [{"label": 1, "pd": score} for score in scores]}, {"output": "pd"}),
    ],
)
def test_scores_are_found_in_the_usual_shapes_of_answer(shape, settings):
    with json_server(
        lambda request, _: (200, shape([row["debt_to_income"] for row in request["rows"]]))
    ) as url:
        assert scores_of(adapt_model(Endpoint(url, **settings), TABLE)) == pytest.approx(
            FRAME["debt_to_income"]
        )


def test_a_server_that_declares_one_input_gets_a_matrix():
    def answer(request, _):
        if request is None:
            return 200, {"inputs": [{"name": "input__0", "datatype": "FP32", "shape": [-1, 2]}]}
        (tensor,) = request["inputs"]
        assert (tensor["name"], tensor["datatype"]) == ("input__0", "FP32")
        second = np.reshape(tensor["data"], tensor["shape"])[:, 1]
        return 200, {"outputs": [{"name": "output__0", "shape": [len(second), 1], "data": second.tolist()}]}

    with json_server(answer) as url:
        model = adapt_model(f"{url}/v2/models/risk/infer", TABLE, not_features=["occupation"])
        assert scores_of(model) == pytest.approx(FRAME["debt_to_income"])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda rows: (200, [row["income"] > 50_000 for row in rows]), "labels, not scores"),
        (lambda rows: (200, ["good"] * len(rows)), "labels, not scores"),
        (lambda rows: (200, [0.5]), "must score every row"),
        (lambda rows: (200, [None] * len(rows)), "missing or infinite"),
        (lambda rows: (200, [[0.2, 0.3, 0.5]] * len(rows)), "3 classes"),
        (lambda rows: (200, {"a": [], "b": []}), "`Endpoint.output`"),
        (lambda rows: (200, 5), "`Endpoint.protocol`"),
        (lambda rows: (422, {"error": "no field 'records'"}), "status 422.*no field 'records'"),
    ],
)
def test_an_answer_that_is_not_scores_is_refused(answer, message):
    with (
        json_server(lambda request, _: answer(request["rows"])) as url,
        pytest.raises(InputError, match=message),
    ):
        adapt_model(url, TABLE)


def test_calls_are_batched_and_stop_at_the_budget():
    sizes = []

    def answer(request, headers):
        sizes.append(len(request["rows"]))
        return echo(request, headers)

    with json_server(answer) as url:
        model = RemoteModel(Endpoint(url, batch_rows=4), ONE_NUMBER, "identity", budget=3)
        assert model.margins(np.arange(10.0)[:, None]).tolist() == list(range(10))
        with pytest.raises(InputError, match="budget of 3 calls"):
            model.margins(np.zeros((1, 1)))
    assert sizes == [4, 4, 2]


def test_retries_are_bounded_and_carry_the_token(monkeypatch):
    monkeypatch.setenv("EVENSCORE_UPSTREAM_TOKEN", "sesame")
    statuses, tokens = iter([503, 503, 200, 503, 503, 503, 200]), []

    def answer(_, headers):
        tokens.append(headers["Authorization"])
        return next(statuses), [7]

    with json_server(answer) as url:
        model = RemoteModel(Endpoint(url, retries=2), ONE_NUMBER, "identity")
        assert model.margins(np.zeros((1, 1))) == [7]
        with pytest.raises(UpstreamError, match="status 503"):
            model.margins(np.zeros((1, 1)))
    assert tokens == ["Bearer sesame"] * 6


def test_a_slow_server_and_an_absent_one_are_told_apart():
    with json_server(lambda *_: time.sleep(1)) as url, pytest.raises(UpstreamTimeoutError):
        RemoteModel(Endpoint(url, timeout=0.05), ONE_NUMBER, "identity").margins(np.zeros((1, 1)))
    with pytest.raises(UpstreamError, match="cannot be reached"):
        RemoteModel(Endpoint(f"http://127.0.0.1:{free_port()}"), ONE_NUMBER, "identity").margins(
            np.zeros((1, 1))
        )


def test_concurrent_callers_get_their_own_rows():
    with json_server(echo) as url, ThreadPoolExecutor(4) as pool:
        model = RemoteModel(Endpoint(url), ONE_NUMBER, "identity")
        answers = pool.map(lambda value: model.margins(np.array([[value]]))[0], np.arange(40.0))
        assert list(answers) == list(range(40))


def test_canaries_notice_another_model_and_labels(bundle_path):
    local, change = Bundle.load(bundle_path), [lambda scores: scores]

    def answer(request, _):
        rows = as_table(pd.DataFrame(request["rows"])).encode(local.manifest.schema.features)
        return 200, change[0](local.scorer.score(rows).original_score).tolist()

    with json_server(answer) as url:
        sidecar = Bundle.load(bundle_path, upstream=url)
        assert not sidecar.model_changed()
        change[0] = lambda scores: scores * 0.99
        assert sidecar.model_changed()
        change[0] = np.round
        with pytest.raises(UpstreamError, match="labels, not scores"):
            sidecar.model_changed()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "127.0.0.1:5000/invocations"}, "http://"),
        ({"url": "http://me:secret@127.0.0.1:1/"}, "cannot hold credentials"),
        ({"url": "http://127.0.0.1:1/", "timeout": "soon"}, "timeout"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Endpoint.configured({}, **settings)
