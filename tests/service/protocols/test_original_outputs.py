"""A client of the original model changes only the address."""

import json
import subprocess

import numpy as np
import pytest
from lightgbm import LGBMClassifier

import evenscore
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.models.links import to_score
from evenscore.core.policy.policy import Policy
from evenscore.offline.inputs.synthetic import lending
from evenscore.service.protocols.binding import Binder
from support import upstreams, user_models
from support.lending import applications
from support.serving import in_process, listening, variant
from support.upstreams import json_server

pytestmark = pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")

HOLDOUT = lending(700).select("income", "occupation", "debt_to_income", "sex", "default").drop_nulls()
FRAME = HOLDOUT.drop("sex", "default").head(200).to_pandas()
NUMBERS = FRAME[["income", "debt_to_income"]]
INFER = "/v2/models/risk/infer"


def fitted(model, rows=HOLDOUT, positive=1, **options):
    columns = {"label": "default", "positive": positive, "group": "sex", "reference": "male"}
    favorable = "high" if positive == 0 else "low"
    return evenscore.fit(
        rows, model=model, favorable=favorable, bias_cut=0.3, igd="off", **columns, **options
    ).bundle


def risk(rows):
    return 1 / (1 + np.exp(2e-5 * np.array(rows)[:, 0] - 3 * np.array(rows)[:, 1]))


def predictions(client, **more):
    request = {"dataframe_split": NUMBERS.to_dict("split", index=False), **more}
    return client.post("/invocations", json=request).json()["predictions"]


LAYOUTS = {
    "one number": lambda p: p.tolist(),
    "one column": lambda p: p[:, None].tolist(),
    "both classes": lambda p: np.c_[1 - p, p].tolist(),
    "records": lambda p: [{"band": "bad" if one > 0.5 else "good", "probability": one} for one in p.tolist()],
    "columns": lambda p: {"label": (p > 0.5).astype(int).tolist(), "probabilities": np.c_[1 - p, p].tolist()},
}


@pytest.fixture(scope="module", params=[1, 0])
def before_mlflow(request):
    """A bundle fitted to a server whose layout a test can change, the risks it corrects to, and the calls."""
    server = {"layout": LAYOUTS["one number"]}

    def answer(body, _):
        server["request"] = body
        return 200, {"predictions": server["layout"](risk(np.array(body["dataframe_split"]["data"], float)))}

    with json_server(answer) as url:
        bundle = fitted(f"{url}/invocations", HOLDOUT.drop("occupation"), request.param, approval_rate=0.8)
        scores = evenscore.score(bundle, NUMBERS)["score"].to_numpy()
        yield bundle, scores if request.param else 1 - scores, server


def same(answer, expected):
    rounded = lambda one: json.loads(json.dumps(one), parse_float=lambda text: round(float(text), 9))  # noqa: E731
    return json.dumps(rounded(answer)) == json.dumps(rounded(expected))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_invocations_has_the_upstreams_names_shape_and_class(before_mlflow, layout):
    bundle, corrected, server = before_mlflow
    server["layout"] = LAYOUTS[layout]
    with in_process(bundle) as live, in_process(bundle, shadow=True) as shadow:
        assert same(predictions(live), LAYOUTS[layout](corrected))
        assert predictions(shadow) == LAYOUTS[layout](risk(NUMBERS))
    assert abs(corrected - risk(NUMBERS)).max() > 0.001


def test_an_output_that_would_be_uncorrected_is_left_out(before_mlflow, caplog):
    bundle, _, server = before_mlflow
    server["layout"] = lambda p: [{"probability": one, "points": 600 - 90 * one} for one in p.tolist()]
    with in_process(bundle) as client:
        assert list(predictions(client)[0]) == ["probability"]
    assert "'points' does not follow from its score" in caplog.text


def test_in_shadow_mode_ids_and_groups_do_not_reach_the_upstream(before_mlflow):
    bundle, _, server = before_mlflow
    requests = []
    server["layout"] = lambda p: requests.append(server["request"]) or p.tolist()
    with in_process(bundle, shadow=True) as client:
        predictions(client, params={"ids": ["private"] * 200, "groups": ["private"] * 200, "unit": "eur"})
    assert {"unit": "eur"} in [request.get("params") for request in requests]
    assert "private" not in str(requests)


def test_in_shadow_mode_binary_tensors_get_the_upstreams_own_answer_and_groups_stay_behind(bundle_path):
    bundle, requests = Bundle.load(bundle_path), []

    def answer(body, _):
        if body is None:
            return 200, {}
        requests.append(body)
        values = Binder(bundle.model.features).columns([tensor["data"] for tensor in body["inputs"]]).values
        scores = to_score(bundle.model.margins(values), "logit").tolist()
        return 200, {"own": 1, "outputs": [{"name": "risk", "shape": [len(scores)], "data": scores}]}

    row = applications(1)[0] | {"groups": "private"}
    inputs = [{"name": name, "shape": [1], "datatype": "BYTES", "data": [cell]} for name, cell in row.items()]
    inputs[0] = {"name": "income", "shape": [1], "datatype": "FP64", "parameters": {"binary_data_size": 8}}
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    with (
        json_server(answer) as url,
        in_process(Bundle.load(bundle_path, upstream=url + INFER), shadow=True) as client,
    ):
        assert client.post(INFER, content=head + np.float64(4321).tobytes(), headers=headers).json()["own"]
    assert "private" not in str(requests)
    assert "binary" not in str(requests)
    assert [4321] in [request["inputs"][0]["data"] for request in requests]


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("kind", ["estimator", "booster"])
def test_a_model_file_answers_as_its_library_does(kind, positive, tmp_path):
    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(NUMBERS, HOLDOUT["default"][:200])
    own = model.predict_proba(NUMBERS) if kind == "estimator" else model.booster_.predict(NUMBERS)
    bundle = fitted(model if kind == "estimator" else model.booster_, HOLDOUT.drop("occupation"), positive)
    variant(bundle, policy=Policy(), transformed_canaries=()).save(tmp_path)
    matrix = {"name": "x", "shape": [200, 2], "datatype": "FP64", "data": NUMBERS.to_numpy().tolist()}
    with in_process(Bundle.load(tmp_path)) as client:
        np.testing.assert_allclose(predictions(client), own, strict=True)
        first = client.post(INFER, json={"inputs": [matrix]}).json()["outputs"][0]
    np.testing.assert_allclose(np.reshape(first["data"], first["shape"]), own.reshape(200, -1))


