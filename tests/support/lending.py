"""A small bundle on the synthetic lending data, with a policy written by hand so that no search is needed."""

import numpy as np

from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Schema
from evenscore.core.data.tables import as_table
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.effects import CategoryEffect, StepEffect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import AsymmetricTransform
from evenscore.offline.inputs.synthetic import lending

POLICY = Policy(
    transforms=(AsymmetricTransform(0, 50_000.0, 2.0, 1.5),),
    effects=(
        CategoryEffect(1, (-0.4, -0.2, 0.4, 0.3, -0.3, 0.1)),
        StepEffect(2, (4.0, 10.0), (-0.1, 0.0, 0.2)),
    ),
    calibrator=LinearCalibrator(1.05, 0.02),
)


def handmade_bundle(**manifest_fields):
    table = as_table(lending(4000))
    features = table.infer_features(without=["sex", "default"])
    values = table.encode(features).values
    model = LightGBMModel.train(features, values, table.labels("default", 1), link="logit")
    stored, model_hash = describe_model(model)
    fields = {
        "policy": POLICY,
        "threshold": 0.5,
        "attributes": (Attribute("sex", ("female", "male"), "male"),),
        "background": tuple(map(tuple, np.where(np.isnan(values), None, values)[:32].tolist())),
    }
    manifest = Manifest(
        schema=Schema(features, "low"), model=stored, model_hash=model_hash, **fields | manifest_fields
    )
    return Bundle(manifest, model)


def applications(count, seed=1):
    """Return rows as a client would send them."""
    return lending(count, seed).drop("sex", "default").to_dicts()
