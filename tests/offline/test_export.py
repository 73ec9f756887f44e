import subprocess
import sys

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Rows, Schema
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.igd.detector import Detector
from evenscore.core.policy.calibrators import IsotonicCalibrator, LinearCalibrator
from evenscore.core.policy.effects import CategoryEffect, CurveEffect, StepEffect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import AsymmetricTransform, GlobalTransform, LocalTransform
from evenscore.offline.export import export
from evenscore.offline.inputs.synthetic import lending
from support.boosters import adapted, awkward_rows, encoded, people, train, training_options
from support.processes import cli

FRAME, TARGET = people()


def bundle_of(model, policy, **fields):
    stored, model_hash = describe_model(model)
    schema = Schema(model.features, "high")
    return Bundle(
        Manifest(schema=schema, model=stored, model_hash=model_hash, policy=policy, **fields), model
    )


def random_policy(model, seed, *, keep_zero):
    random = np.random.default_rng(seed)
    focal_points = [0.0] * 4 if keep_zero else random.normal([0, -7, 2, 0]).tolist()
    strengths = iter(random.uniform(0.4, 4, 5).tolist())
    transforms = (
        GlobalTransform(0, focal_points[0], next(strengths)),
        GlobalTransform(1, focal_points[1], next(strengths)),
        GlobalTransform(2, focal_points[2], next(strengths)),
        AsymmetricTransform(3, focal_points[3], next(strengths), next(strengths)),
    )
    effects = []
    for column, feature in enumerate(model.features):
        if feature.categories is None:
            edges = model.thresholds(column).tolist()
            missing, *offsets = random.normal(0, 0.3, len(edges) + 2).tolist()
            effects.append(StepEffect(column, tuple(edges), tuple(offsets), missing))
        else:
            missing, *offsets = random.normal(0, 0.3, len(feature.categories) + 1).tolist()
            effects.append(CategoryEffect(column, tuple(offsets), missing))
    return Policy(transforms, tuple(effects), LinearCalibrator(random.uniform(0.5, 2), random.normal()))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(training_options, st.integers(0, 1))
def test_any_exported_model_gives_the_bundles_scores_beside_every_threshold(
    tmp_path_factory, options, positive
):
    model = adapted(train(FRAME, TARGET, rounds=6, **options), FRAME, positive=positive)
    bundle = bundle_of(model, random_policy(model, options["seed"], keep_zero="zero_as_missing" in options))
    out = tmp_path_factory.mktemp("export") / "model.txt"
    export(bundle, out)

    exported = lightgbm.Booster(model_file=out)
    rows = awkward_rows(exported, FRAME)
    numeric = rows.select_dtypes(float).columns
    rows[numeric] = rows[numeric].mask(rows[numeric].abs() < 1e-33, 0)
    expected = bundle.scorer.mitigated(Rows(encoded(model, rows)))
    np.testing.assert_allclose(exported.predict(rows), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("compression", [0.35, 4.0])
def test_a_transform_with_no_inverse_in_closed_form_is_exported(compression, tmp_path):
    model = adapted(train(FRAME, TARGET), FRAME)
    bundle = bundle_of(model, Policy((LocalTransform(0, 0.3, compression, 0.7),)))
    export(bundle, tmp_path / "model.txt")
    scores = lightgbm.Booster(model_file=tmp_path / "model.txt").predict(FRAME)

    np.testing.assert_allclose(scores, bundle.scorer.mitigated(Rows(encoded(model, FRAME))), rtol=1e-12)
    assert not np.allclose(scores, model.booster.predict(FRAME))


def test_a_missing_value_keeps_its_side_when_a_threshold_moves_past_zero(tmp_path):
    model = adapted(train(FRAME, TARGET), FRAME)
    export(bundle_of(model, Policy((GlobalTransform(1, -10.0, 8.0),))), tmp_path / "model.txt")
    rows = FRAME.assign(negative=np.nan)
    assert np.array_equal(
        lightgbm.Booster(model_file=tmp_path / "model.txt").predict(rows), model.booster.predict(rows)
    )


def test_the_file_scores_a_pandas_frame_without_evenscore(bundle_path, tmp_path):
    rows = lending(300, seed=2).drop("sex", "default")
    rows.write_csv(tmp_path / "rows.csv")
    cli("export", bundle_path, "--out", tmp_path / "fair.txt")
    script = """
import sys
sys.modules["evenscore"] = None
import lightgbm, numpy, pandas
rows = pandas.read_csv("rows.csv", dtype={"occupation": "category"}, float_precision="round_trip")
numpy.save("scores", lightgbm.Booster(model_file="fair.txt").predict(rows, validate_features=True))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    bundle = Bundle.load(bundle_path)
    expected = bundle.scorer.score(as_table(rows).encode(bundle.model.features)).score
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, rtol=0, atol=1e-12)


def test_lightgbm_can_explain_and_save_the_exported_model(tmp_path):
    model = adapted(train(FRAME, TARGET), FRAME)
    export(bundle_of(model, random_policy(model, 0, keep_zero=False)), tmp_path / "model.txt")
    exported = lightgbm.Booster(model_file=tmp_path / "model.txt")
    margins = exported.predict(FRAME, raw_score=True)

    np.testing.assert_allclose(exported.predict(FRAME, pred_contrib=True).sum(axis=1), margins, atol=1e-9)
    saved_again = lightgbm.Booster(model_str=exported.model_to_string())
    assert np.array_equal(saved_again.predict(FRAME, raw_score=True), margins)


@pytest.mark.parametrize(
    ("options", "policy", "fields", "reason"),
    [
        ({"linear_tree": True}, Policy(), {}, "linear trees"),
        ({"objective": "l2", "reg_sqrt": True}, Policy(), {}, "objective"),
        (
            {},
            Policy(calibrator=IsotonicCalibrator((0, 1), (0, 1))),
            {},
            "calibrator is curved.*calibration` linear",
        ),
        ({}, Policy(effects=(CurveEffect(1, (0, 1), (0, 1)),)), {}, "'negative' is a curve"),
        ({"zero_as_missing": True}, Policy((GlobalTransform(3, 1.0, 2.0),)), {}, "zero in 'sparse'"),
        ({}, Policy(), {"detector": Detector("enforce")}, "enforce mode"),
        ({}, Policy((GlobalTransform(0, 0.0, -1.0),)), {}, "would differ"),
    ],
)
@pytest.mark.filterwarnings("ignore:IGD")
def test_what_cannot_be_exact_is_refused_with_the_reason(options, policy, fields, reason, tmp_path):
    out = tmp_path / "model.txt"
    out.write_text("earlier")
    with pytest.raises(InputError, match=reason):
        export(bundle_of(adapted(train(FRAME, TARGET, **options), FRAME), policy, **fields), out)
    assert out.read_text() == "earlier"


def test_the_bundles_own_model_is_not_overwritten(bundle_path):
    assert (
        "inside the bundle" in cli("export", bundle_path, "--out", bundle_path / "model.txt", status=2).output
    )