def test_with_more_than_two_classes_the_score_goes_by_name_so_that_it_is_not_taken_for_a_class():
    grades = np.digitize(HOLDOUT["debt_to_income"] + HOLDOUT["default"] / 4, [0.3, 0.5])
    rows = HOLDOUT.drop("occupation").with_columns(default=grades)
    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(NUMBERS, grades[:200])
    bundle = fitted(model, rows, [1, 2])
    with in_process(bundle, shadow=True) as client:
        scores = [row["score"] for row in predictions(client)]
        outputs = client.get("/v2/models/risk").json()["outputs"]
    np.testing.assert_allclose(scores, model.predict_proba(NUMBERS)[:, 1:].sum(axis=1))
    assert not {"predict", "predict_proba"} & {output["name"] for output in outputs}


def test_shadow_decisions_are_at_the_original_cut_off(bundle, rows, expected):
    cut = np.median(expected.original_score).item()
    with in_process(variant(bundle, original_threshold=cut), shadow=True) as client:
        decisions = client.post("/v1/score", json={"rows": rows}).json()["decisions"]
    assert decisions == (expected.original_score <= cut).tolist()


def test_reasons_come_from_the_bundles_trees_with_an_upstream_too(tmp_path):
    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(NUMBERS, HOLDOUT["default"][:200])
    fitted(model, HOLDOUT.drop("occupation")).save(tmp_path)

    def answer(body, _):
        return 200, model.booster_.predict([list(row.values()) for row in body["rows"]]).tolist()

    with json_server(answer) as url:
        own, served = (Bundle.load(tmp_path, upstream=place) for place in (None, url))
        own, served = (evenscore.score(one, NUMBERS, reasons=2) for one in (own, served))
    reasons = [name for name in own.columns if "reason" in name]
    assert reasons
    assert own.select(reasons).equals(served.select(reasons))


# Each reads the rows and prints what the server's own client makes of the answers at some addresses.
MLFLOW_CLIENT = """
from mlflow.pyfunc.scoring_server.client import ScoringServerClient

def ask(url):
    answer = ScoringServerClient(url.hostname, url.port).invoke(frame).get_predictions()
    return {"predict_proba": answer[[0, 1]].to_numpy().tolist(), "form": str(answer.dtypes)}
"""
MLSERVER_CLIENT = """
import requests
from mlserver.codecs import NumpyRequestCodec, PandasCodec
from mlserver.types import InferenceResponse, RequestOutput

def ask(url):
    found = {"form": []}
    for outputs in (None, [RequestOutput(name="predict_proba")]):
        request = PandasCodec.encode_request(frame, use_bytes=False, outputs=outputs)
        request.outputs = outputs
        answer = InferenceResponse(**requests.post(url.geturl(), json=request.model_dump()).json())
        found[answer.outputs[0].name] = NumpyRequestCodec.decode_response(answer).tolist()
        found["form"].append([answer.model_name, answer.outputs[0].model_dump(exclude={"data"})])
    return found
"""
ASKING = """
import io, json, sys, urllib.parse
import pandas as pd

frame = pd.read_csv(io.StringIO(sys.stdin.read()), dtype={"occupation": object})
print(json.dumps([ask(urllib.parse.urlsplit(url)) for url in sys.argv[1:]]))
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    return folder, upstreams.server_environment(folder)


@pytest.mark.parametrize(
    ("server", "client", "output"),
    [(upstreams.mlflow_server, MLFLOW_CLIENT, None), (upstreams.mlserver, MLSERVER_CLIENT, "predict_proba")],
    ids=["MLflow", "MLServer"],
)
def test_a_real_client_of_a_real_server_changes_only_the_address(server, client, output, servers, tmp_path):
    frame = FRAME.astype({"income": "int64"})
    with server(*servers) as url:
        bundle = fitted(evenscore.Endpoint(url, output=output), approval_rate=0.8)
        corrected = evenscore.score(bundle, frame)["score"].to_numpy()
        with listening(bundle) as (_, live), listening(bundle, shadow=True) as (_, shadow):
            path = INFER if output else "/invocations"
            addresses = [url, *("http://{}:{}".format(*one) + path for one in (shadow, live))]
            command = ["python", "-c", client + ASKING, *addresses]
            said = subprocess.check_output(
                command, input=frame.to_csv(index=False), env=servers[1], text=True
            )
    original, in_shadow, after = json.loads(said)
    own = user_models.python_function(tmp_path).predict(frame)
    assert np.array(original["predict_proba"])[:, 1] == pytest.approx(own, abs=1e-12)
    assert in_shadow == original
    assert after["form"] == original["form"]
    np.testing.assert_allclose(after["predict_proba"], np.c_[1 - corrected, corrected])
    if output:
        assert np.ravel(after["predict"]).tolist() == (corrected > 0.5).tolist()
    # MLflow's signature has an integer income, whose fraction the server would drop unseen.
    assert bundle.model.features[0].takes.whole == (output is None)
