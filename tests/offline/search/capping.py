"""A kind of correction that evenscore does not have, taken through a whole fit. test_seams.py runs this."""

import lightgbm
import numpy as np
from msgspec import Struct

import evenscore
from evenscore.core.policy import transforms


class CapTransform(Struct, frozen=True, tag="cap"):
    """Treats every value above the focal point as equal to it."""

    column: int
    focal_point: float

    @property
    def factors(self):
        return 1.0, 0.0

    def __call__(self, values):
        return np.minimum(values, self.focal_point)


def main():
    transforms.Transform |= CapTransform  # The one line.

    from evenscore.offline.search.frontier import Correction
    from evenscore.offline.search.run import METHODS

    cap = CapTransform(0, 45_000.0)
    METHODS["cap"] = lambda task: [Correction(transforms=(cap,))]
    loans = evenscore.lending(3000)
    asked = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}
    result = evenscore.fit(loans, **asked, search="cap", bias_cut=0.05, calibration="none", igd="off")
    [change] = result.facts.changes
    assert (change.feature, change.least, change.most) == ("income", 0, 1)

    result.bundle.save("bundle")
    served = evenscore.score("bundle", loans)["score"]
    rows = loans.to_pandas().astype({"occupation": "category"})[list(result.bundle.manifest.schema.names)]
    capped = result.bundle.model.booster.predict(rows.assign(income=rows["income"].clip(upper=45_000)))
    np.testing.assert_allclose(served, capped, atol=1e-9)

    evenscore.export("bundle", "fair.txt")
    np.testing.assert_allclose(lightgbm.Booster(model_file="fair.txt").predict(rows), capped, atol=1e-9)


if __name__ == "__main__":
    main()
