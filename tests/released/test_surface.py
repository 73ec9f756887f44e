"""All that release 0.1.0 offered is still offered. Anything may be added."""

import base64

import numpy as np
import pytest

from released import stored, surface

pytestmark = pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")

RELEASED = stored.read_json("surface")

# What the calls that end in ``**options`` take there.
_MONITOR = "reference favorable window limit threshold score_range min_group_size field remember"
_SERVE = "events upstream shadow workers max_rows max_body_mb max_concurrency canary_seconds allow_pickle"
_OPTIONS = {"monitor": _MONITOR.split(), "replay": _MONITOR.split(), "serve": _SERVE.split()}


@pytest.fixture(scope="module")
def current(bundles, served, tmp_path_factory):
    return surface.read_surface(bundles, served, tmp_path_factory.mktemp("surface"))


def breaks(released, now):
    """Say each way in which a call or command that worked with the released parameters no longer would."""
    found = [f"{call} is gone" for call in released if call not in now]
    for call in released.keys() & now.keys():
        old, new = released[call], now[call]
        for name, was in old.items():
            if was.get("kind") != "var_keyword":
                found += [f"{call}: {name} {change}" for change in _changes(was, new.get(name))]
            elif not any(each.get("kind") == "var_keyword" for each in new.values()):
                found += [f"{call}: {each} is gone" for each in _OPTIONS.get(call, [name]) if each not in new]
        required = [
            name for name in new if new[name].get("required") and not old.get(name, {}).get("required")
        ]
        found += [f"{call}: {name} is now required" for name in required]
    return sorted(found)


def _changes(was, now):
    if now is None:
        yield "is gone"
        return
    if was.get("kind") != now.get("kind") and now.get("kind") != "positional_or_keyword":
        yield f"was {was.get('kind')} and is {now.get('kind')}"
    for fact in ("position", "default", "repeatable"):
        if fact in was and was[fact] != now.get(fact):
            yield f"had {fact} {was[fact]!r} and has {now.get(fact)!r}"
    if "choices" in now:
        yield from (f"refuses {each}" for each in was.get("choices", ()) if each not in now["choices"])
    yield from (
        f"ignores {each}" for each in was.get("variables", ()) if each not in now.get("variables", ())
    )


def is_kept(series, now):
    """A series may gain labels, since a query that names the released ones still selects it."""
    name, _, labels = series.removesuffix("}").partition("{")
    return any(
        each.partition("{")[0] == name
        and set(labels.split(",")) - {""} <= set(each.removesuffix("}").partition("{")[2].split(","))
        for each in now
    )


@pytest.mark.parametrize("part", ["signatures", "commands"])
def test_released_calls_and_commands_take_the_same_parameters(current, part):
    found = breaks(RELEASED[part], current[part])
    assert not found, "\n".join(found)


@pytest.mark.parametrize("part", ["names", "attributes", "json_keys", "routes", "event_keys"])
def test_no_released_name_is_gone(current, part):
    gone = sorted(set(RELEASED[part]) - set(current[part]))
    assert not gone, "Gone:\n" + "\n".join(gone)


@pytest.mark.parametrize("part", ["service_metrics", "monitor"])
def test_no_released_metric_or_label_is_gone(current, part):
    gone = [series for series in RELEASED[part] if not is_kept(series, current[part])]
    assert not gone, "Gone:\n" + "\n".join(gone)


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (lambda a, b=1, extra=0, *, c=2: None, []),
        (lambda a, b=1, c=2: None, []),
        (lambda a, b=1: None, ["f: c is gone"]),
        (lambda a, extra=0, b=1, *, c=2: None, ["f: b had position 1 and has 2"]),
        (lambda a, b=3, *, c=2: None, ["f: b had default 1 and has 3"]),
        (lambda a, b=1, *, c=2, d: None, ["f: d is now required"]),
    ],
)
def test_only_a_change_that_breaks_a_caller_is_reported(now, expected):
    released = {"f": surface.parameters_of(lambda a, b=1, *, c=2: None)}
    assert breaks(released, {"f": surface.parameters_of(now)}) == expected


# These share the servers that the surface is read from.


@pytest.mark.parametrize("name", ["lightgbm", "endpoint"])
def test_a_stored_bundle_serves_the_same_answers(served, name):
    released = stored.read_json(name)
    scored = released["scored"]
    answer = served[name].post("/v1/score", json=surface.score_request(stored.applicants())).json()
    expected = {
        "bundle": released["id"],
        "scores": scored["score"],
        "original_scores": scored["original_score"],
        "decisions": scored["decision"],
        "decisions_before": scored["decision_before"],
        "flagged": scored["flagged"],
    }
    assert not stored.differences(expected, answer, name)


def test_shadow_mode_serves_a_stored_bundles_original_scores(served):
    released = stored.read_json("pipeline")
    answer = served["shadow"].post("/v1/score", json=surface.score_request(stored.applicants())).json()
    expected = {"bundle": released["id"], "shadow": True, "scores": released["scored"]["original_score"]}
    assert not stored.differences(expected, answer, "pipeline")


def test_open_inference_clients_get_the_same_outputs(served):
    request = surface.inference_request(stored.applicants())
    outputs = served["lightgbm"].post("/v2/models/credit/infer", json=request).json()["outputs"]
    now = {output["name"]: output["data"] for output in outputs}
    assert not stored.differences(stored.read_json("lightgbm")["scored"], now, "lightgbm")


@pytest.mark.parametrize("form", ["dataframe_split", "dataframe_records", "instances", "inputs"])
def test_mlflow_clients_get_the_same_predictions(served, form):
    request = {form: surface.mlflow_requests(stored.applicants())[form]}
    answer = served["lightgbm"].post("/invocations", json=request).json()
    expected = {"predictions": stored.read_json("lightgbm")["scored"]["score"]}
    assert not stored.differences(expected, answer, "lightgbm")


def test_events_pack_the_served_scores_in_format_1(bundles, served):
    batches = served["batches"]
    packed = b"".join(base64.b64decode(batch["scores"]) for batch in batches)
    expected = stored.scored(bundles["lightgbm"], stored.holdout())["score"]
    assert np.frombuffer(packed, "<f8").tolist() == pytest.approx(expected)
    assert {(batch["evenscore"], batch["bundle"]) for batch in batches} == {
        (1, stored.read_json("lightgbm")["id"])
    }
