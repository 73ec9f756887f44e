"""What a server takes is found while the bundle is made."""

import math

import numpy as np
import pandas as pd
import pytest

from evenscore.core.errors import EvenscoreWarning, InputError
from evenscore.core.models.upstream.endpoint import Endpoint
from support.upstreams import json_server
from support.user_models import adapt, scores_of

FRAME = pd.DataFrame({"rate": np.linspace(2, 3, 200), "months": np.arange(200)})
GAPPED = FRAME.assign(rate=FRAME["rate"].mask(FRAME.index == 4))


def totals(rows):
    return [(row["rate"] or 0) + row["months"] for row in rows]


def open_inference(inputs, seen):
    """Answer as a server with the name and the inputs given, keeping each request's tensors."""

    def answer(request, _):
        if request is None:
            return 200, inputs
        seen.append(tensors := {tensor["name"]: tensor for tensor in request["inputs"]})
        sums = np.nan_to_num(np.array([tensor["data"] for tensor in tensors.values()], float)).sum(axis=0)
        return 200, {"outputs": [{"name": "risk", "shape": [len(sums)], "data": sums.tolist()}]}

    return json_server(answer)


def declared(**datatypes):
    return [{"name": name, "datatype": datatype, "shape": [-1, 1]} for name, datatype in datatypes.items()]


@pytest.mark.filterwarnings("ignore:The upstream takes no missing")
def test_a_limit_on_the_batch_is_found_and_stored(tmp_path):
    def answer(request, _):
        return (413, "too many") if len(request["rows"]) > 64 else (200, totals(request["rows"]))

    with json_server(answer) as url:
        with pytest.warns(EvenscoreWarning, match="sent at most 62"):
            model = adapt(url, FRAME)
        assert scores_of(model, FRAME) == pytest.approx(FRAME.sum(axis=1))
    assert model.save(tmp_path).settings["batch_rows"] == 62


def test_a_column_that_cannot_be_missing_is_found_and_its_row_refused_before_any_call():
    def answer(request, _):
        rows = request["rows"]
        return (422, "no") if any(row["months"] is None for row in rows) else (200, totals(rows))

    with json_server(answer) as url:
        with pytest.warns(EvenscoreWarning, match="no missing value in 'months'"):
            model = adapt(url, FRAME)
        assert scores_of(model, GAPPED)[4] == 4
    with pytest.raises(InputError, match="row 1, the column 'months' is missing"):
        scores_of(model, FRAME.assign(months=np.nan))


@pytest.mark.filterwarnings("ignore:The upstream takes no missing")
def test_a_server_that_takes_only_integers_is_never_sent_a_fraction():
    def answer(request, _):
        rows = request["rows"]
        return (200, totals(rows)) if all(type(row["months"]) is int for row in rows) else (400, "no")

    with json_server(answer) as url:
        assert adapt(url, FRAME).margins(np.array([[2.5, 6.8]])) == [9.5]


@pytest.mark.filterwarnings("ignore:The upstream takes no missing")
@pytest.mark.parametrize(("read", "expected"), [(int, 7), (lambda cell: np.floor(np.float32(cell)), 6)])
def test_a_signature_that_drops_fractions_is_told_from_a_trees_steps(read, expected):
    def answer(request, _):
        return 200, [float(read(months or 0)) for (months,) in request["dataframe_split"]["data"]]

    with json_server(answer) as url:
        model = adapt(f"{url}/invocations", FRAME[["months"]].astype(float))
        assert model.margins(np.array([[6.8]])) == [expected]


def test_declared_inputs_are_sent_in_their_own_types_and_no_others():
    seen = []
    with open_inference({"inputs": declared(months="INT32", rate="FP32")}, seen) as url:
        with pytest.warns(EvenscoreWarning, match="no missing value in 'months'"):
            model = adapt(f"{url}/v2/models/risk/infer", FRAME.assign(note="unused"))
        assert model.margins(np.array([[6.8, 2.5]])) == [9.5]
    assert [(tensor["datatype"], tensor["shape"], tensor["data"]) for tensor in seen[-1].values()] == [
        ("INT32", [1, 1], [7]),
        ("FP32", [1, 1], [2.5]),
    ]


@pytest.mark.parametrize(
    ("server", "is_missing"), [("triton", math.isnan), ("mlserver", lambda cell: not cell)]
)
def test_a_missing_number_goes_out_as_the_server_takes_it(server, is_missing):
    seen = []
    with open_inference({"name": server, "inputs": declared(rate="FP64", months="FP64")}, seen) as url:
        scores_of(adapt(f"{url}/v2/models/risk/infer", GAPPED), GAPPED)
    assert is_missing(seen[-1]["rate"]["data"][4])


def test_an_outage_is_not_taken_for_a_limit():
    statuses = iter([200, 200])

    def answer(request, _):
        return next(statuses, 503), [2.0] * len(request["rows"])

    with json_server(answer) as url, pytest.raises(InputError, match="status 503"):
        adapt(Endpoint(url, retries=0), FRAME)
