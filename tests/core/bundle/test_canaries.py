import os
from contextlib import nullcontext

import msgspec
import pytest

from evenscore import Bundle, EvenscoreWarning, InputError, UpstreamError
from evenscore.core.data.schema import Feature
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import GlobalTransform
from support.column_types import own_function, typed_frame, uncorrected_bundle
from support.upstreams import json_server

pytestmark = pytest.mark.filterwarnings("ignore:The model holds code")


def changed(bundle, **fields):
    return Bundle(msgspec.structs.replace(bundle.manifest, **fields), bundle.model)


@pytest.mark.parametrize(
    ("default", "message"),
    [("0.25", "scores its canary rows differently, by up to 0.25"), ("?", "cannot score")],
)
def test_a_model_that_moves_with_its_environment_is_refused_and_the_versions_named(
    default, message, tmp_path, monkeypatch
):
    def score(rows):  # It stands for a library whose default differs between versions.
        return rows["float"] + float(os.environ.get("LIBRARY_DEFAULT", 0))

    bundle = uncorrected_bundle(score, typed_frame(["float"], 50, 0))
    changed(bundle, provenance={"versions": {"numpy": "1.0"}}).save(tmp_path / "bundle")
    assert Bundle.load(tmp_path / "bundle", allow_pickle=True).manifest.canaries
    monkeypatch.setenv("LIBRARY_DEFAULT", default)
    with pytest.raises(InputError, match=rf"{message}.*made with numpy 1\.0 \(here 2\."):
        Bundle.load(tmp_path / "bundle", allow_pickle=True)


@pytest.mark.parametrize("signature", [float, int])
def test_an_mlflow_server_stands_in_for_a_model_only_if_it_keeps_fractions(signature, tmp_path):
    def answer(request, _):
        return 200, {"predictions": [2 * signature(count) for (count,) in request["dataframe_split"]["data"]]}

    bundle = uncorrected_bundle(lambda rows: 2 * rows["counts"], typed_frame(["counts"], 50, 0))
    changed(bundle, policy=Policy((GlobalTransform(0, 250.0, 1.7),))).save(tmp_path)
    refusal = pytest.raises(UpstreamError, match="integer columns") if signature is int else nullcontext()
    with json_server(answer) as url, refusal:
        assert not Bundle.load(tmp_path, upstream=f"{url}/invocations").model_changed()


def test_a_bundle_without_input_types_warns_if_integers_would_score_otherwise(tmp_path):
    frame = typed_frame(["float", "codes"], 50, 0)
    bundle = uncorrected_bundle(own_function, frame.astype(float))
    bundle.model.features = features = (Feature("float"), Feature("codes"))
    changed(bundle, schema=msgspec.structs.replace(bundle.manifest.schema, features=features)).save(tmp_path)
    with pytest.warns(EvenscoreWarning, match="hands 'codes' to its model as floats"):
        Bundle.load(tmp_path, allow_pickle=True)
