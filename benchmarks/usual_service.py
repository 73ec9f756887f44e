"""The BentoML service that a team would usually write for an unmitigated model: serving.py's peer.

It gets the tuning that costs nothing: one LightGBM thread, no access log, and a frame built by columns.
"""

import json
import os
from pathlib import Path

import bentoml
import lightgbm
import pandas as pd
import pydantic

BUNDLE = Path(os.environ["PEER_BUNDLE"])
FEATURES = json.loads((BUNDLE / "manifest.json").read_text())["schema"]["features"]
TYPES = {f["name"]: pd.CategoricalDtype(f["categories"]) for f in FEATURES if f["categories"]}

Row = pydantic.create_model(
    "Row", **{f["name"]: (str | None if f["categories"] else float | None, ...) for f in FEATURES}
)


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Usual:
    def __init__(self):
        self.booster = lightgbm.Booster(model_file=BUNDLE / "model.txt")

    @bentoml.api(route="/v1/score")
    def score(self, rows: list[Row], ids: list[str], groups: list[str]) -> dict:
        columns = {f["name"]: [getattr(row, f["name"]) for row in rows] for f in FEATURES}
        columns |= {name: pd.Categorical(columns[name], dtype=dtype) for name, dtype in TYPES.items()}
        frame = pd.DataFrame(columns)
        return {"scores": self.booster.predict(frame, num_threads=1).tolist()}
