"""Bundles that release 0.1.0 wrote load and score as they did then."""

import json
from functools import cache

import pytest

import evenscore
from released import stored
from support import needs

pytestmark = pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")

_LIBRARIES = {"catboost": "catboost", "onnx": "onnxruntime", "xgboost": "xgboost"}


@pytest.fixture(params=stored.NAMES)
def name(request):
    if request.param in _LIBRARIES:
        needs.module(_LIBRARIES[request.param])
    return request.param


@pytest.fixture(scope="module")
def load(bundles, upstream):
    return cache(lambda name: stored.load(bundles[name], upstream))


def test_a_stored_bundle_keeps_its_id(load, name):
    assert load(name).manifest.id == stored.read_json(name)["id"]


def test_a_stored_bundle_gives_the_same_scores_and_decisions(load, name):
    assert not stored.differences(stored.read_json(name)["scored"], stored.scored(load(name)), name)


def test_a_stored_bundle_gives_the_same_reasons(load, name):
    now = stored.scored(load(name), stored.applicants().head(6), reasons=2)
    assert not stored.differences(stored.read_json(name)["reasons"], now, name)


def test_a_stored_bundle_that_is_saved_again_keeps_its_id_and_scores(load, name, upstream, tmp_path):
    load(name).save(tmp_path / name)
    again, released = stored.load(tmp_path / name, upstream), stored.read_json(name)
    assert again.manifest.id == released["id"]
    assert not stored.differences(released["scored"], stored.scored(again), name)


def test_select_measures_a_stored_search_afresh_and_hands_over_no_failure(load, bundles, name):
    chosen = evenscore.select(load(name), stored.holdout(), bias_cut=0.05, igd="off")
    report = json.loads((bundles[name] / "report.json").read_bytes())
    for now, then in zip(chosen.facts.before.comparisons, report["before"]["comparisons"], strict=True):
        assert now.w1 == pytest.approx(then["w1"])
    assert len(chosen.facts.frontier.candidates) > 1
    assert not chosen.facts.chosen.outcome.failed
    scored = evenscore.score(chosen.bundle, stored.holdout())
    assert scored["score"].mean() == pytest.approx(scored["original_score"].mean(), rel=0.15)


def test_a_stored_pickle_loads_only_when_it_is_allowed(bundles):
    with pytest.raises(evenscore.InputError, match="pickle"):
        evenscore.Bundle.load(bundles["function"])


def test_the_stored_bundles_cover_every_kind_of_model_correction_and_igd_mode(bundles):
    manifests = [json.loads((folder / "manifest.json").read_bytes()) for folder in bundles.values()]
    policies = [manifest["policy"] for manifest in manifests]
    models = {"lightgbm", "xgboost", "sklearn", "catboost", "onnx", "function", "remote"}
    assert {manifest["model"]["kind"] for manifest in manifests} == models
    assert {manifest["model"]["link"] for manifest in manifests} == {"logit", "log", "identity"}
    assert {each["calibrator"]["type"] for each in policies} == {"linear", "isotonic", "spline", "logistic"}
    changes = {change["type"] for each in policies for change in each["transforms"] + each["effects"]}
    assert changes == {"global", "asymmetric", "local", "step", "curve", "category"}

    modes = set()
    for name, manifest in zip(bundles, manifests, strict=True):
        scored = stored.read_json(name)["scored"]
        overrides = scored.get("decision") != scored.get("decision_before", scored.get("decision"))
        modes.add(
            ((manifest["detector"] or {}).get("mode", "off"), any(scored.get("flagged", ())), overrides)
        )
    assert modes >= {("off", False, False), ("audit", True, False), ("enforce", True, True)}
