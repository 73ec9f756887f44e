import csv
import io
import json

import numpy as np
import pytest

from support.lending import applications
from support.serving import in_process, recorded

INFER = "/v2/models/any-name/infer"
ROW = applications(1)[0]


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def matrix(rows):
    return [list(row.values()) for row in rows]


def tensor(name, data, shape=None):
    datatype = "FP64" if all(isinstance(value, int | float) for value in data) else "BYTES"
    return {"name": name, "shape": shape or [len(data)], "datatype": datatype, "data": data}


def tensors(rows):
    return [tensor(name, data) for name, data in reversed(columns(rows).items())]


@pytest.mark.parametrize(
    "inputs",
    [
        tensors,
        lambda rows: [
            tensor(name, [[cell] for cell in data], [40, 1]) for name, data in columns(rows).items()
        ],
        lambda rows: [tensor("input-0", matrix(rows), [40, 7])],
        lambda rows: [tensor("input-0", [cell for row in matrix(rows) for cell in row], [40, 7])],
    ],
)
def test_inference_takes_columns_or_one_matrix_flat_or_nested(client, rows, expected, inputs):
    answer = client.post(INFER, json={"id": "42", "inputs": inputs(rows)}).json()
    assert (answer["id"], answer["model_name"]) == ("42", "any-name")
    assert answer["outputs"][0] == {
        "name": "score",
        "datatype": "FP64",
        "shape": [40, 1],
        "data": expected.score.tolist(),
    }


def test_metadata_lists_what_inference_takes_and_gives(client, rows):
    metadata = client.get("/v2/models/credit/versions/3").json()
    answer = client.post("/v2/models/credit/versions/3/infer", json={"inputs": tensors(rows)}).json()
    assert {i["name"]: i["datatype"] for i in metadata["inputs"]} == {
        t["name"]: t["datatype"] for t in tensors(rows)
    }
    assert [o["name"] for o in metadata["outputs"]] == [o["name"] for o in answer["outputs"]]


def test_a_client_of_the_unmitigated_classifier_gets_both_probabilities(client, rows, expected):
    request = {"inputs": tensors(rows), "outputs": [{"name": "predict_proba"}]}
    (output,) = client.post(INFER, json=request).json()["outputs"]
    both = np.reshape(output["data"], output["shape"])
    np.testing.assert_array_equal(both, np.column_stack([1 - expected.score, expected.score]))


@pytest.mark.parametrize(
    ("request_body", "cause"),
    [
        ({"inputs": [{"name": "income"}]}, "`shape` - at `$.inputs[0]`"),
        ({"inputs": tensors([ROW])[1:]}, "no column 'loan_amount'"),
        ({"inputs": [tensor("x", [1, 2], [3])]}, "has 2 values, but the shape [3]"),
        ({"inputs": [tensor("x", [1, 2], [1, 2])]}, "must have the shape [rows, 7]"),
        ({"inputs": [tensor("x", [[1] * 6, [1] * 8], [2, 7])]}, "differ in length"),
        ({"inputs": [tensor("x", [1] * 7, [1, 7])]}, "'occupation' are text, not codes"),
        (
            {"inputs": [*tensors([ROW])[1:], tensor("loan_amount", [1, 2])]},
            "'loan_amount' must have the shape [1]",
        ),
        ({"inputs": tensors([ROW]), "outputs": [{"name": "label"}]}, "no output 'label'"),
    ],
)
def test_a_bad_inference_request_gets_400_and_leaves_no_event(bundle, tmp_path, request_body, cause):
    with in_process(bundle, events=f"file:{tmp_path / 'events'}") as client:
        response = client.post(INFER, json=request_body)
    assert response.status_code == 400
    assert cause in response.json()["error"]
    assert recorded(tmp_path / "events") == []


def test_binary_data_that_is_cut_short_is_refused(client):
    binary = {"name": "x", "shape": [1], "datatype": "BYTES", "parameters": {"binary_data_size": 9}}
    header = json.dumps({"inputs": [binary]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(header))}
    response = client.post(INFER, content=header + b"\x05\0\0\0ab", headers=headers)
    assert "binary data of the input 'x'" in response.json()["error"]


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: {"dataframe_records": rows},
        lambda rows: {
            "dataframe_split": {"columns": list(ROW), "index": list(range(40)), "data": matrix(rows)}
        },
        lambda rows: {"dataframe_split": {"columns": list(range(7)), "data": matrix(rows)}},
        lambda rows: {"instances": rows},
        lambda rows: {"inputs": matrix(rows)},
        lambda rows: {"inputs": columns(rows)},
    ],
)
def test_invocations_takes_each_of_mlflows_forms(client, rows, expected, form):
    assert client.post("/invocations", json=form(rows)).json()["predictions"] == expected.score.tolist()


def test_invocations_takes_csv(client, rows, expected):
    text = io.StringIO()
    csv.writer(text).writerows([list(ROW), *matrix(rows)])
    response = client.post("/invocations", content=text.getvalue(), headers={"Content-Type": "text/csv"})
    assert response.json()["predictions"] == expected.score.tolist()


def test_a_short_row_of_a_split_frame_is_named(client):
    frame = {"columns": list(ROW), "data": [list(ROW.values()), [1]]}
    assert (
        "Row 1 must be a list of 7"
        in client.post("/invocations", json={"dataframe_split": frame}).json()["error"]
    )


@pytest.mark.parametrize(
    ("path", "request_body"),
    [
        (INFER, {"inputs": [*tensors([ROW]), tensor("ids", [7]), tensor("groups", ["male"])]}),
        (INFER, {"inputs": [*tensors([ROW]), tensor("ids", [7]), tensor("groups.sex", ["male"])]}),
        ("/invocations", {"dataframe_records": [ROW], "params": {"ids": [7], "groups": ["male"]}}),
    ],
)
def test_both_protocols_can_carry_ids_and_groups_to_the_monitor(bundle, tmp_path, path, request_body):
    with in_process(bundle, events=f"file:{tmp_path / 'events'}") as client:
        client.post(path, json=request_body)
    (event,) = recorded(tmp_path / "events")
    assert (event["ids"], event["groups"]) == (["7"], {"sex": ["male"]})
